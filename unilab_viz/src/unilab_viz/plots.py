"""Plots of the reward terms and metrics in the selected env's episode."""

import colorsys
from collections.abc import Sequence

import numpy as np
import viser

from unilab_viz.player import Arrays, Snapshot, SnapshotHistory

_DOWNSAMPLING_BINS = 200
_LIGHTNESSES = (0.45, 0.3, 0.62)
# The cursor is a curve that jumps from 0 to 1, on a scale that shows only the jump.
_CURSOR = viser.uplot.Series(
    label="past the shown step", scale="mark", stroke="#444", fill="#8882", points={"show": False}
)
_SCALES: dict[str, viser.uplot.Scale] = {"x": {"time": False}, "mark": {"range": (0.1, 0.9)}}


class EpisodePlots:
    """The "Reward terms" and "Metrics" plots, with a cursor at the step that is shown."""

    def __init__(self, gui: viser.GuiApi, step_dt: float) -> None:
        self._step_dt = step_dt
        self._rewards, self._metrics = _LinePlot(gui, "Reward terms"), _LinePlot(gui, "Metrics")

    def show(self, history: SnapshotHistory) -> None:
        env_id = history.env_id
        snapshots = [each for each in history.episode if each.step(env_id) and each.rewards]
        x_label, x = self._x_axis(snapshots, env_id)
        cursor = max(sum(each.step(env_id) <= history.step for each in snapshots) - 1, 0)
        self._rewards.show(x_label, x, _curves([s.rewards for s in snapshots], env_id), cursor)
        self._metrics.show(x_label, x, _curves([s.metrics for s in snapshots], env_id), cursor)

    def _x_axis(self, snapshots: Sequence[Snapshot], env_id: int) -> tuple[str, np.ndarray]:
        """Return the task's first axis that never decreases, as uPlot requires, or else time."""
        for name, x in _curves([snapshot.axes for snapshot in snapshots], env_id).items():
            if (np.diff(x) >= 0).all():
                return name, x
        return "seconds", self._step_dt * np.array([each.step(env_id) for each in snapshots])


class _LinePlot:
    """A plot that stays hidden until it has something to draw."""

    def __init__(self, gui: viser.GuiApi, title: str) -> None:
        self._gui, self._folder = gui, gui.add_folder(title, visible=False)
        self._handle: viser.GuiUplotHandle | None = None
        self._labels: list[str] = []

    def show(self, x_label: str, x: np.ndarray, curves: Arrays, cursor: int) -> None:
        """Draw the curves, with the cursor at `x[cursor]`."""
        if not curves:
            if self._handle:
                # uPlot loses its x scale for good if it is given no point at all.
                self._handle.data = (np.zeros(1), *np.full((len(self._labels), 1), np.nan))
            return
        table = np.array([x, *curves.values()])
        kept = _downsample(table)
        before, after = [*kept[kept < cursor], cursor], [cursor, *kept[kept > cursor]]
        past_cursor = np.repeat([0.0, 1.0], [len(before), len(after)])
        data = (*np.ascontiguousarray(table[:, before + after]), past_cursor)
        if self._handle and self._labels == [x_label, *curves]:
            self._handle.data = data
        else:
            self._rebuild(x_label, list(curves), data)

    def _rebuild(self, x_label: str, names: list[str], data: tuple[np.ndarray, ...]) -> None:
        if self._handle:
            self._handle.remove()
        lines = [
            viser.uplot.Series(label=name, stroke=color, width=1.5, points={"show": False})
            for name, color in zip(names, distinct_colors(len(names)), strict=True)
        ]
        with self._folder:
            self._handle = self._gui.add_uplot(
                data,
                (viser.uplot.Series(label=x_label), *lines, _CURSOR),
                scales=_SCALES,
                axes=({"label": x_label, "size": 30}, {}),
                aspect=1.3,
            )
        self._labels, self._folder.visible = [x_label, *names], True


def distinct_colors(count: int) -> list[str]:
    """Return hex colours of evenly spaced hues, with neighbours that differ in lightness too."""
    colors = (
        colorsys.hls_to_rgb(0.6 + index / count, _LIGHTNESSES[index % len(_LIGHTNESSES)], 0.85)
        for index in range(count)
    )
    return ["#" + bytes(round(255 * channel) for channel in rgb).hex() for rgb in colors]


def _curves(steps: Sequence[Arrays], env_id: int) -> Arrays:
    """Return one env's values over time. Missing and infinite ones become NaN, which is a gap."""
    curves = {}
    for name in steps[-1] if steps else ():
        values = np.array([step[name][env_id] if name in step else np.nan for step in steps], float)
        curves[name] = np.where(np.isfinite(values), values, np.nan)
    return curves


def _downsample(table: np.ndarray) -> np.ndarray:
    """Return the columns that hold a row's minimum or maximum in a bin, so no spike is lost."""
    count = table.shape[1]
    if count <= 2 * _DOWNSAMPLING_BINS:
        return np.arange(count)
    extremes = [
        columns[extreme(table[:, columns], axis=1)]
        for columns in np.array_split(np.arange(count), _DOWNSAMPLING_BINS)
        for extreme in (np.argmin, np.argmax)
    ]
    return np.union1d(extremes, [0, count - 1])
