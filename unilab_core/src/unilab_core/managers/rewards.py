"""The reward: dt × Σ weight × term."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from unilab_core.errors import UserError, unknown
from unilab_core.managers.terms import Term, bind_per_world

if TYPE_CHECKING:
    from unilab_core.managers.runtime import ManagerRuntime


@dataclass(frozen=True)
class RewardTerm(Term):
    """`func` returns (num_envs,). The weight is per second."""

    weight: float = field(kw_only=True)


class RewardManager:
    def __init__(self, runtime: ManagerRuntime, cfg: Mapping[str, RewardTerm]) -> None:
        self._runtime = runtime
        self._terms = [bind_per_world(runtime, f"rewards.{name}", cfg[name]) for name in cfg]
        self.names = tuple(cfg)
        self.weights = torch.tensor([term.weight for term in cfg.values()], dtype=torch.float32)
        self.weights = self.weights.to(runtime.device)
        self.values = torch.zeros(len(cfg), runtime.num_envs, device=runtime.device)
        """The last step's terms, unweighted and before dt, (terms, num_envs)."""

    def set_weight(self, name: str, weight: float) -> None:
        if name not in self.names:
            raise UserError(unknown("reward term", name, self.names))
        self.weights = self.weights.clone()  # earlier steps' `info` keeps the old ones
        self.weights[self.names.index(name)] = weight

    def compute(self) -> tuple[Tensor, dict[str, Tensor]]:
        """The reward, and `values` by name."""
        if self._terms:
            self.values = torch.stack([term().float() for term in self._terms])
        reward = self._runtime.step_dt * (self.weights @ self.values)
        return reward, dict(zip(self.names, self.values, strict=True))
