"""A reinforcement-learning task written as one class."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from unilab_core.config.models import EnvCfg
from unilab_core.contracts.environment import StepOutcome
from unilab_core.envs.array_rl import ArrayRLEnv
from unilab_core.envs.base import physics_log
from unilab_core.errors import UserError
from unilab_core.isolation import Rewindable
from unilab_core.masks import draw_uniform
from unilab_core.sim import Scene, SceneCfg, SimCfg


@dataclass(frozen=True, kw_only=True)
class DirectRLEnvCfg:
    """What a `DirectRLEnv` is built from."""

    scene: SceneCfg
    """The entities and sensors."""
    action_size: int
    """How many values an action has for one world."""
    sim: SimCfg = SimCfg()
    """The solver's settings. A config's `env.sim` applies on top."""
    substeps: int = 1
    """Physics substeps per control step."""
    episode_seconds: float | None = None
    """The time limit, at which an episode is truncated."""


class DirectRLEnv(ArrayRLEnv):
    """A step calls `act`, physics, `terminate`, `reward`, `score` and `observe`, in that order."""

    cfg: DirectRLEnvCfg
    """What the task was built from."""

    def __init__(self, cfg: DirectRLEnvCfg, env: EnvCfg = EnvCfg(), seed: int = 0) -> None:
        if hasattr(self, "substep"):  # It would never be called.
            raise UserError(f"Rename {type(self).__name__}.substep to before_substep.")
        if cfg.substeps < 1:
            raise UserError(f"substeps must be at least 1, not {cfg.substeps}.")
        self.cfg = cfg
        sim = cfg.sim.overridden(env.sim)
        self.scene = Scene(cfg.scene, sim, env.num_envs, env.backend, env.threads)
        super().__init__(
            env,
            rng=torch.Generator(self.scene.device).manual_seed(seed),
            step_dt=sim.dt * cfg.substeps,
            observation_sizes={},
            action_size=cfg.action_size,
            episode_seconds=cfg.episode_seconds,
        )
        self.setup()
        self._rewindable = Rewindable(self.observe, self, self.rng, self.num_envs)
        self._declare_observations({name: obs.shape[1] for name, obs in self._observe().items()})

    def setup(self) -> None:
        """Look up parts of `self.scene` and allocate the task's own state."""

    @abstractmethod
    def act(self, action: Tensor) -> None:
        """Set controls from (num_envs, action_size) values in [-1, 1]."""

    def before_substep(self) -> None:
        """Update controls from the state before every physics substep.

        A task that leaves it out has all of a step's substeps taken in one call to the backend.
        """

    @abstractmethod
    def observe(self) -> Tensor | Mapping[str, Tensor]:
        """(num_envs, size), or such tensors by group.

        At a reset, what the last call did to the task's attributes is taken back, and it is called
        again. So a history that is kept there advances once a step in every env.
        """

    @abstractmethod
    def reward(self, action: Tensor, terminated: Tensor) -> Tensor:
        """(num_envs,). `terminated` includes the worlds whose physics diverged."""

    def terminate(self) -> Tensor:
        """The worlds whose episode fails or completes in this step, (num_envs,) bool."""
        return torch.zeros(self.num_envs, dtype=torch.bool, device=self.device)

    def score(self) -> Mapping[str, Tensor]:
        """Metrics of each world's episode so far, each (num_envs,)."""
        return {}

    def restart(self, mask: Tensor) -> None:
        """Place the masked worlds, which are now at rest in their default pose, and only those."""

    def uniform(self, low: float | Tensor, high: float | Tensor, *shape: int) -> Tensor:
        """Seeded draws from [low, high), (num_envs, *shape)."""
        return draw_uniform(self.rng, low, high, self.num_envs, *shape)

    def describe(self) -> dict[str, Any]:
        """Extend it to say what the task's own observations and actions mean."""
        return super().describe() | self.scene.describe()

    def close(self) -> None:
        self.scene.close()

    def _step_worlds(self, action: Tensor) -> StepOutcome:
        self.act(action)
        has_feedback = type(self).before_substep is not DirectRLEnv.before_substep
        self.scene.step(self.cfg.substeps, self.before_substep if has_feedback else None)
        diverged = self.scene.state.diverged
        terminated = self.terminate().bool() | diverged
        # A NaN in the action would wipe out whatever the task charges for failing.
        reward = self.reward(action.nan_to_num(), terminated).to(torch.float32, copy=True)
        metrics = {name: value.float().nan_to_num(0, 0, 0) for name, value in self.score().items()}
        info = {"metrics": metrics, "log": physics_log(self.scene)}
        return StepOutcome(self._observe(), reward, terminated.clone(), None, diverged, info)

    def _reset_worlds(self, mask: Tensor) -> dict[str, Tensor]:
        self._rewindable.rewind(mask)
        self.scene.reset(mask)
        self.restart(mask)
        return self._observe()

    def _observe(self) -> dict[str, Tensor]:
        """Copies, since a task may well fill one buffer at every step."""
        obs = self._rewindable()
        groups = {"actor": obs} if isinstance(obs, Tensor) else obs
        return {
            name: values.reshape(self.num_envs, -1).to(torch.float32, copy=True)
            for name, values in groups.items()
        }
