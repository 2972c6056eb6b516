"""The managers that judge a step: terminations, rewards and episode metrics."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from unilab_core.errors import UserError, located, notify_once, unknown
from unilab_core.managers.binding import bind_per_env, is_number, require_finite
from unilab_core.managers.cfg import MetricTerm, RewardTerm, TerminationTerm
from unilab_core.managers.context import Rewards, TermContext, Terminations
from unilab_core.managers.isolation import rng_substream
from unilab_core.masks import select

_REDUCTIONS: dict[str, Callable[[Tensor, Tensor, Tensor], Tensor]] = {
    "mean": lambda previous, sample, count: previous + (sample - previous) / count,
    "min": lambda previous, sample, count: torch.minimum(previous, sample),
    "max": lambda previous, sample, count: torch.maximum(previous, sample),
    "last": lambda previous, sample, count: sample,
}


class TerminationManager(Terminations):
    """Combines the termination terms. An env whose physics diverged is terminated too."""

    def __init__(self, runtime: TermContext, cfg: Mapping[str, TerminationTerm]) -> None:
        self._scene = runtime.scene
        self._terms = {
            name: bind_per_env(runtime, f"terminations.{name}", term) for name, term in cfg.items()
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


class RewardManager(Rewards):
    """Computes the reward, dt × Σ weight × term."""

    def __init__(
        self, runtime: TermContext, cfg: Mapping[str, RewardTerm], changes: Mapping[str, Any]
    ) -> None:
        for name, term in cfg.items():
            with located(f"rewards.{name}"):
                require_finite("weight", term.weight)
        self._runtime = runtime
        self._terms = [bind_per_env(runtime, f"rewards.{name}", cfg[name]) for name in cfg]
        self.names = tuple(cfg)
        self._overridden = {name: cfg[name].weight for name in changes if "weight" in changes[name]}
        self.weights = torch.tensor([term.weight for term in cfg.values()], dtype=torch.float32)
        self.weights = self.weights.to(runtime.device)
        self.values = torch.zeros(len(cfg), runtime.num_envs, device=runtime.device)
        self._on_failure = self._probe_failure_values(cfg)

    def set_weight(self, name: str, weight: float) -> None:
        if name not in self.names:
            raise UserError(unknown("reward term", name, self.names))
        if name in self._overridden:
            if weight != self._overridden[name]:
                notify_once(
                    f"env.rewards.{name}.weight={self._overridden[name]:g} holds throughout, in "
                    "place of the weights that the task's curriculum or stages give this term."
                )
            return
        self.weights = self.weights.clone()  # earlier steps' `info` keeps the old ones
        self.weights[self.names.index(name)] = weight

    def compute(self) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the reward, and each term's value by name."""
        if self._terms:
            self.values = torch.stack([term().float() for term in self._terms])
        reward = self._runtime.step_dt * (self.weights @ self.values)
        return reward, dict(zip(self.names, self.values, strict=True))

    def failure_values(self) -> Tensor:
        """Return `values` as they count in a diverged env: the costs of failing, and no gains."""
        signs = self.weights.sign().unsqueeze(1)
        candidates = torch.stack([self.values, self._on_failure]).nan_to_num(0, 0, 0)
        worst_gain = (signs * candidates).amin(0)
        return signs * worst_gain.clamp_max(0)

    def _probe_failure_values(self, cfg: Mapping[str, RewardTerm]) -> Tensor:
        """Return each term's value on failure, or 0 if failing makes no difference to it.

        Divergence may show only after the terms have run, too late for them to see it.
        """
        terminations, on_failure = self._runtime.terminations, torch.zeros_like(self.values)

        def value(compute: Callable[[], Tensor], failed: bool) -> Tensor:
            terminations.terminated = torch.full_like(terminations.terminated, failed)
            with rng_substream(self._runtime.rng, "trial"):
                return compute().to(torch.float32, copy=True)

        for index, (term, compute) in enumerate(zip(cfg.values(), self._terms, strict=True)):
            if not isinstance(term.func, type):  # a call would advance a term with state
                failed, continuing = value(compute, failed=True), value(compute, failed=False)
                on_failure[index] = torch.where(failed != continuing, failed, 0)
        return on_failure


class MetricManager:
    """Accumulates each metric over the episode."""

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
        self._episode_steps = max(1, round((episode_seconds or 0) / runtime.step_dt))
        self._terms = {name: bind_per_env(runtime, f"metrics.{name}", cfg[name]) for name in cfg}
        self._count = torch.zeros(runtime.num_envs, device=runtime.device)
        self._scores = dict.fromkeys(cfg, self._count)

    def compute(self, diverged: Tensor) -> dict[str, Tensor]:
        """Return each env's scores for its episode so far."""
        first = self._count == 0
        self._count = self._count + 1
        for name, term in self._cfg.items():
            sample, previous = self._terms[name]().float(), self._scores[name]
            score = torch.where(
                first, sample, _REDUCTIONS[term.reduce](previous, sample, self._count)
            )
            if term.after_failure is not None and term.reduce == "mean":
                score = self._pad_after_failure(score, term.after_failure)
            fallback = previous if term.if_diverged is None else term.if_diverged
            self._scores[name] = select(diverged | ~score.isfinite(), fallback, score)
        return dict(self._scores)

    def _pad_after_failure(self, mean: Tensor, value: float) -> Tensor:
        fraction = (self._count / self._episode_steps).clamp_max(1)
        return select(
            self._runtime.terminations.terminated, value + fraction * (mean - value), mean
        )

    def reset(self, mask: Tensor) -> None:
        self._count = select(mask, 0, self._count)
        self._scores = {name: select(mask, 0, score) for name, score in self._scores.items()}
