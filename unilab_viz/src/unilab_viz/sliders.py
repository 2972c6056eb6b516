"""Sliders that both the user and the simulation move, and that let the user finish typing."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import viser

from unilab_viz.controls import Requests

_HANDS_OFF_SECONDS = 1.0
_DECIMALS = 3
# Viser turns the camera on any arrow key that reaches the document. Its HTML runs no <script>.
_KEEP_ARROW_KEYS = """<img hidden src="data:," onerror="document.body.onkeydown = (event) => {
    if (event.target.getAttribute('role') === 'slider') event.stopPropagation(); }">"""


def keep_arrow_keys_to_sliders(gui: viser.GuiApi) -> None:
    gui.add_html(_KEEP_ARROW_KEYS)


class _Touch:
    """When the user last changed a control."""

    def __init__(self, handle: Any) -> None:
        self._at: float | None = None
        handle.on_update(self._note)

    @property
    def happened(self) -> bool:
        return self._at is not None

    @property
    def recent(self) -> bool:
        return self._at is not None and time.monotonic() < self._at + _HANDS_OFF_SECONDS

    def forget(self) -> None:
        self._at = None

    async def _note(self, event: Any) -> None:
        if event.client is not None:
            self._at = time.monotonic()


class StepSlider:
    def __init__(
        self, gui: viser.GuiApi, label: str, requests: Requests, moved: Callable[[int], object]
    ) -> None:
        self._handle: Any = gui.add_slider(label, 0, 1, 1, 0)
        self._touch = _Touch(self._handle)
        self._handle.on_update(requests.calling(moved))

    def show(self, step: int, steps: range) -> None:
        handle = self._handle
        handle.min, handle.max = steps[0], max(steps[-1], steps[0] + 1)
        # On the way to 1200 the box holds 12, which may be too low. No typing mends one too high.
        typing = self._touch.happened and max(handle.value, handle.min) == step
        if not (typing or self._touch.recent):
            handle.value = step

    def release(self) -> None:
        """The user has turned to another control, so the next step is shown at once."""
        self._touch.forget()


class JointSlider:
    """A text box over a bare track, since Viser's number boxes turn a typed -0.5 into 0.5."""

    def __init__(
        self,
        gui: viser.GuiApi,
        label: str,
        limits: tuple[float, float],
        requests: Requests,
        moved: Callable[[float], object],
    ) -> None:
        self._limits, self._moved = [round(limit, _DECIMALS) for limit in limits], moved
        self._box: Any = gui.add_text(label, "")
        self._track: Any = gui.add_multi_slider("", 0.0, 1.0, 10**-_DECIMALS, (0.0,))
        self._typing, self._dragging = _Touch(self._box), _Touch(self._track)
        self._box.on_update(requests.calling(self._typed))
        self._track.on_update(requests.calling(self._dragged))
        self._value: float | None = math.nan
        """What the box stands for. None is whatever comes of the text just typed."""

    def show(self, position: float, target: float | None) -> None:
        """It shows the target if there is one. The range grows to hold a value outside it."""
        value = round(position if target is None else target, _DECIMALS)
        if self._value is None:
            self._value = value
        elif value != self._value and not self._typing.recent:
            self._value, self._box.value = value, f"{value:zg}"
        track, (low, high) = self._track, self._limits
        if not self._dragging.recent:
            track.min, track.max, track.value = min(low, value), max(high, value), (value,)
        agrees = target is None and _number(self._box.value) == value
        track.label = "" if agrees else f"now at {position:z.{_DECIMALS}f}"

    def release(self) -> None:
        """The user has turned to another control, so the next value is shown at once."""
        self._typing.forget()
        self._dragging.forget()
        self._value = math.nan

    def _typed(self, text: str) -> None:
        self._dragging.forget()
        self._value = None
        if math.isfinite(number := _number(text)):
            self._moved(number)

    def _dragged(self, values: tuple[float]) -> None:
        self._typing.forget()
        self._moved(*values)


def _number(text: str) -> float:
    """NaN if it is none, as yet."""
    with suppress(ValueError):
        return float(text.replace("\N{MINUS SIGN}", "-"))
    return math.nan
