"""What the pages' controls have in common."""

import html
from collections.abc import Callable
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

import viser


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


class Text:
    """Lines that stay text, whatever names they hold."""

    def __init__(self, gui: viser.GuiApi) -> None:
        self._handle = gui.add_html("")

    def show(self, *lines: str) -> None:
        text = "<br>".join(html.escape(line) for line in lines if line)
        style = "margin: 0.3em 0.8em; font-size: 0.85em; overflow-wrap: anywhere"
        self._handle.content = text and f'<p style="{style}">{text}</p>'
