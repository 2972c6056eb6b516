"""Curves of one world's episode."""

import colorsys
from collections.abc import Sequence

import numpy as np
import viser

from unilab_viz.frames import Arrays, Frame
from unilab_viz.history import History

_STRETCHES = 200
_LIGHTNESSES = (0.45, 0.3, 0.62)
# A curve that jumps from 0 to 1 at the shown step, on a scale that leaves only the jump in view.
_MARK = viser.uplot.Series(
    label="past the shown step", scale="mark", stroke="#444", fill="#8882", points={"show": False}
)
_SCALES: dict[str, viser.uplot.Scale] = {"x": {"time": False}, "mark": {"range": (0.1, 0.9)}}


class Plots:
    def __init__(self, gui: viser.GuiApi, step_dt: float) -> None:
        self._step_dt = step_dt
        self._rewards, self._metrics = _Plot(gui, "Reward terms"), _Plot(gui, "Metrics")

    def show(self, history: History) -> None:
        world = history.world
        frames = [frame for frame in history.episode if frame.step(world) and frame.rewards]
        axis, places = self._axis(frames, world)
        shown = sum(frame.step(world) <= history.step for frame in frames)
        self._rewards.show(axis, places, _curves([f.rewards for f in frames], world), shown)
        self._metrics.show(axis, places, _curves([f.metrics for f in frames], world), shown)

    def _axis(self, frames: Sequence[Frame], world: int) -> tuple[str, np.ndarray]:
        """The task's own, unless it runs backwards, which the page cannot draw."""
        for name, places in _curves([frame.axes for frame in frames], world).items():
            if (np.diff(places) >= 0).all():
                return name, places
        return "seconds", self._step_dt * np.array([frame.step(world) for frame in frames])


class _Plot:
    """Appears once there is something to draw."""

    def __init__(self, gui: viser.GuiApi, title: str) -> None:
        self._gui, self._folder = gui, gui.add_folder(title, visible=False)
        self._handle: viser.GuiUplotHandle | None = None
        self._labels: list[str] = []

    def show(self, axis: str, places: np.ndarray, curves: Arrays, shown: int) -> None:
        """The first `shown` places are those up to the step that is shown."""
        if not curves:
            if self._handle:
                # With no point at all, the page would lose its x scale for good.
                self._handle.data = (np.zeros(1), *np.full((len(self._labels), 1), np.nan))
            return
        table = np.array([places, *curves.values()])
        kept = _telling_points(table)
        mark = max(shown - 1, 0)
        before, after = [*kept[kept < mark], mark], [mark, *kept[kept > mark]]
        later = np.repeat([0.0, 1.0], [len(before), len(after)])
        data = (*np.ascontiguousarray(table[:, before + after]), later)
        if self._handle and self._labels == [axis, *curves]:
            self._handle.data = data
        else:
            self._replace(axis, list(curves), data)

    def _replace(self, axis: str, names: list[str], data: tuple[np.ndarray, ...]) -> None:
        if self._handle:
            self._handle.remove()
        lines = [
            viser.uplot.Series(label=name, stroke=colour, width=1.5, points={"show": False})
            for name, colour in zip(names, colours(len(names)), strict=True)
        ]
        with self._folder:
            self._handle = self._gui.add_uplot(
                data,
                (viser.uplot.Series(label=axis), *lines, _MARK),
                scales=_SCALES,
                axes=({"label": axis, "size": 30}, {}),
                aspect=1.3,
            )
        self._labels, self._folder.visible = [axis, *names], True


def colours(count: int) -> list[str]:
    """Hues spread round the wheel, with neighbours differing in lightness too."""
    shades = (
        colorsys.hls_to_rgb(0.6 + index / count, _LIGHTNESSES[index % len(_LIGHTNESSES)], 0.85)
        for index in range(count)
    )
    return ["#" + bytes(round(255 * part) for part in shade).hex() for shade in shades]


def _curves(samples: Sequence[Arrays], world: int) -> Arrays:
    """NaN, which is not drawn, stands for what is missing or infinite."""
    curves = {}
    for name in samples[-1] if samples else ():
        values = np.array(
            [each[name][world] if name in each else np.nan for each in samples], float
        )
        curves[name] = np.where(np.isfinite(values), values, np.nan)
    return curves


def _telling_points(table: np.ndarray) -> np.ndarray:
    """The columns with a row's extremes in each stretch, so that thinning loses no spike."""
    count = table.shape[1]
    if count <= 2 * _STRETCHES:
        return np.arange(count)
    extremes = [
        stretch[pick(table[:, stretch], axis=1)]
        for stretch in np.array_split(np.arange(count), _STRETCHES)
        for pick in (np.argmin, np.argmax)
    ]
    return np.union1d(extremes, [0, count - 1])
