"""The episode under study is kept, whatever the other worlds do."""

import threading
from contextlib import closing

import pytest

from core.scenes import config, started
from support import BACKENDS, close, wait_for
from unilab_viz import history
from unilab_viz.config import ViserCfg
from unilab_viz.pace import Pace
from unilab_viz.player import Player
from unilab_viz.server import open_server
from unilab_viz.viewer import Viewer
from viz.races import distance, race, staggered


def advance(player, count):
    return [player.step() or player.history.step for _ in range(count)]


def travel(player):
    return [frame.physics["qpos"][player.world, 0] for frame in player.history.episode]


@pytest.fixture
def room_for_five(monkeypatch):
    monkeypatch.setattr(history, "_OVERHEAD_BYTES", 10**6)
    monkeypatch.setattr(history, "_REMEMBERED_BYTES", 5.5e6)


@pytest.mark.parametrize("auto_reset", [True, False])
def test_playing_from_a_scrubbed_step_replays_and_stops_at_the_end_again(auto_reset):
    player = Player(race(auto_reset=auto_reset), staggered, pause_on_done=True)
    advance(player, 4)
    terminal = player.latest
    player.history.look_at(1)
    player.paused = False
    assert advance(player, 2) == [2, 3]
    close(player.history.shown.physics["qpos"][0, 0], distance(0, 3))
    assert player.playing
    assert advance(player, 1) == [4]
    assert (player.playing, player.ending) == (False, "Failed: far")
    assert player.latest is terminal


def test_a_replay_of_an_unfinished_episode_runs_on_into_new_steps():
    player = Player(race(), staggered, pause_on_done=False)
    advance(player, 2)
    player.history.look_at(0)
    assert advance(player, 3) == [1, 2, 3]
    assert player.env.episode_steps[0] == 3


@pytest.mark.parametrize("backend", BACKENDS)
def test_without_auto_reset_each_world_is_held_at_its_own_end(backend):
    player = Player(race(auto_reset=False, backend=backend), staggered, pause_on_done=False)
    with closing(Viewer(player, ViserCfg(port=0, grid=True))) as viewer:
        (thread := threading.Thread(target=viewer.run)).start()
        try:
            wait_for(lambda: player.stuck or not thread.is_alive())
        finally:
            viewer.running = False
            thread.join()
    assert advance(player, 2) == [4, 4]
    for world, last in enumerate([4, 6, 8]):
        player.history.choose(world)
        close(travel(player), [distance(world, step) for step in range(last + 1)])
        close(player.history.shown.metrics["x"][world], distance(world, last))


def test_each_world_has_a_whole_episode_of_its_own():
    player = Player(race(), staggered, pause_on_done=False)
    assert advance(player, 8) == [1, 2, 3, 4, 0, 1, 2, 3]
    for world, last in enumerate([3, 1, 7]):
        player.history.choose(world)
        steps = range(last + 1)
        close(travel(player), [distance(world, step) for step in steps])
        rewards = [frame.rewards["x"][world] for frame in list(player.history.episode)[1:]]
        close(rewards, [0.02 * -2 * distance(world, step) for step in steps[1:]], 1e-7)


def test_only_the_chosen_worlds_end_pauses():
    player = Player(race(), staggered, pause_on_done=True)
    player.history.choose(1)
    assert [player.step() or player.paused for _ in range(6)] == [False] * 5 + [True]


@pytest.mark.usefixtures("room_for_five")
def test_the_oldest_steps_are_forgotten_first():
    player = Player(started(config()), staggered, pause_on_done=False)
    advance(player, 9)
    close(travel(player), [distance(0, step) for step in range(5, 10)])
    player.history.look_at(2)
    assert player.history.step == 5
    close(player.history.shown.physics["qpos"][0, 0], distance(0, 5))


@pytest.mark.usefixtures("room_for_five")
def test_other_worlds_never_push_a_held_episode_out():
    player = Player(race(auto_reset=False), staggered, pause_on_done=False)
    advance(player, 9)
    assert player.history.steps == range(5)


@pytest.mark.parametrize(("seconds_a_step", "speed"), [(0.001, None), (0.04, 0.5)])
def test_a_speed_that_is_not_reached_is_measured(seconds_a_step, speed):
    pace, now = Pace(step_dt=0.02), 100.0
    pace.set_speed(4)
    for _ in range(400):
        now = max(now, pace.due)
        pace.tick(now)
        now += seconds_a_step
    assert pace.falls_to == pytest.approx(speed)
    assert now - 100 == pytest.approx(400 * max(seconds_a_step, 0.02 / 4), abs=0.005)


def test_a_world_that_failed_is_marked_until_all_start_again(monkeypatch):
    labels = []
    player = Player(race(), staggered, False)
    server = open_server("127.0.0.1", 0)
    add_label = server.scene.add_label
    monkeypatch.setattr(
        server.scene, "add_label", lambda *a, **k: labels.append(add_label(*a, **k)) or labels[-1]
    )
    with closing(Viewer(player, ViserCfg(grid=True), server)) as viewer:
        for _ in range(5):
            player.step()
        viewer.draw()
        assert [label.text for label in labels] == ["World 0: failed", "World 1", "World 2"]
        player.reset()
        viewer.draw()
        assert labels[0].text == "World 0"
