"""Goals that change over time, such as a target velocity or a frame of a recording."""

from collections.abc import Mapping

from unilab_core.contracts.context import Commands
from unilab_core.contracts.terms import Command
from unilab_core.errors import UserError
from unilab_core.isolation import drawing_apart
from unilab_core.managers.context import TermContext
from unilab_core.managers.terms import Term, bind


class CommandManager(Commands):
    def __init__(self, runtime: TermContext) -> None:
        self._runtime = runtime
        self.terms = {}

    def build(self, cfg: Mapping[str, Term]) -> None:
        for name, term in cfg.items():
            self.terms[name] = bind(self._runtime, f"commands.{name}", term)
            if not isinstance(self.terms[name], Command):
                raise UserError(f"commands.{name}: must be a subclass of Command.")

    def advance(self) -> None:
        for name, term in self.terms.items():
            with drawing_apart(self._runtime.rng, f"commands.{name}"):
                term.advance()
