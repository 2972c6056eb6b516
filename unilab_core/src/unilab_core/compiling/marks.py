"""How code tells a recording what to do with it."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any, Literal, ParamSpec, Protocol, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class NotRecordableError(Exception):
    """Its message completes the sentence "The step cannot be compiled, because"."""


Kind = Literal["eager", "side effect"]


class Listener(Protocol):
    def note_call(
        self, function: Callable[..., Any], args: Any, kwargs: Any, kind: Kind
    ) -> Any: ...


listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def is_recording() -> bool:
    """If so, tensors hold stale values, and nothing may depend on them."""
    return listener.get() is not None


def eager(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Have a compiled step call this function as it is written, so that it may read values.

    It takes tensors and plain values, and returns new tensors whose shapes are always the same. It
    must read and change nothing else: attributes get their new values only once a replay is over.
    """
    return _kept_whole(function, "eager")


def side_effect(function: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """For one that acts on something other than tensors. Only replays call it."""
    return _kept_whole(function, "side effect")


def _kept_whole(function: Callable[Arguments, Result], kind: Kind) -> Callable[Arguments, Result]:
    @wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if (recorder := listener.get()) is None:
            return function(*args, **kwargs)
        result: Result = recorder.note_call(function, args, kwargs, kind)
        return result

    return call
