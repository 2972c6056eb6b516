"""Gymnasium's environments as UniLab's."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor

from unilab_core.config import EnvCfg
from unilab_core.envs.array_rl import ArrayRLEnv, StepOutcome
from unilab_core.errors import UserError


class FromGymnasium(ArrayRLEnv):
    """`env.num_envs` copies, stepped in turn. ±1 maps to the action space's bounds."""

    def __init__(
        self, make: Callable[[], gymnasium.Env[Any, Any]], env: EnvCfg = EnvCfg(), seed: int = 0
    ) -> None:
        first = make()
        observations, actions = first.observation_space, first.action_space
        if not (
            isinstance(observations, Box) and isinstance(actions, Box) and actions.is_bounded()
        ):
            first.close()
            raise UserError(
                "A Gymnasium environment needs Box observations and bounded Box actions; "
                f"this one has {observations} and {actions}."
            )
        self._worlds = [first, *(make() for _ in range(env.num_envs - 1))]
        self._bounds = actions
        super().__init__(
            env,
            rng=torch.Generator().manual_seed(seed),
            step_dt=1 / first.metadata.get("render_fps", 1),
            observation_sizes={"actor": observations.low.size},
            action_size=actions.low.size,
        )

    def describe(self) -> dict[str, Any]:
        bounds = {"low": self._bounds.low.tolist(), "high": self._bounds.high.tolist()}
        actions = [{"name": "action", "size": self.action_size, **bounds}]
        return super().describe() | {"actions": actions}

    def close(self) -> None:
        while self._worlds:
            self._worlds.pop().close()

    def _step_worlds(self, action: Tensor) -> StepOutcome:
        bounds = self._bounds
        share = (action.numpy().reshape(-1, *bounds.shape) + 1) / 2
        scaled = (bounds.low + share * (bounds.high - bounds.low)).clip(bounds.low, bounds.high)
        pairs = zip(self._worlds, scaled.astype(bounds.dtype), strict=True)
        results = zip(*(world.step(values)[:4] for world, values in pairs), strict=True)
        obs, reward, terminated, truncated = (torch.tensor(np.array(part)) for part in results)
        obs = obs.reshape(self.num_envs, -1).float()
        return StepOutcome(
            {"actor": obs}, reward.float().view(-1), terminated.bool(), truncated.bool()
        )

    def _reset_worlds(self, mask: Tensor) -> dict[str, Tensor]:
        obs = torch.zeros(self.num_envs, self.observation_sizes["actor"])
        for world in mask.nonzero()[:, 0].tolist():
            seed = int(torch.randint(2**31, (), generator=self.rng))
            obs[world] = torch.tensor(np.ravel(self._worlds[world].reset(seed=seed)[0]))
        return {"actor": obs}
