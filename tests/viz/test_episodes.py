"""The episode under study is kept, whatever the other envs do."""

import threading

import pytest

from core.scenes import config, started
from support import BACKENDS, close, wait_for
from unilab_viz.player import Player, RateLimiter
from unilab_viz.viewer import Viewer
from viz.races import distance, local_server, race, staggered


def advance(player, count):
    return [player.step() or player.history.step for _ in range(count)]


def travel(player):
    return [snapshot.physics["qpos"][player.env_id, 0] for snapshot in player.history.episode]


@pytest.fixture
def history_of_five(monkeypatch):
    monkeypatch.setattr("unilab_viz.player._SNAPSHOT_OVERHEAD_BYTES", 10**6)
    monkeypatch.setattr("unilab_viz.player._MAX_HISTORY_BYTES", 5.5e6)


@pytest.mark.parametrize("auto_reset", [True, False])
def test_playing_from_a_scrubbed_step_shows_recorded_steps_and_stops_at_the_end_again(auto_reset):
    player = Player(race(auto_reset=auto_reset), staggered, pause_on_done=True)
    advance(player, 4)
    terminal = player.history.latest
    player.history.seek(1)
    player.paused = False
    assert advance(player, 2) == [2, 3]
    close(player.history.shown.physics["qpos"][0, 0], distance(0, 3))
    assert player.playing
    assert advance(player, 1) == [4]
    assert (player.playing, player.outcome) == (False, "Failed: far")
    assert player.history.latest is terminal


def test_playing_back_an_unfinished_episode_runs_on_into_new_steps():
    player = Player(race(), staggered, pause_on_done=False)
    advance(player, 2)
    player.history.seek(0)
    assert advance(player, 3) == [1, 2, 3]
    assert player.env.episode_steps[0] == 3


@pytest.mark.parametrize("backend", BACKENDS)
def test_without_auto_reset_each_env_is_held_at_its_own_end(backend):
    player = Player(race(auto_reset=False, backend=backend), staggered, pause_on_done=False)
    with local_server() as server:
        viewer = Viewer(player, server, grid=True)
        (thread := threading.Thread(target=viewer.run)).start()
        try:
            wait_for(lambda: player.blocked or not thread.is_alive())
        finally:
            viewer.running = False
            thread.join()
    assert advance(player, 2) == [4, 4]
    for env_id, last in enumerate([4, 6, 8]):
        player.history.select_env(env_id)
        close(travel(player), [distance(env_id, step) for step in range(last + 1)])
        close(player.history.shown.metrics["x"][env_id], distance(env_id, last))


def test_each_env_has_a_whole_episode_of_its_own():
    player = Player(race(), staggered, pause_on_done=False)
    assert advance(player, 8) == [1, 2, 3, 4, 0, 1, 2, 3]
    for env_id, last in enumerate([3, 1, 7]):
        player.history.select_env(env_id)
        steps = range(last + 1)
        close(travel(player), [distance(env_id, step) for step in steps])
        rewards = [snapshot.rewards["x"][env_id] for snapshot in list(player.history.episode)[1:]]
        close(rewards, [0.02 * -2 * distance(env_id, step) for step in steps[1:]], 1e-7)


def test_only_the_selected_envs_end_pauses():
    player = Player(race(), staggered, pause_on_done=True)
    player.history.select_env(1)
    assert [player.step() or player.paused for _ in range(6)] == [False] * 5 + [True]


@pytest.mark.usefixtures("history_of_five")
def test_the_oldest_steps_are_evicted_first():
    player = Player(started(config()), staggered, pause_on_done=False)
    advance(player, 9)
    close(travel(player), [distance(0, step) for step in range(5, 10)])
    player.history.seek(2)
    assert player.history.step == 5
    close(player.history.shown.physics["qpos"][0, 0], distance(0, 5))


@pytest.mark.usefixtures("history_of_five")
def test_other_envs_never_push_a_held_episode_out():
    player = Player(race(auto_reset=False), staggered, pause_on_done=False)
    advance(player, 9)
    assert player.history.steps == range(5)


@pytest.mark.parametrize(("seconds_a_step", "speed"), [(0.001, None), (0.04, 0.5)])
def test_a_speed_that_is_not_reached_is_measured(seconds_a_step, speed):
    rate, now = RateLimiter(step_dt=0.02), 100.0
    rate.set_speed(4)
    for _ in range(400):
        now = max(now, rate.next_step_time)
        rate.tick(now)
        now += seconds_a_step
    assert rate.reduced_speed == pytest.approx(speed)
    assert now - 100 == pytest.approx(400 * max(seconds_a_step, 0.02 / 4), abs=0.005)


def test_an_env_that_failed_is_marked_until_all_start_again(monkeypatch):
    labels = []
    player = Player(race(), staggered, False)
    with local_server() as server:
        add = server.scene.add_label
        monkeypatch.setattr(
            server.scene, "add_label", lambda *a, **k: labels.append(add(*a, **k)) or labels[-1]
        )
        viewer = Viewer(player, server, grid=True)
        for _ in range(5):
            player.step()
        viewer.draw()
        assert [label.text for label in labels] == ["Env 0: failed", "Env 1", "Env 2"]
        player.reset()
        viewer.draw()
        assert labels[0].text == "Env 0"
