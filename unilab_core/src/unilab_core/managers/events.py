"""Changes to the world: at start-up, at each reset, or every so often."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from unilab_core.errors import UserError
from unilab_core.isolation import drawing_apart
from unilab_core.managers.checks import blaming, require_range
from unilab_core.managers.context import TermContext
from unilab_core.managers.terms import Term, bind
from unilab_core.masks import assign, maybe_any


@dataclass(frozen=True)
class EventTerm(Term):
    """Called as `func(runtime, mask, **params)`; it must change only the masked worlds."""

    when: Literal["startup", "reset"] | tuple[float, float] = "reset"
    """A pair is the range of seconds between occurrences, drawn for each world."""


class EventManager:
    def __init__(self, runtime: TermContext, cfg: Mapping[str, EventTerm]) -> None:
        self._runtime = runtime
        self._on_reset, self._periodic = [], []
        everywhere = torch.ones(runtime.num_envs, dtype=torch.bool, device=runtime.device)
        for name, term in cfg.items():
            event = bind(runtime, f"events.{name}", term)
            with blaming(f"events.{name}"):
                # An empty mask changes nothing, and shows a misspelt name now.
                undrawn = runtime.rng.get_state()
                event(~everywhere)
                runtime.rng.set_state(undrawn)
                if not isinstance(term.when, str):
                    require_range("`when`, if not 'startup' or 'reset',", term.when)
                    self._periodic.append((event, term.when, self._draw_wait(term.when)))
                elif term.when == "reset":
                    self._on_reset.append(event)
                elif term.when == "startup":
                    event(everywhere)
                else:
                    raise UserError("`when` is 'startup', 'reset' or a range of seconds.")

    def reset(self, mask: Tensor) -> None:
        for event in self._on_reset:
            event(mask)
        for _, interval, steps_left in self._periodic:
            assign(steps_left, mask, self._draw_wait(interval))

    def advance(self) -> None:
        for index, (event, interval, steps_left) in enumerate(self._periodic):
            due = steps_left.sub_(1) <= 0
            if maybe_any(due):
                with drawing_apart(self._runtime.rng, f"events.{index}"):
                    event(due)
                    assign(steps_left, due, self._draw_wait(interval))

    def _draw_wait(self, interval: tuple[float, float]) -> Tensor:
        return (self._runtime.uniform(*interval) / self._runtime.step_dt).round().long()
