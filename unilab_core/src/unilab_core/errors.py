"""Errors that a user can fix, and notices that do not stop the work."""

import difflib
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache

__all__ = ["located", "notify", "notify_once", "printable", "unknown"]

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class UserError(ValueError):
    """A mistake in a config, a name or a file. Commands print it without a traceback."""


def unknown(kind: str, name: str, choices: Iterable[str]) -> str:
    """A message for a name that is not among `choices`."""
    choices = list(choices)
    close = difflib.get_close_matches(name, choices, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return f"Unknown {kind} {name!r}.{hint} Choices: {', '.join(choices) or 'none'}."


@contextmanager
def located(where: str) -> Iterator[None]:
    """Prefix any `UserError` raised inside with the place that caused it."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{where}: {error}") from error


def printable(text: object) -> str:
    """The text, with what a terminal would obey spelled out. Tabs and newlines stay."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], str(text))


def notify(message: str) -> None:
    """Tell the user, on standard error, of something that does not stop the work."""
    print(f"notice: {printable(message)}", file=sys.stderr)


@cache
def notify_once(message: str) -> None:
    """For what would be said again by each environment that a command builds."""
    notify(message)
