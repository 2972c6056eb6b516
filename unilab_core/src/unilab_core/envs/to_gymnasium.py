"""UniLab's environments as Gymnasium's. On the CPU, arrays are views of tensors, not copies."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from torch import Tensor

from unilab_core.contracts.environment import ArrayEnvState
from unilab_core.envs.array_rl import ArrayRLEnv
from unilab_core.errors import UserError, unknown

Info = dict[str, Any]


class _Bridge:
    """Owns the curriculum's clock, as a trainer would, and chooses the observations."""

    def __init__(self, env: ArrayRLEnv, group: str | None, auto_reset: bool) -> None:
        if not isinstance(env, ArrayRLEnv):
            raise UserError(f"Gymnasium needs rewards, which a {type(env).__name__} lacks.")
        if group is not None and group not in env.observation_sizes:
            raise UserError(unknown("observation group", group, env.observation_sizes))
        self.env, self._group = env, group
        self.space = env.observation_space if group is None else env.observation_space[group]
        self._environment_steps = 0
        env.auto_reset = auto_reset

    def reset(self, seed: int | None, mask: np.ndarray | None = None) -> ArrayEnvState:
        """Gymnasium promises that a seed repeats a rollout, so it restarts the curriculum too."""
        if seed is not None and mask is None:
            self._environment_steps = 0
            self.env.update_curriculum(0)
        return self.env.reset(mask, seed=seed)

    def step(self, actions: np.ndarray) -> ArrayEnvState:
        self.env.update_curriculum(self._environment_steps)
        self._environment_steps += self.env.num_envs
        return self.env.step(actions)

    def arrays(self, obs: Mapping[str, Tensor], world: int | slice = slice(None)) -> Any:
        groups = _numpy(obs, world)
        return groups if self._group is None else groups[self._group]


def _numpy(tensors: Mapping[str, Tensor], world: int | slice = slice(None)) -> Info:
    return {name: tensor.numpy(force=True)[world] for name, tensor in tensors.items()}


def _episode_info(state: ArrayEnvState) -> dict[str, Tensor]:
    return {**state.info["metrics"], "diverged": state.info["diverged"]}


class GymnasiumVectorEnv(VectorEnv[Any, Any, Any]):
    """Observations are the named `group`'s, or a dictionary of every group if it is None.

    With `SAME_STEP`, the last observations are in `info["final_obs"]`. With `NEXT_STEP`, which
    Gymnasium's observation wrappers need, a step that follows an episode's end only resets.
    """

    metadata: dict[str, Any]
    """Tells Gymnasium's wrappers when resets happen."""

    def __init__(
        self,
        env: ArrayRLEnv,
        group: str | None = "actor",
        autoreset_mode: AutoresetMode | str = AutoresetMode.SAME_STEP,
    ) -> None:
        self._mode = AutoresetMode(autoreset_mode)
        self.metadata = {"autoreset_mode": self._mode}
        self._bridge = _Bridge(env, group, auto_reset=self._mode == AutoresetMode.SAME_STEP)
        self.num_envs = env.num_envs
        self.single_observation_space = self._bridge.space
        self.single_action_space = env.action_space
        self.observation_space = batch_space(self._bridge.space, env.num_envs)
        self.action_space = batch_space(env.action_space, env.num_envs)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        """Start episodes in every world, or in those of `options["reset_mask"]`."""
        super().reset(seed=seed)
        state = self._bridge.reset(seed, (options or {}).get("reset_mask"))
        return self._bridge.arrays(state.obs), {}

    def step(self, actions: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, Info]:
        """Apply (num_envs, action_size) values, which are clamped to [-1, 1]."""
        bridge = self._bridge
        ended_before = bridge.env.state.done
        state = bridge.step(actions)
        if self._mode == AutoresetMode.NEXT_STEP and ended_before.any():
            state = bridge.env.reset(ended_before)
        reward, terminated, truncated = (
            tensor.numpy(force=True) for tensor in (state.reward, state.terminated, state.truncated)
        )
        info, done = {}, terminated | truncated
        if done.any():
            info = _numpy(_episode_info(state))
            info |= {f"_{name}": done for name in info}
        if done.any() and self._mode == AutoresetMode.SAME_STEP:
            final = np.full(self.num_envs, None, dtype=object)
            for world in np.flatnonzero(done).tolist():
                final[world] = bridge.arrays(state.final_obs, world)
            info = {"final_obs": final, "_final_obs": done, "final_info": info, "_final_info": done}
        return bridge.arrays(state.obs), reward, terminated, truncated, info

    def close_extras(self, **kwargs: Any) -> None:
        """Close the environment inside."""
        self._bridge.env.close()


class GymnasiumEnv(gymnasium.Env[Any, Any]):
    """One world. `info` holds the task's metrics for the episode so far, and `diverged`."""

    def __init__(self, env: ArrayRLEnv, group: str | None = "actor") -> None:
        if env.num_envs != 1:
            raise UserError(f"GymnasiumEnv needs env.num_envs=1, not {env.num_envs}.")
        self._bridge = _Bridge(env, group, auto_reset=False)
        self.observation_space, self.action_space = self._bridge.space, env.action_space

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        """Start an episode. A seed also restarts the count that curricula follow."""
        super().reset(seed=seed)
        return self._bridge.arrays(self._bridge.reset(seed).obs, 0), {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, Info]:
        """Apply (action_size,) values, which are clamped to [-1, 1]."""
        state = self._bridge.step(np.asarray(action)[None])
        obs, scores = self._bridge.arrays(state.obs, 0), _numpy(_episode_info(state), 0)
        return obs, float(state.reward), bool(state.terminated), bool(state.truncated), scores

    def close(self) -> None:
        """Close the environment inside."""
        self._bridge.env.close()
