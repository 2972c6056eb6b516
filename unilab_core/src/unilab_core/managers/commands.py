"""Goals that change over time, such as a target velocity or a frame of a recording."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from unilab_core.errors import UserError, unknown
from unilab_core.isolation import drawing_apart
from unilab_core.managers.terms import Stateful, Term, bind

if TYPE_CHECKING:
    from unilab_core.managers.runtime import ManagerRuntime


class Command(Stateful):
    """`reset` runs after the reset events, so it sees the new pose and may write to the scene."""

    def advance(self) -> None:
        """Move on by one control step: after rewards, and before observations."""


class CommandManager:
    """`commands["name"]` is the command object."""

    def __init__(self, runtime: ManagerRuntime, cfg: Mapping[str, Term]) -> None:
        self._rng = runtime.rng
        self._terms = {name: bind(runtime, f"commands.{name}", term) for name, term in cfg.items()}
        for name, term in self._terms.items():
            if not isinstance(term, Command):
                raise UserError(f"commands.{name}: must be a subclass of Command.")

    def __getitem__(self, name: str) -> Any:
        if name not in self._terms:
            raise UserError(unknown("command", name, self._terms))
        return self._terms[name]

    def advance(self) -> None:
        for name, term in self._terms.items():
            with drawing_apart(self._rng, f"commands.{name}"):
                term.advance()
