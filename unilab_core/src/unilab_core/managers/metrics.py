"""Figures that judge an episode and take no part in learning."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from unilab_core.errors import UserError, located, unknown
from unilab_core.managers.checks import is_number
from unilab_core.managers.context import TermContext
from unilab_core.managers.terms import Term, bind_per_world
from unilab_core.masks import select

_REDUCTIONS: dict[str, Callable[[Tensor, Tensor, Tensor], Tensor]] = {
    "mean": lambda so_far, sample, count: so_far + (sample - so_far) / count,
    "min": lambda so_far, sample, count: torch.minimum(so_far, sample),
    "max": lambda so_far, sample, count: torch.maximum(so_far, sample),
    "last": lambda so_far, sample, count: sample,
}


@dataclass(frozen=True)
class MetricTerm(Term):
    """`func` returns (num_envs,) at each step, and `reduce` sums up an episode."""

    reduce: Literal["mean", "min", "max", "last"] = "mean"
    """How an episode's values become its score."""
    if_diverged: float | None = None
    """The score of an episode that goes non-finite. For None, see `score_if_diverged`."""
    after_failure: float | None = None
    """What a mean counts for each step that a failure cuts off, so that failing cannot help it."""


class MetricManager:
    def __init__(
        self, runtime: TermContext, cfg: Mapping[str, MetricTerm], episode_seconds: float | None
    ) -> None:
        for name, term in cfg.items():
            with located(f"metrics.{name}"):
                if str(term.reduce) not in _REDUCTIONS:
                    raise UserError(unknown("reduce", str(term.reduce), _REDUCTIONS))
                for key in ("if_diverged", "after_failure"):
                    if (value := getattr(term, key)) is not None and not is_number(value):
                        raise UserError(f"{key} must be a number, not {value!r}.")
        self._cfg, self._runtime = cfg, runtime
        self._steps = max(1, round((episode_seconds or 0) / runtime.step_dt))
        self._terms = {name: bind_per_world(runtime, f"metrics.{name}", cfg[name]) for name in cfg}
        self._count = torch.zeros(runtime.num_envs, device=runtime.device)
        self._scores = dict.fromkeys(cfg, self._count)

    def compute(self, diverged: Tensor) -> dict[str, Tensor]:
        """Each world's scores for its episode so far."""
        first = self._count == 0
        self._count = self._count + 1
        for name, term in self._cfg.items():
            sample, so_far = self._terms[name]().float(), self._scores[name]
            score = torch.where(
                first, sample, _REDUCTIONS[term.reduce](so_far, sample, self._count)
            )
            if term.after_failure is not None and term.reduce == "mean":
                score = self._with_the_rest(score, term.after_failure)
            fallback = so_far if term.if_diverged is None else term.if_diverged
            self._scores[name] = select(diverged | ~score.isfinite(), fallback, score)
        return dict(self._scores)

    def _with_the_rest(self, mean: Tensor, value: float) -> Tensor:
        lived = (self._count / self._steps).clamp_max(1)
        return select(self._runtime.terminations.terminated, value + lived * (mean - value), mean)

    def reset(self, mask: Tensor) -> None:
        self._count = select(mask, 0, self._count)
        self._scores = {name: select(mask, 0, score) for name, score in self._scores.items()}
