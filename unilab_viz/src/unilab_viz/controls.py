"""What the pages' controls have in common."""

import html
import math
import time
from collections.abc import Callable
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

import viser

_HANDS_OFF_SECONDS = 1.0


class Requests:
    """The page's events arrive on other threads, so they wait here for the simulation's."""

    def __init__(self) -> None:
        self._queue: SimpleQueue[Callable[[], object]] = SimpleQueue()

    def calling(self, request: Callable[[Any], object]) -> Callable[[Any], Any]:
        """A control's callback, which has `request` called with the control's new value."""

        async def put(event: Any) -> None:
            if event.client is not None:  # the rest are echoes of our own changes
                self._queue.put(partial(request, event.target.value))

        return put

    def serve(self, patience: float) -> bool:
        """Carry out all that are waiting, or come within `patience` seconds. Says if any did."""
        try:
            self._queue.get(timeout=max(patience, 0))()
        except Empty:
            return False
        for _ in range(self._queue.qsize()):
            self._queue.get()()
        return True


class Slider:
    """One that both the user and the simulation move, and that lets the user finish typing."""

    def __init__(
        self,
        gui: viser.GuiApi,
        label: str,
        step: float,
        requests: Requests,
        moved: Callable[[float], object],
    ) -> None:
        self._handle: Any = gui.add_slider(label, 0 * step, step, step, 0 * step)
        self._handle.on_update(self._note_touch)
        self._handle.on_update(requests.calling(moved))
        self._touched_at = -math.inf

    def show(self, value: float, low: float, high: float) -> None:
        """The range grows to hold a value that is outside it."""
        handle = self._handle
        handle.min, handle.max = min(low, value), max(high, value)
        # On the way to "-0.5" the box holds "-0", which may be out of range. The page itself
        # brings such a number into range once the user leaves the box.
        agrees = min(max(handle.value, handle.min), handle.max) == value
        if self._touched_at == -math.inf or not (agrees or self._in_use()):
            handle.value, self._touched_at = value, -math.inf

    def release(self) -> None:
        """The user has turned to another control, so the next value is shown at once."""
        self._touched_at = -math.inf

    def _in_use(self) -> bool:
        return time.monotonic() < self._touched_at + _HANDS_OFF_SECONDS

    async def _note_touch(self, event: Any) -> None:
        if event.client is not None:
            self._touched_at = time.monotonic()


class Text:
    """Lines that stay text, whatever names they hold."""

    def __init__(self, gui: viser.GuiApi) -> None:
        self._handle = gui.add_html("")

    def show(self, *lines: str) -> None:
        text = "<br>".join(html.escape(line) for line in lines if line)
        style = "margin: 0.3em 0.8em; font-size: 0.85em; overflow-wrap: anywhere"
        self._handle.content = text and f'<p style="{style}">{text}</p>'
