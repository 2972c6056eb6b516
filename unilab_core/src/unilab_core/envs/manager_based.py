"""Observations and actions with no episodes: for viewing, teleoperation and collecting data."""

from typing import Any

import numpy as np
from torch import Tensor

from unilab_core.config import EnvCfg
from unilab_core.envs.base import BatchedEnv
from unilab_core.errors import UserError
from unilab_core.managers import ManagerEnvCfg, ManagerRuntime
from unilab_core.managers.runtime import describe_terms, draw_overlays, move_on, restart_worlds
from unilab_core.masks import EnvIds, as_mask
from unilab_core.overlays import Overlay


class ManagerBasedEnv(BatchedEnv):
    """A world goes on until it is reset. `episode_seconds`, metrics and logs are not used."""

    def __init__(self, cfg: ManagerEnvCfg, env: EnvCfg = EnvCfg(), seed: int = 0) -> None:
        if cfg.rewards or cfg.terminations:
            raise UserError(
                "ManagerBasedEnv has no rewards or terminations, and this config has "
                f"{', '.join([*cfg.rewards, *cfg.terminations])}. Use ManagerRLEnv."
            )
        self.runtime = runtime = ManagerRuntime(cfg, env, seed)
        self.scene = runtime.scene
        sizes = runtime.observations.sizes, runtime.actions.size
        super().__init__(env.num_envs, runtime.device, runtime.step_dt, *sizes)
        runtime.curricula.update(0)
        self._started = False

    def reset(self, env_ids: EnvIds = None, *, seed: int | None = None) -> dict[str, Tensor]:
        """Reset the chosen worlds, or all at the first call. Returns all worlds' observations."""
        if seed is not None:
            self.runtime.rng.manual_seed(seed)
        mask = as_mask(env_ids if self._started else None, self.num_envs, self.device)
        self._started = True
        return restart_worlds(self.runtime, mask)

    def step(self, action: Tensor | np.ndarray) -> dict[str, Tensor]:
        """Apply (num_envs, action_size) values, clamped to [-1, 1], and return the observations."""
        if not self._started:
            raise UserError("Call reset() before step().")
        self.runtime.actions.act(self._as_action(action), self.runtime.cfg.substeps)
        return move_on(self.runtime)

    def overlays(self) -> dict[str, Overlay]:
        return draw_overlays(self.runtime)

    def describe(self) -> dict[str, Any]:
        return super().describe() | self.scene.describe() | describe_terms(self.runtime)

    def close(self) -> None:
        self.scene.close()
