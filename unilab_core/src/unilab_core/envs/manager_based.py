"""Observations and actions with no episodes: for viewing, teleoperation and collecting data."""

import reprlib
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unilab_core.config.models import EnvCfg
from unilab_core.contracts.overlays import Overlay
from unilab_core.envs.base import BatchedEnv
from unilab_core.envs.divergence import non_finite
from unilab_core.errors import UserError
from unilab_core.isolation import StepDraws
from unilab_core.managers.cfg import ManagerEnvCfg
from unilab_core.managers.runtime import (
    ManagerRuntime,
    describe_terms,
    draw_overlays,
    move_on,
    restart_worlds,
)
from unilab_core.masks import EnvIds, as_mask


class ManagerBasedEnv(BatchedEnv):
    """A world goes on until it is reset. `episode_seconds`, metrics and logs are not used."""

    runtime: ManagerRuntime
    """What the task's terms receive."""

    def __init__(self, cfg: ManagerEnvCfg, env: EnvCfg = EnvCfg(), seed: int = 0) -> None:
        if cfg.rewards or cfg.terminations:
            raise UserError(
                "ManagerBasedEnv has no rewards or terminations, and this config has "
                f"{', '.join([*cfg.rewards, *cfg.terminations])}. Use ManagerRLEnv."
            )
        self.runtime = runtime = ManagerRuntime(cfg, env, seed)
        self.scene = runtime.scene
        super().__init__(
            env.num_envs,
            runtime.device,
            runtime.step_dt,
            observation_sizes=runtime.observations.sizes,
            action_size=runtime.actions.size,
        )
        runtime.curricula.update(0)
        self._started = False
        self._step_draws = StepDraws(runtime.rng)
        self._diverged = torch.zeros(self.num_envs, dtype=torch.bool, device=self.device)
        self._unreported = self._diverged

    @property
    def diverged(self) -> Tensor:
        """The worlds that have gone non-finite since their last reset, (num_envs,) bool.

        Their observations mean nothing, even where they look sound. A warning names them too: at
        once on the CPU, and on closing where that would mean waiting for a GPU.
        """
        return self._diverged

    def reset(self, env_ids: EnvIds = None, *, seed: int | None = None) -> dict[str, Tensor]:
        """Reset the chosen worlds, or all at the first call. Returns all worlds' observations."""
        mask = as_mask(env_ids if self._started else None, self.num_envs, self.device)
        if seed is not None:
            self._step_draws.reseed(seed, mask)
        self._started, self._diverged = True, self._diverged & ~mask
        return restart_worlds(self.runtime, mask)

    def step(self, action: Tensor | np.ndarray) -> dict[str, Tensor]:
        """Apply (num_envs, action_size) values, clamped to [-1, 1], and return the observations."""
        if not self._started:
            raise UserError("Call reset() before step().")
        action = self._as_action(action)
        with self._step_draws.next_step():
            obs = self._advance(action)
        if self.device.type == "cpu":
            self._warn_of_divergence()
        return obs

    def overlays(self) -> dict[str, Overlay]:
        return draw_overlays(self.runtime)

    def describe(self) -> dict[str, Any]:
        return super().describe() | self.scene.describe() | describe_terms(self.runtime)

    def close(self) -> None:
        self.scene.close()
        self._warn_of_divergence()

    def _advance(self, action: Tensor) -> dict[str, Tensor]:
        self.runtime.actions.act(action, self.runtime.cfg.substeps)
        obs = move_on(self.runtime)
        now = self.scene.state.diverged | non_finite(action, *obs.values())
        self._unreported = self._unreported | (now & ~self._diverged)
        self._diverged = self._diverged | now
        return obs

    def _warn_of_divergence(self) -> None:
        if self._unreported.any():
            worlds = self._unreported.nonzero()[:, 0].tolist()
            self._unreported = torch.zeros_like(self._unreported)
            warnings.warn(
                f"Worlds {reprlib.repr(worlds)} diverged, and their observations mean nothing "
                "until they are reset. `env.diverged` marks such worlds.",
                RuntimeWarning,
                stacklevel=3,
            )
