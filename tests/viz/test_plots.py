from unittest.mock import MagicMock

import numpy as np
import pytest
import torch

from support import close
from unilab_core import make
from unilab_viz.player import Player, Snapshot, SnapshotHistory
from unilab_viz.plots import EpisodePlots, distinct_colors
from viz.races import distance, gantry_x, race, staggered


def plotted(history, step_dt=0.02):
    """Return the reward plot's curves by label, its axis first."""
    EpisodePlots(gui := MagicMock(), step_dt).show(history)
    data, series = gui.add_uplot.call_args_list[0].args
    return {line["label"]: values for line, values in zip(series, data, strict=True)}


def after(steps, env, policy=staggered):
    player = Player(env, policy, pause_on_done=False)
    for _ in range(steps):
        player.step()
    return player.history


def test_terms_are_weighted_as_they_were_at_each_step():
    player = Player(env := race(), staggered, pause_on_done=False)
    player.step()
    env.runtime.rewards.set_weight("x", 300.0)
    player.step()
    close(plotted(player.history)["x"][:2], [-0.04 * distance(0, 1), 6 * distance(0, 2)], 1e-7)


@pytest.mark.parametrize(
    ("sign", "axis", "places"),
    [(1, "metres", [distance(0, 1), distance(0, 2)]), (-1, "seconds", [0.02, 0.04])],
)
def test_the_axis_is_the_tasks_own_if_it_runs_forwards(sign, axis, places):
    env = race({"logs": [lambda runtime: {"Axis/metres": sign * gantry_x(runtime)}]})
    close(plotted(after(2, env))[axis][:2], places)


def test_chord_counts_in_the_recordings_frames():
    task = {"plan": False, "start_frame": 10, "end_frame": 16}
    env = make("chord_bimanual", {"env": {"num_envs": 1, "mode": "play"}, "task": task})
    player = Player(env, None, pause_on_done=True)
    while player.playing:
        player.step()
    close(plotted(player.history)["frame of the recording"][[0, -1]], [10, 16])


def test_a_long_episode_is_downsampled_but_keeps_its_spikes():
    reward = torch.zeros(5001, 1).index_fill(0, torch.tensor([1237, 5000]), -12).numpy()
    first, *rest = (
        Snapshot({"steps": np.array([n])}, {}, {"fall": reward[n]}) for n in range(5001)
    )
    history = SnapshotHistory(first, env_id=0)
    for frame in rest:
        history.add(frame)
    history.seek(3001)
    curves = plotted(history, step_dt=1)
    assert len(curves["seconds"]) < 1000
    assert curves["seconds"][curves["fall"] == -12].tolist() == [1237, 5000]
    assert curves["seconds"][curves["past the shown step"].argmax()] == 3001


@pytest.mark.parametrize("count", [2, 13, 20])
def test_no_two_curves_look_alike(count):
    rgb = np.array([list(bytes.fromhex(color[1:])) for color in distinct_colors(count)])
    apart = np.linalg.norm(rgb[:, None] - rgb, axis=2)
    assert apart[np.triu_indices(count, 1)].min() > 60
