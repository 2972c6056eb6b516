"""Scoring a policy under a task's evaluation protocol."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from unilab_core import ArrayEnvState, ArrayRLEnv
from unilab_core.envs import FirstBlowUp, reward_shares
from unilab_core.errors import notify_once
from unilab_core.hookspecs import Policy, RecurrentPolicy
from unilab_rl.config import TrainSetup
from unilab_rl.devices import set_threads
from unilab_rl.environments import build_env

Scores = dict[str, float]


class EvaluationInterruptedError(Exception):
    """An evaluation was cut short by a request to stop."""


class EpisodeRecorder:
    """The base class of what records an evaluation, in rounds of one episode for each env."""

    def begin(self, state: ArrayEnvState, cases: Tensor) -> None:
        """Start a round, after its reset. `cases` is each env's case index, or 0, (num_envs,)."""

    def record(self, action: Tensor, state: ArrayEnvState, running: Tensor) -> None:
        """Record a step, before any reset. `running` masks the envs still in their episode."""

    def end(self) -> None:
        """Finish a round, after its last step."""

    def save(self) -> None:
        """Write the output. The recorder's owner calls this after the last round."""


class RewardShares(EpisodeRecorder):
    """Adds up what each reward term pays, with its weight and its sign."""

    def __init__(self, env: ArrayRLEnv) -> None:
        self._env, self._episodes = env, 0
        self._totals: dict[str, Tensor] = {}

    def of_step(self, state: ArrayEnvState) -> dict[str, Tensor]:
        """Return each term's part of one step's reward, (num_envs,)."""
        return reward_shares(state.info, self._env.weighted_terms, self._env.step_dt)

    def begin(self, state: ArrayEnvState, cases: Tensor) -> None:
        self._episodes += len(cases)

    def record(self, action: Tensor, state: ArrayEnvState, running: Tensor) -> None:
        for name, share in self.of_step(state).items():
            self._totals[name] = share.where(running, 0).sum() + self._totals.get(name, 0)

    def means(self) -> Scores:
        """Return each term's part of the mean return, from the largest gain to the largest cost."""
        means = {name: total.item() / self._episodes for name, total in self._totals.items()}
        return dict(sorted(means.items(), key=lambda item: -item[1]))


@dataclass(frozen=True)
class Evaluation:
    scores: Scores
    """The mean scores over all episodes."""
    by_case: dict[str, Scores]
    """The mean scores of each of the task's cases, by name."""


class Evaluator:
    """Scores policies, each from the same seeded states, which differ from training's.

    An evaluator that is `selecting` the best policy has seeds of its own, so that the reported
    scores are free of selection bias.
    """

    def __init__(self, setup: TrainSetup[Any], selecting: bool = False) -> None:
        self._cfg, self._task = setup.eval, setup.task
        self._seed = setup.seed + 2**31 + 2**29 * selecting
        self._non_finite: dict[str, Tensor] = {}
        self._first_blow_up = FirstBlowUp()
        set_threads(setup.train.threads)
        # Start-up randomisation is sampled as the environment is built, so that needs a seed too.
        seed = (setup.seed + 3 * 2**30 + 2**29 * selecting) % 2**32
        self.env = build_env(setup.model_copy(update={"seed": seed}), mode="eval", auto_reset=False)

    def zero_policy(self, obs: object) -> Tensor:
        return torch.zeros(self.env.num_envs, self.env.action_size, device=self.env.device)

    def evaluate(
        self,
        policy: Policy,
        environment_steps: int = 0,
        recorders: Sequence[EpisodeRecorder] = (),
        should_stop: Callable[[], bool] = lambda: False,
    ) -> Evaluation:
        """Score a policy, with the task's curricula at `environment_steps` of training.

        It raises `EvaluationInterruptedError` as soon as `should_stop` returns True.
        """
        self.env.update_curriculum(environment_steps)
        seed, cases = self._seed, self._case_schedule()
        rounds = [
            self._run_round(policy, seed + index, round_cases, should_stop, recorders)
            for index, round_cases in enumerate(cases)
        ]
        scores = {name: torch.cat([part[name] for part in rounds]) for name in rounds[0]}
        if scores["diverged_rate"].any():
            sources = [source for source, mask in self._non_finite.items() if mask.any()]
            where, cause = ", ".join(sources), self._first_blow_up.explain(self.env)
            notify_once(f"Episodes of the evaluation went non-finite in {where}. {cause}".strip())
            scores = self._penalize_divergence(scores, seed, cases[0], should_stop)
        by_case = {
            name: self._means({key: scores[key][cases.flatten() == index] for key in scores})
            for index, name in enumerate(self.env.cases)
        }
        return Evaluation(_mean_over_cases(by_case) if by_case else self._means(scores), by_case)

    def close(self) -> None:
        self.env.close()

    def _case_schedule(self) -> Tensor:
        """Return each env's case in each round, (rounds, num_envs)."""
        count, num_envs = max(len(self.env.cases), 1), self.env.num_envs
        rounds = math.ceil(self._cfg.episodes * count / num_envs)
        return (
            torch.arange(rounds * num_envs, device=self.env.device).view(rounds, num_envs) % count
        )

    def _means(self, scores: dict[str, Tensor]) -> Scores:
        means = {name: values.double().mean().item() for name, values in scores.items()}
        return {**means, **self._task.verdicts(means), "episodes": len(scores["mean_return"])}

    def _penalize_divergence(
        self, scores: dict[str, Tensor], seed: int, cases: Tensor, should_stop: Callable[[], bool]
    ) -> dict[str, Tensor]:
        """Keep an episode that diverged from gaining by its early end, before its costs added up.

        Its return is at most that of the worst finite episode, and a metric without a failing score
        takes the finite episodes' mean. If all diverged, the zero action's episodes stand in.
        """
        diverged, reference = scores["diverged_rate"].bool(), scores
        if diverged.all():
            reference = self._run_round(self.zero_policy, seed, cases, should_stop, ())
        finite = reference["diverged_rate"] == 0
        if not finite.any():
            return scores
        substitutes = {
            name: reference[name][finite].float().mean()
            for name in self.env.state.info["metrics"]
            if self.env.score_if_diverged(name) is None
        }
        substitutes["mean_return"] = scores["mean_return"].minimum(
            reference["mean_return"][finite].min()
        )
        return scores | {k: torch.where(diverged, v, scores[k]) for k, v in substitutes.items()}

    def _run_round(
        self,
        policy: Policy,
        seed: int,
        cases: Tensor,
        should_stop: Callable[[], bool],
        recorders: Sequence[EpisodeRecorder],
    ) -> dict[str, Tensor]:
        """Run one episode in each env, and return its scores by name, each (num_envs,)."""
        if self.env.cases:
            self.env.assign_cases(cases)
        state = self.env.reset(seed=seed)
        for recorder in recorders:
            recorder.begin(state, cases)
        # Only each env's first episode is scored, so the state need not be reset again.
        if isinstance(policy, RecurrentPolicy):
            policy.forget()
        running = torch.ones_like(state.terminated)
        total = length = torch.zeros_like(state.reward)
        scores: dict[str, Tensor] = {}
        for _ in range(self._cfg.max_steps):
            state = self.env.step(action := policy(state.obs))
            for recorder in recorders:
                recorder.record(action, state, running)
            self._first_blow_up.record(state.info)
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
            if should_stop():
                raise EvaluationInterruptedError
            if not running.any():
                break
            if state.done.any():
                state = self.env.reset(state.done)
        for recorder in recorders:
            recorder.end()
        return scores


def _mean_over_cases(by_case: dict[str, Scores]) -> Scores:
    """Average the cases equally. A verdict must hold for all; `NAME_share` says for how many."""
    scores: Scores = {}
    for name, first in next(iter(by_case.values())).items():
        values = [each[name] for each in by_case.values()]
        if isinstance(first, bool):
            scores |= {name: all(values), f"{name}_share": fmean(values)}
        else:
            scores[name] = sum(values) if name == "episodes" else fmean(values)
    return scores
