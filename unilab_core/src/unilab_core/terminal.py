"""Printing text that others wrote, to a reader who may have left."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from functools import cache
from typing import Any, TextIO

__all__ = ["notify", "notify_once", "printable"]

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """The text, with what a terminal would obey spelled out. Tabs and newlines stay."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], str(text))


def notify(message: str) -> None:
    """Tell the user, on standard error, of something that does not stop the work."""
    print(f"notice: {printable(message)}", file=sys.stderr)


@contextmanager
def outliving_the_reader() -> Iterator[None]:
    """Drop what is printed after a pipe or a terminal has closed, so that the work goes on."""
    with ExitStack() as streams:
        for redirect, stream in ((redirect_stdout, sys.stdout), (redirect_stderr, sys.stderr)):
            if stream is not None:
                streams.enter_context(redirect(forgiving := _Forgiving(stream)))
                streams.callback(forgiving.flush)
        yield


class _Forgiving:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        try:
            return self._stream.write(text)
        except OSError:
            self._fall_silent()
            return len(text)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except OSError:
            self._fall_silent()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _fall_silent(self) -> None:
        # For the whole process, since Python flushes the stream once more as it exits.
        with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), self._stream.fileno())


@cache
def notify_once(message: str) -> None:
    """For what would be said again by each environment that a command builds."""
    notify(message)
