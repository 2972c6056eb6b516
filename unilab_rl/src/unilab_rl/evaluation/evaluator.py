"""Scores a policy under a task's evaluation protocol."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from unilab_core import ArrayEnvState
from unilab_core.errors import notify_once
from unilab_core.hookspecs import Policy, RecurrentPolicy
from unilab_rl.collection.environments import build_env
from unilab_rl.config import TrainSetup
from unilab_rl.machine.hardware import use_threads

Scores = dict[str, float]


class Watcher:
    """Sees rounds of one episode in each world."""

    def begin(self, state: ArrayEnvState, cases: Tensor) -> None:
        """After the reset that starts a round. `cases` has each world's index, or 0."""

    def record(self, action: Tensor, state: ArrayEnvState, running: Tensor) -> None:
        """After a step, and before any reset. `running` marks the worlds that the round counts."""

    def end(self) -> None:
        """After a round's last step."""

    def save(self) -> None:
        """For its owner to call, after the last round."""


@dataclass(frozen=True)
class Evaluation:
    scores: Scores
    """Means over all the episodes."""
    by_case: dict[str, Scores]


class Evaluator:
    """Each evaluation starts from the same seeded states, which are not training's.

    One that is `selecting` among policies has envs and states of its own, so that what it favours
    by chance is not favoured again in the scores that are reported.
    """

    def __init__(self, setup: TrainSetup[Any], selecting: bool = False) -> None:
        self._cfg, self._task = setup.eval, setup.task
        self._seed = setup.seed + 2**31 + 2**29 * selecting
        self._non_finite: dict[str, Tensor] = {}
        use_threads(setup.train.threads)
        # Start-up randomisation is drawn as the environment is built, so that needs a seed too.
        seed = (setup.seed + 3 * 2**30 + 2**29 * selecting) % 2**32
        self.env = build_env(setup.model_copy(update={"seed": seed}), mode="eval", auto_reset=False)

    def zero_policy(self, obs: object) -> Tensor:
        return torch.zeros(self.env.num_envs, self.env.action_size, device=self.env.device)

    def __call__(
        self,
        policy: Policy,
        abandon: Callable[[], bool] = lambda: False,
        environment_steps: int = 0,
    ) -> Scores | None:
        """The `scores` of `evaluate`."""
        result = self.evaluate(policy, abandon, (), environment_steps)
        return result.scores if result else None

    def evaluate(
        self,
        policy: Policy,
        abandon: Callable[[], bool] = lambda: False,
        watchers: Sequence[Watcher] = (),
        environment_steps: int = 0,
    ) -> Evaluation | None:
        """None if `abandon` came true first.

        `environment_steps` is how long the policy has trained, which the task's curricula follow.
        """
        self.env.update_curriculum(environment_steps)
        rounds, seed, cases = [], self._seed, self._cases()
        for index, of_round in enumerate(cases):
            rounds.append(self._one_episode_each(policy, seed + index, of_round, abandon, watchers))
            if abandon():
                return None
        scores = {name: torch.cat([part[name] for part in rounds]) for name in rounds[0]}
        if scores["diverged_rate"].any():
            sources = [source for source, mask in self._non_finite.items() if mask.any()]
            notify_once(f"Episodes of the evaluation went non-finite in {', '.join(sources)}.")
            scores = self._without_gain_from_divergence(scores, seed, cases[0], abandon)
            if abandon():
                return None
        by_case = {
            name: self._means({key: scores[key][cases.flatten() == index] for key in scores})
            for index, name in enumerate(self.env.cases)
        }
        return Evaluation(_over_cases(by_case) if by_case else self._means(scores), by_case)

    def close(self) -> None:
        self.env.close()

    def _cases(self) -> Tensor:
        """Each world's case in each round, (rounds, num_envs)."""
        count, worlds = max(len(self.env.cases), 1), self.env.num_envs
        rounds = math.ceil(self._cfg.episodes * count / worlds)
        return torch.arange(rounds * worlds, device=self.env.device).view(rounds, worlds) % count

    def _means(self, scores: dict[str, Tensor]) -> Scores:
        means = {name: values.double().mean().item() for name, values in scores.items()}
        return {**means, **self._task.verdicts(means), "episodes": len(scores["mean_return"])}

    def _without_gain_from_divergence(
        self, scores: dict[str, Tensor], seed: int, cases: Tensor, abandon: Callable[[], bool]
    ) -> dict[str, Tensor]:
        """An episode that diverges ends early, before it has run up its costs and its errors.

        So its return is at most the worst sound episode's, and a metric for which the task has
        no failing score is the mean of theirs. If none is sound, the zero action's stand in.
        """
        diverged, others = scores["diverged_rate"].bool(), scores
        if diverged.all():
            others = self._one_episode_each(self.zero_policy, seed, cases, abandon, ())
        sound = others["diverged_rate"] == 0
        if not sound.any():
            return scores
        stand_ins = {
            name: others[name][sound].float().mean()
            for name in self.env.state.info["metrics"]
            if self.env.score_if_diverged(name) is None
        }
        stand_ins["mean_return"] = scores["mean_return"].minimum(others["mean_return"][sound].min())
        return scores | {k: torch.where(diverged, v, scores[k]) for k, v in stand_ins.items()}

    def _one_episode_each(
        self,
        policy: Policy,
        seed: int,
        cases: Tensor,
        abandon: Callable[[], bool],
        watchers: Sequence[Watcher],
    ) -> dict[str, Tensor]:
        if self.env.cases:
            self.env.assign_cases(cases)
        state = self.env.reset(seed=seed)
        for watcher in watchers:
            watcher.begin(state, cases)
        # Only each world's first episode is scored, so there is nothing more to forget.
        if isinstance(policy, RecurrentPolicy):
            policy.forget()
        running = torch.ones_like(state.terminated)
        total = length = torch.zeros_like(state.reward)
        scores: dict[str, Tensor] = {}
        for _ in range(self._cfg.max_steps):
            state = self.env.step(action := policy(state.obs))
            for watcher in watchers:
                watcher.record(action, state, running)
            for source, mask in state.info.get("non_finite", {}).items():
                self._non_finite[source] = self._non_finite.get(source, False) | (mask & running)
            total, length = total + state.reward, length + 1
            latest = {
                "mean_return": total,
                **state.info["metrics"],
                "mean_length": length,
                "diverged_rate": state.info["diverged"].float(),
            }
            scores = {k: torch.where(running, v, scores.get(k, v)) for k, v in latest.items()}
            running = running & ~state.done
            if not running.any() or abandon():
                break
            if state.done.any():
                state = self.env.reset(state.done)
        for watcher in watchers:
            watcher.end()
        return scores


def _over_cases(by_case: dict[str, Scores]) -> Scores:
    """Each case counts the same. A verdict must hold for all; `NAME_share` says for how many."""
    scores: Scores = {}
    for name, first in next(iter(by_case.values())).items():
        values = [each[name] for each in by_case.values()]
        if isinstance(first, bool):
            scores |= {name: all(values), f"{name}_share": fmean(values)}
        else:
            scores[name] = sum(values) if name == "episodes" else fmean(values)
    return scores
