"""What every manager's terms have in common."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from torch import Tensor

from unilab_core.errors import UserError
from unilab_core.managers.checks import blaming, check_parameters

if TYPE_CHECKING:
    from unilab_core.managers.runtime import ManagerRuntime


@dataclass(frozen=True)
class Term:
    """A function, called as `func(runtime, **params)`, or a `Stateful` class built that way."""

    func: Callable[..., Any]
    params: Mapping[str, Any] = field(default_factory=dict)


class Stateful:
    """A term with state. Its manager calls the instance where it would call a function.

    An observation is called once a step, and again after a reset, for the new episodes' first
    values. What that call does to its attributes is undone in the other worlds, so keep state
    there, with worlds first.
    """

    def reset(self, mask: Tensor) -> None:
        """Start a new episode in the masked worlds, (num_envs,) bool, and only in those."""

    def state_dict(self) -> dict[str, Any]:
        """What must survive a checkpoint, as tensors and numbers. Episodes do not survive."""
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore what `state_dict` gave."""


def bind(runtime: ManagerRuntime, path: str, term: Term) -> Any:
    """The term as a callable that needs neither the runtime nor its parameters."""
    with blaming(path):
        check_parameters(term.func, term.params)
        if not isinstance(term.func, type):
            return partial(term.func, runtime, **term.params)
        instance = term.func(runtime, **term.params)
    if isinstance(instance, Stateful):
        runtime.stateful[path] = instance
    return instance


def bind_per_world(runtime: ManagerRuntime, path: str, term: Term) -> Callable[[], Tensor]:
    """Bind a term that gives one value per world, and try it so that a mistake shows now."""
    compute = bind(runtime, path, term)
    with blaming(path):
        value = compute()
        if not isinstance(value, Tensor):
            raise UserError(f"must return a tensor, not {type(value).__name__}.")
        if value.shape != (runtime.num_envs,):
            raise UserError(f"must return shape ({runtime.num_envs},), not {tuple(value.shape)}.")
    return compute
