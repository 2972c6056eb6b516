"""Errors that a user can fix."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

__all__ = ["UserError", "located", "unknown"]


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
