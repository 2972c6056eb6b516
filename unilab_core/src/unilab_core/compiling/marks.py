"""How code tells a recording what to do with it."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec, Protocol, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class NotRecordableError(Exception):
    """Its message completes the sentence "The step cannot be compiled, because"."""


class Listener(Protocol):
    def note_call(self, function: Callable[..., Any], args: Any, kwargs: Any, run: bool) -> Any: ...


listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def is_recording() -> bool:
    """If so, tensors hold stale values, and nothing may depend on them."""
    return listener.get() is not None


def eager(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Have a compiled step call this function as it is written, so that it may read values.

    It takes every tensor that changes as an argument, changes nothing, and returns new tensors
    whose shapes are always the same.
    """
    return _kept_whole(function, run=True)


def side_effect(function: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """As `eager`, for one that acts on something other than tensors. Recording does not run it."""
    return _kept_whole(function, run=False)


def _kept_whole(function: Callable[Arguments, Result], run: bool) -> Callable[Arguments, Result]:
    @wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if (recorder := listener.get()) is None:
            return function(*args, **kwargs)
        result: Result = recorder.note_call(function, args, kwargs, run)
        return result

    return call
