"""The Viser server, and widgets that both the user and the simulation can change."""

import errno
import html
import math
import socket
import time
from collections.abc import Callable
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

import viser

from unilab_core import UserError

_MAX_PORT = 65535
_EDIT_SECONDS = 1.0
"""How long the simulation leaves a widget alone after the user has changed it."""
_DECIMALS = 3
# Viser turns the camera on an arrow key even while a slider has the focus, and has no setting for
# it. It does not run a <script> in added HTML either, so an image that fails to load runs this.
_KEEP_ARROW_KEYS_IN_SLIDERS = """<img hidden src="data:," onerror="
    document.body.onkeydown = (event) => {
        if (event.target.getAttribute('role') === 'slider') event.stopPropagation();
    }">"""


def open_server(host: str, port: int) -> viser.ViserServer:
    """Serve the page on the first free port from `port` up, and print its address."""
    try:
        port = _first_free_port(host, port)
    except (OSError, UnicodeError) as error:
        raise UserError(f"Cannot listen on {host!r}: {error}. Try 127.0.0.1.") from error
    server = viser.ViserServer(host, port, label="UniLab", verbose=False)
    server.gui.configure_theme(show_logo=False, show_share_button=False)
    server.gui.main_panel.dock_right()
    server.gui.add_html(_KEEP_ARROW_KEYS_IN_SLIDERS)
    url_host = f"[{host}]" if ":" in host else host
    print(f"Open http://{url_host}:{server.get_port()} in a browser. Ctrl-C stops.", flush=True)
    return server


def _first_free_port(host: str, first: int) -> int:
    # Viser searches too, but hangs if the host is wrong or the ports run out.
    family = socket.getaddrinfo(host, None)[0][0]
    for port in range(first, _MAX_PORT + 1):
        try:
            with socket.create_server((host, port), family=family) as probe:
                return int(probe.getsockname()[1])
        except OSError as error:
            if error.errno not in (errno.EADDRINUSE, errno.EACCES):
                raise
    raise UserError(f"No port from {first} up is free. Choose a lower viser.port.")


class EventQueue:
    """Passes the page's events from Viser's threads to the simulation's."""

    def __init__(self) -> None:
        self._queue: SimpleQueue[Callable[[], object]] = SimpleQueue()

    def deferred(self, handler: Callable[[Any], object]) -> Callable[[Any], Any]:
        """Return a widget callback that queues a call of `handler` with the widget's new value."""

        async def put(event: Any) -> None:
            if event.client is not None:  # Other events echo the simulation's own changes.
                self._queue.put(partial(handler, event.target.value))

        return put

    def process(self, timeout: float) -> bool:
        """Run the queued handlers, waiting `timeout` seconds for one. Return whether any ran."""
        try:
            self._queue.get(timeout=max(timeout, 0))()
        except Empty:
            return False
        for _ in range(self._queue.qsize()):
            self._queue.get()()
        return True


class StatusText:
    """Lines of plain text. They are escaped, since they may hold names from a user's files."""

    def __init__(self, gui: viser.GuiApi) -> None:
        self._handle = gui.add_html("")

    def show(self, *lines: str) -> None:
        text = "<br>".join(html.escape(line) for line in lines if line)
        style = "margin: 0.3em 0.8em; font-size: 0.85em; overflow-wrap: anywhere"
        self._handle.content = text and f'<p style="{style}">{text}</p>'


class _LastEdit:
    """Records when the user last changed a widget."""

    def __init__(self, handle: Any) -> None:
        self.time: float | None = None
        handle.on_update(self._record)

    @property
    def is_recent(self) -> bool:
        return self.time is not None and time.monotonic() < self.time + _EDIT_SECONDS

    async def _record(self, event: Any) -> None:
        if event.client is not None:
            self.time = time.monotonic()


class StepSlider:
    """A slider over an episode's steps that does not overwrite what the user is typing."""

    def __init__(
        self, gui: viser.GuiApi, label: str, events: EventQueue, on_change: Callable[[int], object]
    ) -> None:
        self._handle: Any = gui.add_slider(label, 0, 1, 1, 0)
        self._edit = _LastEdit(self._handle)
        self._handle.on_update(events.deferred(on_change))

    def show(self, step: int, steps: range) -> None:
        handle = self._handle
        handle.min, handle.max = steps[0], max(steps[-1], steps[0] + 1)
        # A value below the range may be unfinished, as 12 is of 1200. One above it cannot be.
        typing = self._edit.time is not None and max(handle.value, handle.min) == step
        if not (typing or self._edit.is_recent):
            handle.value = step

    def release(self) -> None:
        """End the user's edit, so that the next `show` takes effect at once."""
        self._edit.time = None


class NumberSlider:
    """A text box above a slider. Viser's own number boxes turn a typed -0.5 into 0.5."""

    def __init__(
        self,
        gui: viser.GuiApi,
        label: str,
        limits: tuple[float, float],
        events: EventQueue,
        on_change: Callable[[float], object],
    ) -> None:
        self._limits, self._on_change = [round(limit, _DECIMALS) for limit in limits], on_change
        self._box: Any = gui.add_text(label, "")
        self._track: Any = gui.add_multi_slider("", 0.0, 1.0, 10**-_DECIMALS, (0.0,))
        self._typing, self._dragging = _LastEdit(self._box), _LastEdit(self._track)
        self._box.on_update(events.deferred(self._on_type))
        self._track.on_update(events.deferred(self._on_drag))
        self._value: float | None = math.nan
        """The value that the box's text stands for, or None just after the user has typed."""

    def show(self, position: float, target: float | None) -> None:
        """Show the target if there is one, or else the position, widening the range to hold it."""
        value = round(position if target is None else target, _DECIMALS)
        if self._value is None:
            self._value = value
        elif value != self._value and not self._typing.is_recent:
            self._value, self._box.value = value, f"{value:zg}"
        track, (low, high) = self._track, self._limits
        if not self._dragging.is_recent:
            track.min, track.max, track.value = min(low, value), max(high, value), (value,)
        box_has_position = target is None and _parse_number(self._box.value) == value
        track.label = "" if box_has_position else f"now at {position:z.{_DECIMALS}f}"

    def release(self) -> None:
        """End the user's edit, so that the next `show` takes effect at once."""
        self._typing.time = self._dragging.time = None
        self._value = math.nan

    def _on_type(self, text: str) -> None:
        self._dragging.time = self._value = None
        if math.isfinite(number := _parse_number(text)):
            self._on_change(number)

    def _on_drag(self, values: tuple[float]) -> None:
        self._typing.time = None
        self._on_change(*values)


def _parse_number(text: str) -> float:
    try:
        return float(text.replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return math.nan
