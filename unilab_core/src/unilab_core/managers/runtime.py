"""Assembles a scene and its managers."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from unilab_core.config.models import EnvCfg
from unilab_core.contracts.overlays import Overlay
from unilab_core.errors import UserError
from unilab_core.managers.actions import ActionManager
from unilab_core.managers.cfg import ManagerEnvCfg, check_kinds
from unilab_core.managers.commands import CommandManager
from unilab_core.managers.context import TermContext
from unilab_core.managers.curricula import CurriculumManager
from unilab_core.managers.events import EventManager
from unilab_core.managers.metrics import MetricManager
from unilab_core.managers.observations import ObservationManager
from unilab_core.managers.rewards import RewardManager
from unilab_core.managers.terminations import TerminationManager
from unilab_core.managers.terms import bind_reader
from unilab_core.managers.tuning import tuned
from unilab_core.masks import draw_uniform
from unilab_core.sim import Scene


class ManagerRuntime(TermContext):
    """A task's scene and managers. The environment that holds it steps and resets it."""

    cfg: ManagerEnvCfg
    """What the task was built from, with the config's changes to its terms."""
    commands: CommandManager
    actions: ActionManager
    terminations: TerminationManager
    rewards: RewardManager
    observations: ObservationManager
    events: EventManager
    """Runs the event terms, for the environment."""
    metrics: MetricManager
    """Keeps each episode's scores, for the environment."""
    curricula: CurriculumManager
    """Runs the curricula and their publishers, for the environment."""
    overlays: dict[str, Callable[[], Overlay]]
    """The config's overlays, bound to their handles."""
    records: dict[str, Callable[[], Tensor]]
    """The config's records, bound to their handles."""
    logs: list[Callable[[], Mapping[str, Any]]]
    """The config's logs, bound to their handles."""

    def __init__(self, cfg: ManagerEnvCfg, env: EnvCfg, seed: int) -> None:
        if cfg.substeps < 1:
            raise UserError(f"substeps must be at least 1, not {cfg.substeps}.")
        check_kinds(cfg)
        self.cfg = cfg = tuned(cfg, env)
        self.scene = Scene(
            cfg.scene, cfg.sim.overridden(env.sim), env.num_envs, env.backend, env.threads
        )
        self.num_envs, self.device = env.num_envs, self.scene.device
        self.step_dt = cfg.sim.dt * cfg.substeps
        self.rng = torch.Generator(self.device).manual_seed(seed)
        self.case = torch.arange(self.num_envs, device=self.device) % max(len(cfg.cases), 1)
        self.stateful = {}
        self.logs = []

        # These two exist before their terms do, so that a term may take an earlier one of its kind.
        self.commands, self.actions = CommandManager(self), ActionManager(self)
        self.commands.build(cfg.commands)
        self.actions.build(cfg.actions)
        self.events = EventManager(self, cfg.events)
        self.terminations = TerminationManager(self, cfg.terminations)
        self.rewards = RewardManager(self, cfg.rewards, env.rewards)
        self.metrics = MetricManager(self, cfg.metrics, cfg.episode_seconds)
        self.observations = ObservationManager(self, cfg.observations)
        self.curricula = CurriculumManager(self, cfg.curricula, cfg.curriculum_publishers)
        self.overlays = {
            name: bind_reader(self, f"overlays.{name}", draw) for name, draw in cfg.overlays.items()
        }
        self.records = {
            name: bind_reader(self, f"records.{name}", read) for name, read in cfg.records.items()
        }
        self.logs += [bind_reader(self, f"logs.{index}", log) for index, log in enumerate(cfg.logs)]

    def uniform(self, low: float | Tensor, high: float | Tensor, *shape: int) -> Tensor:
        return draw_uniform(self.rng, low, high, self.num_envs, *shape)


def move_on(runtime: ManagerRuntime) -> dict[str, Tensor]:
    """How a step ends in every environment that holds a runtime. Returns the observations."""
    runtime.commands.advance()
    runtime.events.advance()
    return runtime.observations.observe()


def restart_worlds(runtime: ManagerRuntime, mask: Tensor) -> dict[str, Tensor]:
    """The order of a reset in every environment that holds a runtime. Returns the observations."""
    runtime.observations.rewind(mask)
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
    return {name: draw() for name, draw in runtime.overlays.items()}


def describe_terms(runtime: ManagerRuntime) -> dict[str, Any]:
    return {"observations": runtime.observations.describe(), "actions": runtime.actions.describe()}
