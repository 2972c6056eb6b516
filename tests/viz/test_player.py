import mujoco
import numpy as np
import pytest
import torch

from core.scenes import config, started
from support import BACKENDS, close
from unilab_core import UserError, make
from unilab_viz.layers import solve_contacts
from unilab_viz.player import Player


def pushing(obs):
    return torch.ones(3, 2)


def player(pause_on_done, **settings):
    return Player(started(config(episode_seconds=0.06), **settings), pushing, pause_on_done)


def steps_shown(ours, count):
    return [ours.step() or ours.history.latest.physics["steps"][0] for _ in range(count)]


def test_playback_is_endless_and_shows_each_episodes_first_and_last_frames():
    ours = player(pause_on_done=False)
    assert steps_shown(ours, 9) == [1, 2, 3, 0, 1, 2, 3, 0, 1]
    assert not ours.paused
    assert len(ours.history.episode) == 2


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("auto_reset", [True, False])
def test_pause_on_done_stops_on_the_terminal_state(auto_reset, backend):
    ours = player(pause_on_done=True, auto_reset=auto_reset, backend=backend)
    assert steps_shown(ours, 3) == [1, 2, 3]
    assert ours.paused
    assert ours.outcomes[0] == "Finished: time limit"
    close(ours.history.latest.physics["qpos"][0, 0], 5 * 0.005**2 * 78)
    assert steps_shown(ours, 2) == ([0, 1] if auto_reset else [3, 3])


def test_reset_starts_a_finished_episode_again():
    ours = player(pause_on_done=True, auto_reset=False)
    steps_shown(ours, 3)
    ours.reset()
    assert not ours.paused
    assert steps_shown(ours, 1) == [1]


def test_a_recurrent_policy_is_told_of_each_new_episode():
    class Counting:
        def __init__(self):
            self.steps, self.acted_at = torch.full((3,), 99), []

        def __call__(self, obs):
            self.acted_at.append(int(self.steps[0]))
            self.steps += 1
            return pushing(obs)

        def forget(self, mask):
            self.steps[mask] = 0

    policy = Counting()
    steps_shown(Player(started(config(episode_seconds=0.06)), policy, False), 6)
    assert policy.acted_at == [0, 1, 2, 0, 1]


def test_the_last_frame_stays_readable_while_a_reset_is_under_way(monkeypatch):
    ours, seen = player(pause_on_done=True, auto_reset=False), []
    steps_shown(ours, 3)
    reset = ours.env.reset
    monkeypatch.setattr(
        ours.env, "reset", lambda mask: seen.append(ours.history.latest) or reset(mask)
    )
    ours.reset()
    assert [frame.physics["steps"][0] for frame in (*seen, ours.history.latest)] == [3, 0]


def test_contact_forces_carry_a_resting_weight():
    ours = Player(started(config()), None, False)
    steps_shown(ours, 20)
    scene = ours.env.scene
    points, forces = solve_contacts(scene, mujoco.MjData(scene.model), ours.history.latest, 1)
    close(points, [[0, 0, 0]], 1e-3)
    close(forces, [[0, 0, 9.81]], 0.01)


def test_chords_ghosts_start_where_the_scene_does():
    # With self-collision, fingers that were recorded inside each other would start apart.
    task = {"eval_jitter": 0, "plan": False, "self_collision": False}
    env = make("chord_bimanual", {"env": {"num_envs": 1, "mode": "play"}, "task": task})
    frame = Player(env, None, False).history.latest
    for name in ("Reference hands", "Reference objects"):
        close(frame.overlays[name], frame.physics["qpos"])
    assert np.isnan(frame.overlays["Actual contacts"]).all()


def test_a_task_without_rewards_plays_and_one_without_a_scene_is_refused():
    assert steps_shown(Player(make("cartpole_collect"), None, True), 2) == [1, 2]
    with pytest.raises(UserError, match="no scene"):
        Player(make("gymnasium"), None, False)
