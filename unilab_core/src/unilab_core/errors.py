"""Errors that a user can fix, and notices that do not stop the work."""

import difflib
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

__all__ = ["located", "notify", "notify_once", "printable", "unknown"]

_CONTROL_CHARACTERS = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)

T = TypeVar("T")


class UserError(ValueError):
    """A mistake in a config, a name or a file. Commands print it without a traceback."""


def unknown(kind: str, name: str, choices: Iterable[str]) -> str:
    """Return an error message for a name that is not among `choices`, with the closest match."""
    choices = list(choices)
    close = difflib.get_close_matches(name, choices, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return f"Unknown {kind} {name!r}.{hint} Choices: {', '.join(choices) or 'none'}."


def look_up(kind: str, name: str, available: Mapping[str, T]) -> T:
    """Return `available[name]`, or raise a `UserError` that lists the choices."""
    if name not in available:
        raise UserError(unknown(kind, name, available))
    return available[name]


@contextmanager
def located(where: str) -> Iterator[None]:
    """Prefix any `UserError` raised inside with the place that caused it."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{where}: {error}") from error


def printable(text: object) -> str:
    """Return the text with terminal control characters escaped. Tabs and newlines stay."""
    return _CONTROL_CHARACTERS.sub(lambda found: ascii(found[0])[1:-1], str(text))


def notify(message: str) -> None:
    """Print a notice on standard error, about something that does not stop the work."""
    print(f"notice: {printable(message)}", file=sys.stderr)


@cache
def notify_once(message: str) -> None:
    """Like `notify`, but print each distinct message only once in a process."""
    notify(message)
