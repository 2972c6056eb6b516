"""Curves of one world's episode."""

from collections.abc import Sequence

import numpy as np
import viser

from unilab_viz.frames import Arrays

_COLOURS = "#4269d0 #efb118 #ff725c #6cc5b0 #3ca951 #ff8ab7 #a463f2 #97bbf5 #9c6b4e #9498a0".split()  # noqa: SIM905
_MOST_POINTS = 400


class Plot:
    """Appears once there is something to draw."""

    def __init__(self, server: viser.ViserServer, title: str) -> None:
        self._gui, self._title = server.gui, title
        self._handle: viser.GuiUplotHandle | None = None

    def show(self, seconds: Sequence[float], samples: Sequence[Arrays], world: int) -> None:
        drawn = [(time, sample) for time, sample in zip(seconds, samples, strict=True) if sample]
        drawn = drawn[:: 1 + len(drawn) // _MOST_POINTS]
        if not drawn:
            return
        names = list(drawn[0][1])
        rows = [[time, *(sample[name][world] for name in names)] for time, sample in drawn]
        data = tuple(np.array(rows, float).T.copy())
        if self._handle is None:
            lines = [
                viser.uplot.Series(label=name, stroke=_COLOURS[index % len(_COLOURS)], width=1.5)
                for index, name in enumerate(names)
            ]
            series = (viser.uplot.Series(label="seconds"), *lines)
            with self._gui.add_folder(self._title):
                self._handle = self._gui.add_uplot(
                    data, series, scales={"x": {"time": False}}, aspect=1.5
                )
        self._handle.data = data
