"""Turns the policy's action into controls."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from unilab_core import plugins
from unilab_core.contracts.context import Actions
from unilab_core.contracts.terms import Action, FeedbackAction
from unilab_core.errors import UserError, located
from unilab_core.managers.checks import blaming, is_stock, plain_parameters
from unilab_core.managers.context import TermContext
from unilab_core.managers.delays import DelayLine, Lags, delay_range, describe_delay
from unilab_core.managers.terms import Term, bind
from unilab_core.masks import select


@dataclass(frozen=True)
class ActionTerm:
    """One part of the action vector, built as `action(runtime, **params)`."""

    action: Callable[..., Action] | str
    """An `Action` class, or the name of a plugin's state-feedback action."""
    params: Mapping[str, Any] = field(default_factory=dict)
    """Plain values and names, as for a `Term`."""
    delay: int | tuple[int, int] = 0
    """Control steps before an action takes effect. Until then, `Action.holding` applies.

    A range, with both ends included, is drawn for each world at each reset. Terms that have the
    same range share the draw.
    """


class ActionManager(Actions):
    def __init__(self, runtime: TermContext) -> None:
        self._runtime = runtime
        self.terms = {}
        self._lags = Lags(runtime)
        self._delay_lines: dict[str, DelayLine] = {}
        self._described: dict[str, dict[str, Any]] = {}

    def build(self, cfg: Mapping[str, ActionTerm]) -> None:
        runtime = self._runtime
        for name, term in cfg.items():
            path, factory = f"actions.{name}", term.action
            with located(path):
                if isinstance(factory, str):
                    factory = plugins.resolve("unilab_feedback_actions", factory)
            built = bind(runtime, path, Term(factory, term.params))
            with blaming(path):
                action = built if isinstance(built, Action) else built()
                if not isinstance(getattr(action, "size", None), Integral) or action.size < 0:
                    raise UserError("must be an Action whose `size` is a whole number.")
                shortest, longest = delay_range(term.delay)
            # A stock action describes what its parameters come to.
            params = {} if is_stock(factory) else plain_parameters(factory, term.params)
            self._described[name] = {"params": params} if params else {}
            if longest:
                lags = self._lags.within(shortest, longest)
                self._delay_lines[name] = DelayLine(lags, longest, action.size)
                self._described[name]["delay"] = describe_delay(term.delay)
            self.terms[name] = runtime.stateful[path] = action
        self._sizes = [term.size for term in self.terms.values()]
        self._feedback = [term for term in self.terms.values() if isinstance(term, FeedbackAction)]
        self.size = sum(self._sizes)
        self.current = torch.zeros(runtime.num_envs, self.size, device=runtime.device)
        self.previous = self.current.clone()

    def act(self, action: Tensor, substeps: int) -> None:
        """Apply `action` and advance physics by one control step."""
        self.previous, self.current = self.current, action
        for (name, term), part in zip(
            self.terms.items(), action.split(self._sizes, 1), strict=True
        ):
            line = self._delay_lines.get(name)
            term.apply(part if line is None else line.pass_on(part))
        self._runtime.scene.step(
            substeps,
            self._before_substep if self._feedback else None,
            reads_only_coordinates=all(term.reads_only_coordinates for term in self._feedback),
        )

    def reset(self, mask: Tensor) -> None:
        self.current = select(mask, 0, self.current)
        self.previous = select(mask, 0, self.previous)
        self._lags.redraw(mask)
        for name, line in self._delay_lines.items():
            line.reset(mask, self.terms[name].holding())

    def describe(self) -> list[dict[str, Any]]:
        return [
            {"name": name, "size": term.size, **term.describe(), **self._described[name]}
            for name, term in self.terms.items()
        ]

    def _before_substep(self) -> None:
        for term in self._feedback:
            term.before_substep()
