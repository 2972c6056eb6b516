"""Why episodes end."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from unilab_core.managers.terms import Term, bind_per_world

if TYPE_CHECKING:
    from unilab_core.managers.runtime import ManagerRuntime


@dataclass(frozen=True)
class TerminationTerm(Term):
    """`func` returns (num_envs,) bool."""

    time_out: bool = False
    """The episode is cut short rather than lost, so its value is bootstrapped."""


class TerminationManager:
    def __init__(self, runtime: ManagerRuntime, cfg: Mapping[str, TerminationTerm]) -> None:
        self._scene = runtime.scene
        self._terms = {
            name: bind_per_world(runtime, f"terminations.{name}", term)
            for name, term in cfg.items()
        }
        self._time_outs = {name for name, term in cfg.items() if term.time_out}
        self.terminated = torch.zeros(runtime.num_envs, dtype=torch.bool, device=runtime.device)
        """Worlds that failed in this step, diverged ones included. Reward terms may read it."""
        self.truncated = self.terminated.clone()

    def compute(self) -> dict[str, Tensor]:
        """Update `terminated` and `truncated`, and return each term's value."""
        causes = {name: term().bool() for name, term in self._terms.items()}
        self.terminated = self._scene.state.diverged.clone()
        self.truncated = torch.zeros_like(self.terminated)
        for name, happened in causes.items():
            (self.truncated if name in self._time_outs else self.terminated).logical_or_(happened)
        return causes
