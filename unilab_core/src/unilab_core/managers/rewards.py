"""The reward: dt × Σ weight × term."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from unilab_core.contracts.context import Rewards
from unilab_core.errors import UserError, located, notify_once, unknown
from unilab_core.isolation import drawing_apart
from unilab_core.managers.checks import require_finite
from unilab_core.managers.context import TermContext
from unilab_core.managers.terms import Term, bind_per_world


@dataclass(frozen=True)
class RewardTerm(Term):
    """`func` returns (num_envs,). The weight is per second."""

    weight: float = field(kw_only=True)
    """Reward per second for a value of 1. A cost takes a negative weight."""


class RewardManager(Rewards):
    def __init__(
        self, runtime: TermContext, cfg: Mapping[str, RewardTerm], changes: Mapping[str, Any]
    ) -> None:
        for name, term in cfg.items():
            with located(f"rewards.{name}"):
                require_finite("weight", term.weight)
        self._runtime = runtime
        self._terms = [bind_per_world(runtime, f"rewards.{name}", cfg[name]) for name in cfg]
        self.names = tuple(cfg)
        self._held = {name: cfg[name].weight for name in changes if "weight" in changes[name]}
        self.weights = torch.tensor([term.weight for term in cfg.values()], dtype=torch.float32)
        self.weights = self.weights.to(runtime.device)
        self.values = torch.zeros(len(cfg), runtime.num_envs, device=runtime.device)
        self._on_failure = self._try_failing(cfg)

    def set_weight(self, name: str, weight: float) -> None:
        if name not in self.names:
            raise UserError(unknown("reward term", name, self.names))
        if name in self._held:
            if weight != self._held[name]:
                notify_once(
                    f"env.rewards.{name}.weight={self._held[name]:g} holds throughout, in place "
                    "of the weights that the task's curriculum or stages give this term."
                )
            return
        self.weights = self.weights.clone()  # earlier steps' `info` keeps the old ones
        self.weights[self.names.index(name)] = weight

    def compute(self) -> tuple[Tensor, dict[str, Tensor]]:
        """The reward, and `values` by name."""
        if self._terms:
            self.values = torch.stack([term().float() for term in self._terms])
        reward = self._runtime.step_dt * (self.weights @ self.values)
        return reward, dict(zip(self.names, self.values, strict=True))

    def as_failure(self) -> Tensor:
        """`values` as they count in a world that diverged: the costs of failing, and no gain."""
        signs = self.weights.sign().unsqueeze(1)
        candidates = torch.stack([self.values, self._on_failure]).nan_to_num(0, 0, 0)
        worst_gain = (signs * candidates).amin(0)
        return signs * worst_gain.clamp_max(0)

    def _try_failing(self, cfg: Mapping[str, RewardTerm]) -> Tensor:
        """Each term's value on failure, or 0 if failing makes no difference to it.

        Divergence may show only after the terms have run, too late for them to see it.
        """
        ends, on_failure = self._runtime.terminations, torch.zeros_like(self.values)

        def value(compute: Callable[[], Tensor], failed: bool) -> Tensor:
            ends.terminated = torch.full_like(ends.terminated, failed)
            with drawing_apart(self._runtime.rng, "trial"):
                return compute().to(torch.float32, copy=True)

        for index, (term, compute) in enumerate(zip(cfg.values(), self._terms, strict=True)):
            if not isinstance(term.func, type):  # a call would advance a term with state
                failed, going_on = value(compute, failed=True), value(compute, failed=False)
                on_failure[index] = torch.where(failed != going_on, failed, 0)
        return on_failure
