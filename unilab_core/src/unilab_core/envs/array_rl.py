"""The episode lifecycle: time limits, final observations and resets."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unilab_core.config import EnvCfg
from unilab_core.envs.base import BatchedEnv
from unilab_core.errors import UserError
from unilab_core.masks import EnvIds, as_mask, maybe_any, select


@dataclass(frozen=True)
class ArrayEnvState:
    """The result of a step or a reset. Later steps never overwrite its tensors."""

    obs: dict[str, Tensor]
    """What to act on next, by group, (num_envs, size). After an auto-reset, the new episode's."""
    reward: Tensor
    """(num_envs,)."""
    terminated: Tensor
    """The episode failed or was completed, and has no future, (num_envs,) bool."""
    truncated: Tensor
    """The episode was cut short, (num_envs,) bool. Never set together with `terminated`."""
    final_obs: dict[str, Tensor]
    """What the step led to, before any reset. It equals `obs` where the episode goes on."""
    info: dict[str, Any]
    """After a step:

    - `reward_terms`: name to (num_envs,), unweighted and before the multiplication by dt;
    - `reward_weights`: the current weights of the environment's `weighted_terms`, if it has any;
    - `terminations`: name to (num_envs,) bool;
    - `metrics`: name to (num_envs,), each world's score for its episode so far;
    - `diverged`: (num_envs,) bool, the worlds that went non-finite and so were terminated;
    - `log`: name to value. Trainers draw the latest of a scalar, such as `Curriculum/*`, and
      the mean over steps and worlds of a (num_envs,) tensor.
    """

    @property
    def done(self) -> Tensor:
        return self.terminated | self.truncated


@dataclass(frozen=True)
class StepOutcome:
    """What a task reports of one control step. See `ArrayEnvState` for shapes."""

    obs: dict[str, Tensor]
    reward: Tensor
    terminated: Tensor
    truncated: Tensor | None = None
    diverged: Tensor | None = None
    info: dict[str, Any] = field(default_factory=dict)


class ArrayRLEnv(BatchedEnv, ABC):
    """Owns episodes. A subclass supplies `_step_worlds` and `_reset_worlds`."""

    weighted_terms: tuple[str, ...] = ()
    """The names of the reward terms, where the reward is dt × Σ weight × term."""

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
        super().__init__(env.num_envs, rng.device, step_dt, observation_sizes, action_size)
        self.auto_reset = env.auto_reset
        self.rng = rng
        self.max_episode_steps = (
            None if episode_seconds is None else max(1, round(episode_seconds / step_dt))
        )
        self.episode_steps = torch.zeros(self.num_envs, dtype=torch.long, device=self.device)
        """Steps taken in each world's current episode."""
        self._state: ArrayEnvState | None = None

    @abstractmethod
    def _step_worlds(self, action: Tensor) -> StepOutcome:
        """Advance every world by one control step, under an action clamped to [-1, 1]."""

    @abstractmethod
    def _reset_worlds(self, mask: Tensor) -> dict[str, Tensor]:
        """Start new episodes in the masked worlds. Only their observations are used."""

    def update_curriculum(self, environment_steps: int) -> tuple[int, ...]:
        """Tell the task how far training has come; whoever trains owns that clock.

        Returns the curriculum's stage, which differs from the last one when the task has changed.
        """
        return ()

    @property
    def state(self) -> ArrayEnvState:
        """The result of the last step or reset."""
        if self._state is None:
            raise UserError("Call reset() first.")
        return self._state

    def reset(self, env_ids: EnvIds = None, *, seed: int | None = None) -> ArrayEnvState:
        """Start new episodes in the chosen worlds; the first call starts them in all."""
        if seed is not None:
            self.rng.manual_seed(seed)
        mask = as_mask(env_ids if self._state else None, self.num_envs, self.device)
        if self._state is None:
            obs = self._reset_worlds(mask)
            reward = torch.zeros(self.num_envs, device=self.device)
            self._state = ArrayEnvState(obs, reward, ~mask, ~mask, obs, {"log": {}})
        else:
            old, obs = self._state, self._restart(mask, self._state.obs)
            self._state = replace(
                old,
                obs=obs,
                reward=select(mask, 0, old.reward),
                terminated=old.terminated & ~mask,
                truncated=old.truncated & ~mask,
                final_obs={name: select(mask, obs[name], old.final_obs[name]) for name in obs},
            )
        return self._state

    def step(self, action: Tensor | np.ndarray) -> ArrayEnvState:
        """Apply (num_envs, action_size) values, which are clamped to [-1, 1]."""
        if self._state is None:
            raise UserError("Call reset() before step().")
        self.episode_steps = self.episode_steps + 1
        outcome = _contain_divergence(self._step_worlds(self._as_action(action)))
        terminated = outcome.terminated
        truncated = torch.zeros_like(terminated) if outcome.truncated is None else outcome.truncated
        if self.max_episode_steps is not None:
            truncated = truncated | (self.episode_steps >= self.max_episode_steps)
        obs, done = outcome.obs, terminated | truncated
        if self.auto_reset and maybe_any(done):
            obs = self._restart(done, obs)
        self._state = ArrayEnvState(
            obs, outcome.reward, terminated, truncated & ~terminated, outcome.obs, outcome.info
        )
        return self._state

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint keeps of the environment. Episodes are not kept."""
        return {"rng": self.rng.get_state()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.rng.set_state(state["rng"])

    def _restart(self, mask: Tensor, obs: dict[str, Tensor]) -> dict[str, Tensor]:
        self.episode_steps = select(mask, 0, self.episode_steps)
        fresh = self._reset_worlds(mask)
        return {name: select(mask, fresh[name], obs[name]) for name in obs}


def _contain_divergence(outcome: StepOutcome) -> StepOutcome:
    """Terminate the worlds that went non-finite, and let no such number out."""
    total = outcome.reward + sum(group.sum(1) for group in outcome.obs.values())
    diverged = ~total.isfinite()
    if outcome.diverged is not None:
        diverged |= outcome.diverged
    info: dict[str, Any] = {"reward_terms": {}, "terminations": {}, "metrics": {}, "log": {}}
    info |= {**outcome.info, "diverged": diverged}
    if not maybe_any(diverged):
        return replace(outcome, info=info)

    def blank(values: dict[str, Tensor]) -> dict[str, Tensor]:
        return {name: select(diverged, 0, value) for name, value in values.items()}

    return replace(
        outcome,
        obs=blank(outcome.obs),
        reward=select(diverged, 0, outcome.reward),
        terminated=outcome.terminated | diverged,
        info=info | {"reward_terms": blank(info["reward_terms"])},
    )
