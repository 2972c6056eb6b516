"""Adapters to and from Gymnasium, and to the runners of rsl-rl-lib, which is not a dependency."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from torch import Tensor

from unilab_core.config.models import EnvCfg
from unilab_core.envs.base import ArrayEnvState, ArrayRLEnv, StepOutcome, reward_shares
from unilab_core.errors import UserError, notify, unknown

if TYPE_CHECKING:
    from tensordict import TensorDict

_Info = dict[str, Any]
_MAX_EXACT_INTEGER = 2**53
_STEPS_WITHOUT_LIMIT = 2**31 - 1
_REPEATING_WRAPPERS = ("RepeatAction", "MaxAndSkipObservation", "AtariPreprocessing")


class _Driver:
    """Steps an environment for Gymnasium, and keeps the curriculum's clock as a trainer would."""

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
        """Reset.

        Gymnasium promises that a seed repeats a rollout, so it restarts the curriculum.
        """
        if seed is not None and mask is None:
            self._environment_steps = 0
            self.env.update_curriculum(0)
        return self.env.reset(mask, seed=seed)

    def step(self, actions: np.ndarray) -> ArrayEnvState:
        self.env.update_curriculum(self._environment_steps)
        self._environment_steps += self.env.num_envs
        return self.env.step(actions)

    def arrays(self, obs: Mapping[str, Tensor], index: int | slice = slice(None)) -> Any:
        groups = _to_numpy(obs, index)
        return groups if self._group is None else groups[self._group]


class GymnasiumVectorEnv(VectorEnv[Any, Any, Any]):
    """A UniLab environment as a Gymnasium `VectorEnv`. On the CPU, its arrays are not copies.

    Observations are those of `group`, or a dictionary of every group if it is None. With
    `SAME_STEP`, the last observations are in `info["final_obs"]`. With `NEXT_STEP`, which
    Gymnasium's observation wrappers need, the step after an episode's end only resets.
    """

    metadata: dict[str, Any]
    """The autoreset mode, for Gymnasium's wrappers."""

    def __init__(
        self,
        env: ArrayRLEnv,
        group: str | None = "actor",
        autoreset_mode: AutoresetMode | str = AutoresetMode.SAME_STEP,
    ) -> None:
        self._mode = AutoresetMode(autoreset_mode)
        self.metadata = {"autoreset_mode": self._mode}
        self._driver = _Driver(env, group, auto_reset=self._mode == AutoresetMode.SAME_STEP)
        self.num_envs = env.num_envs
        self.single_observation_space = self._driver.space
        self.single_action_space = env.action_space
        self.observation_space = batch_space(self._driver.space, env.num_envs)
        self.action_space = batch_space(env.action_space, env.num_envs)

    def reset(self, *, seed: int | None = None, options: _Info | None = None) -> tuple[Any, _Info]:
        """Start episodes in every env, or in those of `options["reset_mask"]`."""
        super().reset(seed=seed)
        state = self._driver.reset(seed, (options or {}).get("reset_mask"))
        return self._driver.arrays(state.obs), {}

    def step(self, actions: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, _Info]:
        """Apply actions, (num_envs, action_size), which are clamped to [-1, 1]."""
        driver = self._driver
        ended_before = driver.env.state.done
        state = driver.step(actions)
        if self._mode == AutoresetMode.NEXT_STEP and ended_before.any():
            state = driver.env.reset(ended_before)
        reward, terminated, truncated = (
            tensor.numpy(force=True) for tensor in (state.reward, state.terminated, state.truncated)
        )
        info, done = {}, terminated | truncated
        if done.any():
            info = _to_numpy(_episode_info(state))
            info |= {f"_{name}": done for name in info}
        if done.any() and self._mode == AutoresetMode.SAME_STEP:
            final = np.full(self.num_envs, None, dtype=object)
            for index in np.flatnonzero(done).tolist():
                final[index] = driver.arrays(state.final_obs, index)
            info = {"final_obs": final, "_final_obs": done, "final_info": info, "_final_info": done}
        return driver.arrays(state.obs), reward, terminated, truncated, info

    def close_extras(self, **kwargs: Any) -> None:
        """Close the wrapped environment."""
        self._driver.env.close()


class GymnasiumEnv(gymnasium.Env[Any, Any]):
    """A UniLab environment with one env, as a Gymnasium `Env`.

    `info` holds the task's metrics for the episode so far, and `diverged`.
    """

    def __init__(self, env: ArrayRLEnv, group: str | None = "actor") -> None:
        if env.num_envs != 1:
            raise UserError(f"GymnasiumEnv needs env.num_envs=1, not {env.num_envs}.")
        self._driver = _Driver(env, group, auto_reset=False)
        self.observation_space, self.action_space = self._driver.space, env.action_space

    def reset(self, *, seed: int | None = None, options: _Info | None = None) -> tuple[Any, _Info]:
        """Start an episode. A seed also restarts the step count that curricula follow."""
        super().reset(seed=seed)
        return self._driver.arrays(self._driver.reset(seed).obs, 0), {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, _Info]:
        """Apply an action, (action_size,), which is clamped to [-1, 1]."""
        state = self._driver.step(np.asarray(action)[None])
        obs, scores = self._driver.arrays(state.obs, 0), _to_numpy(_episode_info(state), 0)
        return obs, float(state.reward), bool(state.terminated), bool(state.truncated), scores

    def close(self) -> None:
        """Close the wrapped environment."""
        self._driver.env.close()


class RslRlVecEnv:
    """A UniLab environment as an `rsl_rl.env.VecEnv`. It resets, and keeps the curriculum's clock.

    Observations keep their groups' names, for the runner's `obs_groups`. Actions are clamped to
    [-1, 1]. Tensors stay on the environment's device.
    """

    def __init__(self, env: ArrayRLEnv) -> None:
        if not isinstance(env, ArrayRLEnv):
            raise UserError(f"rsl-rl-lib needs rewards, which a {type(env).__name__} lacks.")
        self.num_envs, self.num_actions, self.device = env.num_envs, env.action_size, env.device
        self.max_episode_length = env.max_episode_steps or _STEPS_WITHOUT_LIMIT
        self.cfg: dict[str, Any] = {}
        self._env, self._environment_steps = env, 0
        self._scores: dict[str, Tensor] = {}
        self._has_finished = torch.zeros(env.num_envs, dtype=torch.bool, device=env.device)
        env.auto_reset = True
        env.update_curriculum(0)
        self._obs = self._as_groups(env.reset().obs)

    @property
    def episode_length_buf(self) -> Tensor:
        """The number of steps taken in each env's episode. Setting it moves only the time-outs."""
        return self._env.episode_steps

    @episode_length_buf.setter
    def episode_length_buf(self, steps: Tensor) -> None:
        self._env.shorten_episodes(steps - self._env.episode_steps)

    def get_observations(self) -> TensorDict:
        """Return the current observations."""
        return self._obs

    def step(self, actions: Tensor) -> tuple[TensorDict, Tensor, Tensor, dict[str, Any]]:
        """Return observations, rewards, dones and the extras `time_outs`, `final_obs` and `log`."""
        self._env.update_curriculum(self._environment_steps)
        self._environment_steps += self.num_envs
        state = self._env.step(actions)
        self._obs = self._as_groups(state.obs)
        extras = {
            "time_outs": state.truncated,
            "final_obs": self._as_groups(state.final_obs),
            "log": self._log(state),
        }
        return self._obs, state.reward, state.done, extras

    def _as_groups(self, obs: Mapping[str, Tensor]) -> TensorDict:
        from tensordict import TensorDict

        # The runner holds on to them through the next step, and a task may refill its buffers.
        return TensorDict({name: obs[name].clone() for name in obs}, batch_size=[self.num_envs])

    def _log(self, state: ArrayEnvState) -> dict[str, Tensor]:
        """Return the values that the runner averages.

        Scores are of each env's last finished episode.

        Until an env has one, its episode so far stands in. Selecting the envs that have just ended
        would wait for a GPU, and might leave nothing to average.
        """
        scores, is_final = state.info["metrics"], self._has_finished & ~state.done
        self._scores = {
            name: torch.where(is_final, self._scores.get(name, score), score)
            for name, score in scores.items()
        }
        self._has_finished = self._has_finished | state.done
        log = {f"RewardTerm/{name}": term for name, term in state.info["reward_terms"].items()}
        shares = reward_shares(state.info, self._env.weighted_terms, self._env.step_dt)
        log |= {f"RewardShare/{name}": share for name, share in shares.items()}
        return log | {f"Episode/{name}": score for name, score in self._scores.items()}


class FromGymnasium(ArrayRLEnv):
    """`env.num_envs` copies of a Gymnasium environment as a UniLab one, stepped in turn.

    ±1 maps to the action space's bounds, and integer actions are rounded. `step_dt` is the
    environment's `dt`. Without one it is 1, and `describe()` gives no `control_hz`.
    """

    def __init__(
        self, make: Callable[[], gymnasium.Env[Any, Any]], env: EnvCfg = EnvCfg(), seed: int = 0
    ) -> None:
        if env.sim:
            notify("env.sim is not used: a Gymnasium environment has its own physics.")
        self._envs = [make()]
        try:
            observations, self._bounds = _checked_spaces(self._envs[0])
            self._envs.extend(make() for _ in range(env.num_envs - 1))
            if len({id(each.unwrapped) for each in self._envs}) < env.num_envs:
                raise UserError("FromGymnasium's `make` must give a new environment at each call.")
        except BaseException:
            self.close()
            raise
        self._known_dt = _seconds_per_step(self._envs[0])
        super().__init__(
            env,
            rng=torch.Generator().manual_seed(seed),
            step_dt=self._known_dt or 1.0,
            observation_sizes={"actor": observations.low.size},
            action_size=self._bounds.low.size,
        )

    def describe(self) -> dict[str, Any]:
        box = self._bounds
        action = {"name": "action", "size": self.action_size}
        action |= {"low": box.low.astype(float).tolist(), "high": box.high.astype(float).tolist()}
        if box.low.dtype.kind != "f":
            action["rounded"] = True
        rate = self._known_dt and 1 / self._known_dt
        return super().describe() | {"control_hz": rate, "actions": [action]}

    def close(self) -> None:
        while self._envs:
            self._envs.pop().close()

    def _step_worlds(self, action: Tensor) -> StepOutcome:
        # An environment may crash on NaN, and such an env counts as diverged whatever it does.
        shaped = action.nan_to_num().numpy().reshape(self.num_envs, *self._bounds.shape)
        scaled = _scale_to_box(self._bounds, shaped)
        results = [env.step(scaled[index, ...]) for index, env in enumerate(self._envs)]
        obs, reward, terminated, truncated = (
            _as_rows([result[part] for result in results]) for part in range(4)
        )
        ends = terminated.view(-1).bool(), truncated.view(-1).bool()
        return StepOutcome({"actor": obs}, reward.view(-1), *ends)

    def _reset_worlds(self, mask: Tensor) -> dict[str, Tensor]:
        obs = torch.zeros(self.num_envs, self.observation_sizes["actor"])
        for index in mask.nonzero()[:, 0].tolist():
            seed = int(torch.randint(2**31, (), generator=self.rng))
            obs[index] = _as_rows([self._envs[index].reset(seed=seed)[0]])[0]
        return {"actor": obs}


def _checked_spaces(env: gymnasium.Env[Any, Any]) -> tuple[Box, Box]:
    observations, actions = env.observation_space, env.action_space
    if not (isinstance(observations, Box) and isinstance(actions, Box) and actions.is_bounded()):
        raise UserError(
            "A Gymnasium environment needs Box observations and bounded Box actions; "
            f"this one has {observations} and {actions}."
        )
    if observations.low.size == 0:
        raise UserError(f"This Gymnasium environment has nothing to observe: {observations}.")
    bounds = np.array([actions.low, actions.high])
    if bounds.dtype.kind != "f" and (np.abs(bounds.astype(float)) >= _MAX_EXACT_INTEGER).any():
        raise UserError(f"Integer actions need bounds within ±2^53, and these are {actions}.")
    return observations, actions


def _seconds_per_step(env: gymnasium.Env[Any, Any]) -> float | None:
    """Return the environment's `dt`, if it has one. `render_fps` says nothing about it."""
    while not hasattr(env, "dt"):
        if not isinstance(env, gymnasium.Wrapper) or _may_repeat_steps(env):
            return None
        env = env.env
    return float(env.dt) if isinstance(env.dt, Real) and 0 < float(env.dt) < np.inf else None


def _may_repeat_steps(wrapper: gymnasium.Env[Any, Any]) -> bool:
    step = type(wrapper).step
    stock = step.__module__.startswith("gymnasium.")
    return not stock or step.__qualname__.startswith(_REPEATING_WRAPPERS)


def _scale_to_box(box: Box, actions: np.ndarray) -> np.ndarray:
    """Map float32 actions in [-1, 1], (num_envs, *box.shape), to members of `box`."""
    dtype = box.low.dtype
    exact = np.promote_types(dtype, np.float32 if dtype.kind == "f" else np.float64)
    # Work with halves, since the distance between two finite bounds can overflow.
    low, high = box.low.astype(exact) / 2, box.high.astype(exact) / 2
    between = (low + (actions + 1) / 2 * (high - low)).clip(low, high)
    values = 2 * np.where(actions == 1, high, between)
    return (values if dtype.kind == "f" else values.round()).astype(dtype)


def _as_rows(values: list[Any]) -> Tensor:
    """Flatten each value into one float32 row, whatever its shape and type."""
    return torch.from_numpy(np.array([np.ravel(value) for value in values], np.float32))


def _to_numpy(tensors: Mapping[str, Tensor], index: int | slice = slice(None)) -> _Info:
    return {name: tensor.numpy(force=True)[index] for name, tensor in tensors.items()}


def _episode_info(state: ArrayEnvState) -> dict[str, Tensor]:
    return {**state.info["metrics"], "diverged": state.info["diverged"]}
