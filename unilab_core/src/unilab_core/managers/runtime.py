"""Assembles a scene and its managers."""

from typing import Any

import torch
from torch import Tensor

from unilab_core.config import EnvCfg
from unilab_core.errors import UserError
from unilab_core.managers.actions import ActionManager
from unilab_core.managers.cfg import ManagerEnvCfg, check_kinds
from unilab_core.managers.commands import CommandManager
from unilab_core.managers.curricula import CurriculumManager
from unilab_core.managers.events import EventManager
from unilab_core.managers.metrics import MetricManager
from unilab_core.managers.observations import ObservationManager
from unilab_core.managers.rewards import RewardManager
from unilab_core.managers.terminations import TerminationManager
from unilab_core.managers.terms import Stateful
from unilab_core.masks import draw_uniform
from unilab_core.overlays import Overlay
from unilab_core.sim import Scene


class ManagerRuntime:
    """What every term receives. The environment that holds it does the stepping and resetting."""

    def __init__(self, cfg: ManagerEnvCfg, env: EnvCfg, seed: int) -> None:
        if cfg.substeps < 1:
            raise UserError(f"substeps must be at least 1, not {cfg.substeps}.")
        check_kinds(cfg)
        self.cfg = cfg
        self.scene = Scene(
            cfg.scene, cfg.sim.overridden(env.sim), env.num_envs, env.backend, env.threads
        )
        self.num_envs, self.device = env.num_envs, self.scene.device
        self.step_dt = cfg.sim.dt * cfg.substeps
        """Seconds per control step."""
        self.rng = torch.Generator(self.device).manual_seed(seed)
        """The only source of randomness that terms should use."""
        self.stateful: dict[str, Stateful] = {}
        """Every term with state, by its path in the config, in the order of resetting."""

        # A term may read any manager that is built before its own.
        self.commands = CommandManager(self, cfg.commands)
        self.actions = ActionManager(self, cfg.actions)
        self.events = EventManager(self, cfg.events)
        self.terminations = TerminationManager(self, cfg.terminations)
        self.rewards = RewardManager(self, cfg.rewards)
        self.metrics = MetricManager(self, cfg.metrics)
        self.observations = ObservationManager(self, cfg.observations)
        self.curricula = CurriculumManager(self, cfg.curricula, cfg.curriculum_publishers)

    def uniform(self, low: float | Tensor, high: float | Tensor, *shape: int) -> Tensor:
        """Seeded draws from [low, high), (num_envs, *shape)."""
        return draw_uniform(self.rng, low, high, self.num_envs, *shape)


def move_on(runtime: ManagerRuntime) -> dict[str, Tensor]:
    """How a step ends in every environment that holds a runtime. Returns the observations."""
    runtime.commands.advance()
    runtime.events.advance()
    return runtime.observations.observe()


def restart_worlds(runtime: ManagerRuntime, mask: Tensor) -> dict[str, Tensor]:
    """The order of a reset in every environment that holds a runtime. Returns the observations."""
    runtime.scene.reset(mask)
    runtime.events.reset(mask)
    for path, term in runtime.stateful.items():
        try:
            term.reset(mask)
        except Exception as error:
            error.add_note(f"It was raised while {path} was reset.")
            raise
    runtime.actions.reset(mask)
    runtime.metrics.reset(mask)
    return runtime.observations.observe(mask)


def draw_overlays(runtime: ManagerRuntime) -> dict[str, Overlay]:
    return {name: draw(runtime) for name, draw in runtime.cfg.overlays.items()}


def describe_terms(runtime: ManagerRuntime) -> dict[str, Any]:
    return {"observations": runtime.observations.describe(), "actions": runtime.actions.describe()}
