"""Scores a policy under a task's evaluation protocol."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from unilab_core import ArrayEnvState
from unilab_core.hookspecs import Policy, Remembering
from unilab_rl.collection.environments import build_env
from unilab_rl.config import TrainSetup
from unilab_rl.machine.hardware import use_threads

Scores = dict[str, float]
Watcher = Callable[[ArrayEnvState, Tensor], None]
"""Called with each step's result, and the worlds whose first episode it belongs to."""


class Evaluator:
    """Each evaluation starts from the same seeded states, which are not training's."""

    def __init__(self, setup: TrainSetup[Any]) -> None:
        self._cfg, self._task, self._seed = setup.eval, setup.task, setup.seed + 2**31
        use_threads(setup.train.threads)
        # Start-up randomisation is drawn as the environment is built, so that needs a seed too.
        apart = setup.model_copy(update={"seed": (setup.seed + 3 * 2**30) % 2**32})
        self.env = build_env(apart, mode="eval", auto_reset=True)

    def zero_policy(self, obs: object) -> Tensor:
        return torch.zeros(self.env.num_envs, self.env.action_size, device=self.env.device)

    def __call__(
        self,
        policy: Policy,
        abandon: Callable[[], bool] = lambda: False,
        watch: Watcher | None = None,
        other_worlds: bool = False,
        environment_steps: int = 0,
    ) -> Scores | None:
        """Means over episodes, or None if `abandon` came true first. `watch` sees one round.

        `other_worlds` gives a second set of states, for choosing among policies.
        `environment_steps` is how long the policy has trained, which the task's curricula follow.
        """
        self.env.update_curriculum(environment_steps)
        rounds, seed = [], self._seed + 2**29 * other_worlds
        for index in range(math.ceil(self._cfg.episodes / self.env.num_envs)):
            rounds.append(self._one_episode_each(policy, seed + index, abandon, watch))
            watch = None
            if abandon():
                return None
        scores = {name: torch.cat([part[name] for part in rounds]) for name in rounds[0]}
        if scores["diverged_rate"].any():
            scores = self._without_gain_from_divergence(scores, seed, abandon)
            if abandon():
                return None
        means = {name: values.double().mean().item() for name, values in scores.items()}
        return {**means, **self._task.verdicts(means), "episodes": len(scores["mean_return"])}

    def close(self) -> None:
        self.env.close()

    def _without_gain_from_divergence(
        self, scores: dict[str, Tensor], seed: int, abandon: Callable[[], bool]
    ) -> dict[str, Tensor]:
        """An episode that diverges ends early, before it has run up its costs and its errors.

        So its return is at most the worst sound episode's, and a metric for which the task has
        no failing score is the mean of theirs. If none is sound, the zero action's stand in.
        """
        diverged, others = scores["diverged_rate"].bool(), scores
        if diverged.all():
            others = self._one_episode_each(self.zero_policy, seed, abandon, None)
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
        self, policy: Policy, seed: int, abandon: Callable[[], bool], watch: Watcher | None
    ) -> dict[str, Tensor]:
        state = self.env.reset(seed=seed)
        # Only each world's first episode is scored, so there is nothing more to forget.
        if isinstance(policy, Remembering):
            policy.forget()
        running = torch.ones_like(state.terminated)
        total = length = torch.zeros_like(state.reward)
        scores: dict[str, Tensor] = {}
        for _ in range(self._cfg.max_steps):
            state = self.env.step(policy(state.obs))
            if watch:
                watch(state, running)
            total, length = total + state.reward, length + 1
            latest = {
                "mean_return": total,
                **state.info["metrics"],
                "mean_length": length,
                "diverged_rate": state.info["diverged"].float(),
            }
            scores = {k: torch.where(running, v, scores.get(k, v)) for k, v in latest.items()}
            running &= ~state.done
            if not running.any() or abandon():
                break
        return scores
