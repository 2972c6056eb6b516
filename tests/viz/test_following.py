"""Following a training run: checkpoints change only between episodes."""

from pathlib import Path

import pytest
import torch

from unilab_core import UserError
from unilab_core.managers import Term
from unilab_core.runs import Run
from unilab_viz.player import Player
from unilab_viz.playing import Checkpoints
from viz.races import race

RUN = Run(Path("run"))


@pytest.fixture(autouse=True)
def _checkpoints_hold_a_constant_action(monkeypatch):
    def load_policy(run, env=None):
        if not (text := run.checkpoint.read_text()):
            raise UserError("It is damaged.")
        return lambda obs: torch.full((3, 2), float(text))

    monkeypatch.setattr(Run, "load_policy", load_policy)
    Path("run/checkpoints").mkdir(parents=True)


def save(steps, action):
    RUN.checkpoint_path(steps).write_text(str(action))


def following(env):
    return Player(env, Checkpoints(RUN, env, following=True), pause_on_done=False)


def forces(player, count):
    """Return the force on each env's gantry, in N, polling for checkpoints before every step."""
    seen = []
    for _ in range(count):
        player.poll_checkpoints()
        player.step()
        seen.append(player.history.latest.physics["joint_effort"][:, 0].tolist())
    return seen


def test_a_new_checkpoint_waits_for_the_episodes_end_and_sets_the_curriculums_step():
    clocks = []
    env = race({"curricula": {"clock": Term(lambda runtime, steps: clocks.append(steps))}})
    save(100, 1)
    player = following(env)
    player.step()
    save(200, 0.5)
    assert forces(player, 3) == [[10] * 3] * 3
    assert (player.checkpoints.current.path.name, clocks[-1]) == ("step_000000000100.pt", 100)
    assert forces(player, 2) == [[0] * 3, [5] * 3]
    assert (player.checkpoints.current.path.name, clocks[-1]) == ("step_000000000200.pt", 200)


def test_a_held_episode_is_kept_until_a_reset_even_if_the_files_go():
    save(100, 1)
    player = following(race(auto_reset=False))
    forces(player, 4)
    terminal = player.history.latest
    save(200, 0.5)
    player.poll_checkpoints()
    for path in RUN.checkpoints():
        path.unlink()
    forces(player, 2)
    assert player.history.latest is terminal
    player.reset()
    assert forces(player, 1) == [[5] * 3]


def test_following_waits_for_the_first_checkpoint():
    with pytest.raises(UserError, match=r"no checkpoint yet.*follow_training"):
        Checkpoints(RUN, race(), following=False)
    player = following(race())
    forces(player, 2)
    assert (player.awaiting_checkpoint, player.history.step) == (True, 0)
    save(100, 1)
    assert forces(player, 1) == [[10] * 3]


def test_a_checkpoint_that_does_not_load_is_reported_and_the_old_one_plays_on():
    save(100, 1)
    player = following(race())
    save(200, "")
    assert forces(player, 6)[-1] == [10] * 3
    assert player.checkpoints.problem == "It is damaged."
