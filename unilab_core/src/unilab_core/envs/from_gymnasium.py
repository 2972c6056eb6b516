"""Gymnasium's environments as UniLab's."""

from collections.abc import Callable
from numbers import Real
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor

from unilab_core.config.models import EnvCfg
from unilab_core.contracts.environment import StepOutcome
from unilab_core.envs.array_rl import ArrayRLEnv
from unilab_core.errors import UserError, notify

_LARGEST_EXACT_INTEGER = 2**53
_REPEATING_WRAPPERS = ("RepeatAction", "MaxAndSkipObservation", "AtariPreprocessing")


class FromGymnasium(ArrayRLEnv):
    """`env.num_envs` copies, stepped in turn.

    ±1 maps to the action space's bounds, and to the nearest value if it holds integers. `step_dt`
    is the environment's `dt`. Without one it is 1, and `describe()` gives no `control_hz`.
    """

    def __init__(
        self, make: Callable[[], gymnasium.Env[Any, Any]], env: EnvCfg = EnvCfg(), seed: int = 0
    ) -> None:
        if env.sim:
            notify("env.sim is not used: a Gymnasium environment has its own physics.")
        self._worlds = [make()]
        try:
            observations, self._bounds = _usable_spaces(self._worlds[0])
            self._worlds.extend(make() for _ in range(env.num_envs - 1))
            if len({id(world.unwrapped) for world in self._worlds}) < env.num_envs:
                raise UserError("FromGymnasium's `make` must give a new environment at each call.")
        except BaseException:
            self.close()
            raise
        self._known_dt = _seconds_per_step(self._worlds[0])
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
        while self._worlds:
            self._worlds.pop().close()

    def _step_worlds(self, action: Tensor) -> StepOutcome:
        # An environment may crash on NaN, and such a world counts as diverged whatever it does.
        shaped = action.nan_to_num().numpy().reshape(self.num_envs, *self._bounds.shape)
        scaled = _within(self._bounds, shaped)
        results = [world.step(scaled[index, ...]) for index, world in enumerate(self._worlds)]
        obs, reward, terminated, truncated = (
            _as_rows([result[part] for result in results]) for part in range(4)
        )
        ends = terminated.view(-1).bool(), truncated.view(-1).bool()
        return StepOutcome({"actor": obs}, reward.view(-1), *ends)

    def _reset_worlds(self, mask: Tensor) -> dict[str, Tensor]:
        obs = torch.zeros(self.num_envs, self.observation_sizes["actor"])
        for world in mask.nonzero()[:, 0].tolist():
            seed = int(torch.randint(2**31, (), generator=self.rng))
            obs[world] = _as_rows([self._worlds[world].reset(seed=seed)[0]])[0]
        return {"actor": obs}


def _usable_spaces(env: gymnasium.Env[Any, Any]) -> tuple[Box, Box]:
    observations, actions = env.observation_space, env.action_space
    if not (isinstance(observations, Box) and isinstance(actions, Box) and actions.is_bounded()):
        raise UserError(
            "A Gymnasium environment needs Box observations and bounded Box actions; "
            f"this one has {observations} and {actions}."
        )
    if observations.low.size == 0:
        raise UserError(f"This Gymnasium environment has nothing to observe: {observations}.")
    bounds = np.array([actions.low, actions.high])
    if bounds.dtype.kind != "f" and (np.abs(bounds.astype(float)) >= _LARGEST_EXACT_INTEGER).any():
        raise UserError(f"Integer actions need bounds within ±2^53, and these are {actions}.")
    return observations, actions


def _seconds_per_step(env: gymnasium.Env[Any, Any]) -> float | None:
    """The environment's `dt`, if it has one. `render_fps` is a video's rate, and may be any."""
    while not hasattr(env, "dt"):
        if not isinstance(env, gymnasium.Wrapper) or _may_repeat_steps(env):
            return None
        env = env.env
    return float(env.dt) if isinstance(env.dt, Real) and 0 < float(env.dt) < np.inf else None


def _may_repeat_steps(wrapper: gymnasium.Env[Any, Any]) -> bool:
    step = type(wrapper).step
    stock = step.__module__.startswith("gymnasium.")
    return not stock or step.__qualname__.startswith(_REPEATING_WRAPPERS)


def _within(box: Box, actions: np.ndarray) -> np.ndarray:
    """Float32 values in [-1, 1], (num_envs, *box.shape), as members of `box`."""
    dtype = box.low.dtype
    exact = np.promote_types(dtype, np.float32 if dtype.kind == "f" else np.float64)
    # Halves, since the distance between two finite bounds can overflow.
    low, high = box.low.astype(exact) / 2, box.high.astype(exact) / 2
    between = (low + (actions + 1) / 2 * (high - low)).clip(low, high)
    values = 2 * np.where(actions == 1, high, between)
    return (values if dtype.kind == "f" else values.round()).astype(dtype)


def _as_rows(values: list[Any]) -> Tensor:
    """One flat float32 row for each value, whatever its shape and type."""
    return torch.from_numpy(np.array([np.ravel(value) for value in values], np.float32))
