"""The action manager, which turns the policy's action into controls and steps physics."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from unilab_core import plugins
from unilab_core.errors import UserError, located
from unilab_core.managers.binding import bind, is_stock, plain_parameters, term_errors
from unilab_core.managers.cfg import ActionTerm, Term
from unilab_core.managers.context import Action, Actions, FeedbackAction, TermContext
from unilab_core.managers.delays import DelayLine, DelaySampler, delay_range, describe_delay
from unilab_core.masks import select


class ActionManager(Actions):
    """Splits the action among the action terms, after their delays."""

    def __init__(self, runtime: TermContext) -> None:
        self._runtime = runtime
        self.terms = {}
        self._delays = DelaySampler(runtime)
        self._delay_lines: dict[str, DelayLine] = {}
        self._descriptions: dict[str, dict[str, Any]] = {}

    def build(self, cfg: Mapping[str, ActionTerm]) -> None:
        """Build the terms. The manager exists first, so that a term can take an earlier action."""
        runtime = self._runtime
        for name, term in cfg.items():
            path, factory = f"actions.{name}", term.action
            with located(path):
                if isinstance(factory, str):
                    factory = plugins.resolve("unilab_feedback_actions", factory)
            built = bind(runtime, path, Term(factory, term.params))
            with term_errors(path):
                action = built if isinstance(built, Action) else built()
                if not isinstance(getattr(action, "size", None), Integral) or action.size < 0:
                    raise UserError("must be an Action whose `size` is a whole number.")
                min_delay, max_delay = delay_range(term.delay)
            # A stock action's own `describe` already covers its parameters.
            params = {} if is_stock(factory) else plain_parameters(factory, term.params)
            self._descriptions[name] = {"params": params} if params else {}
            if max_delay:
                delays = self._delays.delays_for(min_delay, max_delay)
                self._delay_lines[name] = DelayLine(delays, max_delay, action.size)
                self._descriptions[name]["delay"] = describe_delay(term.delay)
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
            term.apply(part if line is None else line.push(part))
        self._runtime.scene.step(
            substeps,
            self._before_substep if self._feedback else None,
            reads_only_coordinates=all(term.reads_only_coordinates for term in self._feedback),
        )

    def reset(self, mask: Tensor) -> None:
        self.current = select(mask, 0, self.current)
        self.previous = select(mask, 0, self.previous)
        self._delays.resample(mask)
        for name, line in self._delay_lines.items():
            line.reset(mask, self.terms[name].holding())

    def describe(self) -> list[dict[str, Any]]:
        return [
            {"name": name, "size": term.size, **term.describe(), **self._descriptions[name]}
            for name, term in self.terms.items()
        ]

    def _before_substep(self) -> None:
        for term in self._feedback:
            term.before_substep()
