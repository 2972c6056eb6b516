"""Why episodes end."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from unilab_core.contracts.context import Terminations
from unilab_core.managers.context import TermContext
from unilab_core.managers.terms import Term, bind_per_world


@dataclass(frozen=True)
class TerminationTerm(Term):
    """`func` returns (num_envs,) bool."""

    time_out: bool = False
    """The episode is cut short rather than lost, so its value is bootstrapped."""


class TerminationManager(Terminations):
    def __init__(self, runtime: TermContext, cfg: Mapping[str, TerminationTerm]) -> None:
        self._scene = runtime.scene
        self._terms = {
            name: bind_per_world(runtime, f"terminations.{name}", term)
            for name, term in cfg.items()
        }
        self._time_outs = {name for name, term in cfg.items() if term.time_out}
        self.terminated = torch.zeros(runtime.num_envs, dtype=torch.bool, device=runtime.device)
        self.truncated = self.terminated.clone()

    def compute(self) -> dict[str, Tensor]:
        """Update `terminated` and `truncated`, and return each term's value."""
        causes = {name: term().bool() for name, term in self._terms.items()}
        self.terminated = self._scene.state.diverged.clone()
        self.truncated = torch.zeros_like(self.terminated)
        for name, happened in causes.items():
            ended = self.truncated if name in self._time_outs else self.terminated
            ended.logical_or_(happened)
        return causes
