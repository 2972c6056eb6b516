"""What every manager's terms have in common."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from torch import Tensor

from unilab_core.contracts.terms import Stateful
from unilab_core.errors import UserError
from unilab_core.managers.checks import blaming, check_parameters
from unilab_core.managers.context import TermContext
from unilab_core.managers.handles import with_handles


@dataclass(frozen=True)
class Term:
    """A function, called as `func(runtime, **params)`, or a `Stateful` class built that way."""

    func: Callable[..., Any]
    """The function or class. Its first parameter takes the `TermContext`."""
    params: Mapping[str, Any] = field(default_factory=dict)
    """Plain values. A name becomes a handle where the parameter's annotation asks for one."""


def bind(runtime: TermContext, path: str, term: Term) -> Any:
    """The term as a callable that needs neither the runtime nor its parameters."""
    with blaming(path):
        check_parameters(term.func, term.params)
        arguments = with_handles(runtime, term.func, term.params)
        if not isinstance(term.func, type):
            return partial(term.func, runtime, **arguments)
        instance = term.func(runtime, **arguments)
    if isinstance(instance, Stateful):
        runtime.stateful[path] = instance
    elif callable(getattr(instance, "reset", None)):
        runtime.stateful[path] = _AsStateful(instance)
    return instance


class _AsStateful(Stateful):
    """A class that has a `reset` means it to be called, whatever it derives from."""

    def __init__(self, term: Any) -> None:
        self._term = term

    def reset(self, mask: Tensor) -> None:
        self._term.reset(mask)

    def state_dict(self) -> dict[str, Any]:
        return self._term.state_dict() if hasattr(self._term, "load_state_dict") else {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._term.load_state_dict(state)


def bind_reader(
    runtime: TermContext, path: str, reader: Term | Callable[..., Any]
) -> Callable[[], Any]:
    """Bind an overlay, a log or a publisher, which needs a `Term` only if it has parameters."""
    return bind(runtime, path, reader if isinstance(reader, Term) else Term(reader))


def bind_per_world(runtime: TermContext, path: str, term: Term) -> Callable[[], Tensor]:
    """Bind a term that gives one value per world, and try it so that a mistake shows now."""
    compute = bind(runtime, path, term)
    with blaming(path):
        value = compute()
        if not isinstance(value, Tensor):
            raise UserError(f"must return a tensor, not {type(value).__name__}.")
        if value.shape != (runtime.num_envs,):
            raise UserError(f"must return shape ({runtime.num_envs},), not {tuple(value.shape)}.")
    return compute
