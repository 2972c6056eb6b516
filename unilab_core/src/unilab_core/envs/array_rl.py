"""The episode lifecycle: time limits, final observations and resets."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unilab_core.config.models import EnvCfg, term_changes
from unilab_core.config.term_changes import not_a_manager_task
from unilab_core.contracts.environment import ArrayEnvState, StepOutcome
from unilab_core.envs.base import BatchedEnv
from unilab_core.envs.divergence import Forfeit, non_finite, terms_summing_to
from unilab_core.errors import UserError
from unilab_core.isolation import StepDraws
from unilab_core.masks import EnvIds, as_mask, maybe_any, select

_Groups = dict[str, Tensor]


class ArrayRLEnv(BatchedEnv, ABC):
    """Owns episodes. A subclass supplies `_step_worlds` and `_reset_worlds`."""

    weighted_terms: tuple[str, ...] = ()
    """The names of the reward terms, where the reward is dt × Σ weight × term."""
    cases: tuple[str, ...] = ()
    """The names of what an evaluation scores apart, such as recordings."""
    auto_reset: bool
    """Whether `step` starts a new episode in the worlds that finished one."""
    rng: torch.Generator
    """The only source of randomness that a task should use."""
    max_episode_steps: int | None
    """The time limit in control steps, if there is one."""
    episode_steps: Tensor
    """Steps taken in each world's current episode, (num_envs,)."""

    def __init__(
        self,
        env: EnvCfg,
        *,
        rng: torch.Generator,
        step_dt: float,
        observation_sizes: Mapping[str, int],
        action_size: int,
        episode_seconds: float | None = None,
    ) -> None:
        if changes := term_changes(env):
            raise not_a_manager_task(list(changes))
        super().__init__(env.num_envs, rng.device, step_dt, observation_sizes, action_size)
        self.auto_reset = env.auto_reset
        self.rng = rng
        self.max_episode_steps = (
            None if episode_seconds is None else max(1, round(episode_seconds / step_dt))
        )
        self.episode_steps = torch.zeros(self.num_envs, dtype=torch.long, device=self.device)
        self._head_start: Tensor | None = None
        self._state: ArrayEnvState | None = None
        self._step_draws = StepDraws(rng)
        self._forfeit = Forfeit(self.num_envs, self.device, self.max_episode_steps)

    @abstractmethod
    def _step_worlds(self, action: Tensor) -> StepOutcome:
        """Advance every world by one control step, under an action clamped to [-1, 1].

        A subclass supplies it, and `step` calls it with (num_envs, action_size) values. It resets
        no world: time limits, divergence and resets are handled around it.
        """

    @abstractmethod
    def _reset_worlds(self, mask: Tensor) -> dict[str, Tensor]:
        """Start new episodes in the masked worlds. Only their observations are used.

        A subclass supplies it. `mask` is (num_envs,) bool, and the result has every group, each
        (num_envs, size). Draw from `rng`, so that a seed repeats the start.
        """

    def update_curriculum(self, environment_steps: int) -> tuple[int, ...]:
        """Tell the task how far training has come; whoever trains owns that clock.

        Returns the curriculum's stage, which differs from the last one when the task has changed.
        """
        return ()

    def assign_cases(self, cases: Tensor) -> None:
        """Give each world one of `cases` to play from its next reset, as (num_envs,) indices."""
        raise UserError(f"{type(self).__name__} has `cases`, so it must define `assign_cases`.")

    def records(self) -> Mapping[str, Tensor]:
        """Further columns for a dataset, each (num_envs, ...). Only its writer calls this.

        Those named `observation.*` are read before a step, and the others after it.
        """
        return {}

    def score_if_diverged(self, metric: str) -> float | None:
        """What an episode that goes non-finite scores: 0 if the metric's name has `success` in it.

        With None it keeps the score that it had, and evaluations leave that out of their mean.
        """
        return 0.0 if "success" in metric else None

    @property
    def state(self) -> ArrayEnvState:
        """The result of the last step or reset."""
        if self._state is None:
            raise UserError("Call reset() first.")
        return self._state

    def reset(self, env_ids: EnvIds = None, *, seed: int | None = None) -> ArrayEnvState:
        """Start new episodes in the chosen worlds; the first call starts them in all."""
        mask = as_mask(env_ids if self._state else None, self.num_envs, self.device)
        if seed is not None:
            self._step_draws.reseed(seed, mask)
            if mask.all():  # a seed repeats a rollout, whatever came before it
                self._forfeit.forget()
        if self._state is None:
            obs = self._reset_worlds(mask)
            reward = torch.zeros(self.num_envs, device=self.device)
            self._state = ArrayEnvState(obs, reward, ~mask, ~mask, obs, {"log": {}})
        else:
            old = replace(self._state, final_obs=_copied(self._state.final_obs))
            obs = self._restart(mask, _copied(old.obs))
            self._state = replace(
                old,
                obs=obs,
                reward=select(mask, 0, old.reward),
                terminated=old.terminated & ~mask,
                truncated=old.truncated & ~mask,
                final_obs={name: select(mask, obs[name], old.final_obs[name]) for name in obs},
            )
        return self._state

    def shorten_episodes(self, steps: Tensor) -> None:
        """Bring the time limit of each world's present episode closer by `steps`, (num_envs,).

        Worlds that began together then no longer time out together.
        """
        self._head_start = steps.to(self.episode_steps, copy=True)

    def step(self, action: Tensor | np.ndarray) -> ArrayEnvState:
        """Apply (num_envs, action_size) values, which are clamped to [-1, 1]."""
        if self._state is None:
            raise UserError("Call reset() before step().")
        action = self._as_action(action)
        self.episode_steps = self.episode_steps + 1
        with self._step_draws.next_step():
            outcome = self._step_worlds(action)
        diverged = non_finite(outcome.reward.unsqueeze(1), action, *outcome.obs.values())
        if outcome.diverged is not None:
            diverged |= outcome.diverged
        self._forfeit.observe(select(diverged, 0, outcome.reward), outcome.terminated)
        terminated = outcome.terminated | diverged
        truncated = self._timed_out(outcome) & ~terminated
        info: dict[str, Any] = {"reward_terms": {}, "terminations": {}, "metrics": {}, "log": {}}
        outcome = replace(outcome, info=info | outcome.info | {"diverged": diverged})
        if maybe_any(diverged):
            outcome.info["non_finite"] = self._non_finite_sources(outcome, action)
            outcome = self._contain_divergence(outcome, self._state.info.get("metrics", {}))
        obs = final_obs = outcome.obs
        if self.auto_reset and maybe_any(done := terminated | truncated):
            final_obs = _copied(obs)
            obs = self._restart(done, final_obs)
        self._state = ArrayEnvState(
            obs, outcome.reward, terminated, truncated, final_obs, outcome.info
        )
        return self._state

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint keeps of the environment. Episodes are not kept."""
        draws = self._step_draws
        return {"rng": self.rng.get_state(), "step_draws": [draws.seed, draws.steps]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore what `state_dict` gave."""
        self.rng.set_state(state["rng"])
        if "step_draws" in state:
            self._step_draws.seed, self._step_draws.steps = state["step_draws"]

    def _restart(self, mask: Tensor, obs: dict[str, Tensor]) -> dict[str, Tensor]:
        self.episode_steps = select(mask, 0, self.episode_steps)
        if self._head_start is not None:
            self._head_start = select(mask, 0, self._head_start)
        fresh = self._reset_worlds(mask)
        return {name: select(mask, fresh[name], obs[name]) for name in obs}

    def _timed_out(self, outcome: StepOutcome) -> Tensor:
        truncated = outcome.truncated
        if truncated is None:
            truncated = torch.zeros_like(outcome.terminated)
        if self.max_episode_steps is None:
            return truncated
        age = self.episode_steps
        if self._head_start is not None:
            age = age + self._head_start
        return truncated | (age >= self.max_episode_steps)

    def _non_finite_sources(self, outcome: StepOutcome, action: Tensor) -> dict[str, Tensor]:
        """Each source's mask. Terms are not blamed for what the action or the physics gave them."""
        sources = {"action": non_finite(action)}
        scene = getattr(self, "scene", None)
        physics = scene.state.diverged if scene else outcome.diverged
        if physics is not None:
            sources["physics"] = physics & ~sources["action"]
        is_sound = ~torch.stack(list(sources.values())).any(0)
        rewards = {f"rewards.{name}": term for name, term in outcome.info["reward_terms"].items()}
        terms = (rewards or {"reward": outcome.reward}) | self._observation_terms(outcome.obs)
        return sources | {
            name: is_sound & non_finite(term.reshape(self.num_envs, -1).float())
            for name, term in terms.items()
        }

    def _observation_terms(self, obs: _Groups) -> dict[str, Tensor]:
        return {f"observations.{group}": values for group, values in obs.items()}

    def _contain_divergence(self, outcome: StepOutcome, scores_before: _Groups) -> StepOutcome:
        """Make failures of the worlds that went non-finite, and let no such number out."""
        info, diverged = outcome.info, outcome.info["diverged"]
        claimed, terms = self._rewards_as_failures(outcome)
        reward = select(diverged, self._forfeit.reward(claimed), outcome.reward)
        terms = {name: select(diverged, terms[name], v) for name, v in info["reward_terms"].items()}
        if self.weighted_terms and "reward_weights" in info:
            weighted = {name: terms[name] for name in self.weighted_terms}
            worth = self.step_dt * info["reward_weights"].float()
            terms |= terms_summing_to(reward, weighted, worth, diverged)
        metrics = {
            name: select(diverged, self._failing_score(name, scores_before.get(name)), score)
            for name, score in info["metrics"].items()
        }
        return replace(
            outcome,
            obs={name: select(diverged, 0, values) for name, values in outcome.obs.items()},
            reward=reward,
            info=info | {"reward_terms": terms, "metrics": metrics},
        )

    def _rewards_as_failures(self, outcome: StepOutcome) -> tuple[Tensor, dict[str, Tensor]]:
        """The reward and its finite terms that the task would give each world for failing now."""
        terms = outcome.info["reward_terms"]
        return outcome.reward, {name: torch.zeros_like(terms[name]) for name in terms}

    def _failing_score(self, metric: str, before: Tensor | None) -> Tensor | float:
        if (declared := self.score_if_diverged(metric)) is not None:
            return declared
        return 0.0 if before is None else select(self.episode_steps == 1, 0, before)


def _copied(obs: dict[str, Tensor]) -> dict[str, Tensor]:
    """For keeping over a reset, which may fill the same buffers again in every world."""
    return {name: values.clone() for name, values in obs.items()}
