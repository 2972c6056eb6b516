"""A reinforcement-learning task written as one class."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from unilab_core.config.models import EnvCfg
from unilab_core.envs.base import ArrayRLEnv, StepOutcome, physics_log
from unilab_core.errors import UserError
from unilab_core.managers.isolation import RewindableObservation
from unilab_core.masks import sample_uniform
from unilab_core.sim.model.cfg import SceneCfg, SimCfg
from unilab_core.sim.scene import Scene


@dataclass(frozen=True, kw_only=True)
class DirectRLEnvCfg:
    """The config from which a `DirectRLEnv` is built."""

    scene: SceneCfg
    """The entities and sensors."""
    action_size: int
    """The number of action values for one env."""
    sim: SimCfg = SimCfg()
    """The solver's settings. A config's `env.sim` applies on top."""
    substeps: int = 1
    """The number of physics substeps per control step (the decimation)."""
    episode_seconds: float | None = None
    """The time limit in seconds, at which an episode is truncated."""


class DirectRLEnv(ArrayRLEnv):
    """A task written as one class, whose subclass defines at least `act`, `reward` and `observe`.

    A step runs `act`, physics, `terminate`, `reward`, `score` and `observe`, in that order.
    """

    cfg: DirectRLEnvCfg
    """The config that the task was built from."""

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
        self._rewindable = RewindableObservation(self.observe, self, self.rng, self.num_envs)
        self._declare_observations({name: obs.shape[1] for name, obs in self._observe().items()})

    def setup(self) -> None:
        """Look up parts of `self.scene` and allocate the task's own state."""

    @abstractmethod
    def act(self, action: Tensor) -> None:
        """Set controls from (num_envs, action_size) values in [-1, 1]."""

    def before_substep(self) -> None:
        """Update controls from the state before every physics substep.

        If a task does not define it, all of a step's substeps are taken in one call to the backend.
        """

    @abstractmethod
    def observe(self) -> Tensor | Mapping[str, Tensor]:
        """Return the observations, (num_envs, size), or such tensors by group.

        At a reset, the last call's changes to the task's attributes are undone, and it is called
        again. So a history that is kept in attributes advances once a step in every env.
        """

    @abstractmethod
    def reward(self, action: Tensor, terminated: Tensor) -> Tensor:
        """Return the reward, (num_envs,). `terminated` includes the envs whose physics diverged."""

    def terminate(self) -> Tensor:
        """Return the envs whose episode fails or completes in this step, (num_envs,) bool."""
        return torch.zeros(self.num_envs, dtype=torch.bool, device=self.device)

    def score(self) -> Mapping[str, Tensor]:
        """Return the metrics of each env's episode so far, each (num_envs,)."""
        return {}

    def restart(self, mask: Tensor) -> None:
        """Set the initial state of the masked envs, which are at rest in their default pose."""

    def uniform(self, low: float | Tensor, high: float | Tensor, *shape: int) -> Tensor:
        """Sample uniformly from [low, high) with `rng`, (num_envs, *shape)."""
        return sample_uniform(self.rng, low, high, self.num_envs, *shape)

    def describe(self) -> dict[str, Any]:
        """Describe the task. Extend it to say what the observations and actions mean."""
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
        """Return copies of the observations, since a task may refill one buffer at every step."""
        obs = self._rewindable()
        groups = {"actor": obs} if isinstance(obs, Tensor) else obs
        return {
            name: values.reshape(self.num_envs, -1).to(torch.float32, copy=True)
            for name, values in groups.items()
        }
