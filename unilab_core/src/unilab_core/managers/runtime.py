"""The runtime, which builds a scene and its managers, and the managers of events and curricula."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor

from unilab_core import plugins
from unilab_core.config.models import EnvCfg
from unilab_core.errors import UserError, look_up
from unilab_core.managers.actions import ActionManager
from unilab_core.managers.binding import bind, bind_reader, require_range, term_errors
from unilab_core.managers.cfg import EventTerm, ManagerEnvCfg, Term, check_term_types
from unilab_core.managers.context import Command, Commands, Slider, TermContext
from unilab_core.managers.isolation import rng_substream
from unilab_core.managers.observations import ObservationManager
from unilab_core.managers.outcomes import MetricManager, RewardManager, TerminationManager
from unilab_core.managers.overrides import apply_extensions, apply_overrides
from unilab_core.masks import assign, maybe_any
from unilab_core.overlays import Overlay
from unilab_core.sim.scene import Scene


class EventManager:
    """Runs the event terms at start-up, at each reset, or at their intervals."""

    def __init__(self, runtime: TermContext, cfg: Mapping[str, EventTerm]) -> None:
        self._runtime = runtime
        self._on_reset, self._periodic = [], []
        all_envs = torch.ones(runtime.num_envs, dtype=torch.bool, device=runtime.device)
        for name, term in cfg.items():
            event = bind(runtime, f"events.{name}", term)
            with term_errors(f"events.{name}"):
                # A call with an empty mask changes nothing, but shows mistakes early.
                rng_state = runtime.rng.get_state()
                event(~all_envs)
                runtime.rng.set_state(rng_state)
                if not isinstance(term.when, str):
                    require_range("`when`, if not 'startup' or 'reset',", term.when)
                    self._periodic.append((event, term.when, self._sample_interval(term.when)))
                elif term.when == "reset":
                    self._on_reset.append(event)
                elif term.when == "startup":
                    event(all_envs)
                else:
                    raise UserError("`when` is 'startup', 'reset' or a range of seconds.")

    def reset(self, mask: Tensor) -> None:
        for event in self._on_reset:
            event(mask)
        for _, interval, steps_left in self._periodic:
            assign(steps_left, mask, self._sample_interval(interval))

    def advance(self) -> None:
        for index, (event, interval, steps_left) in enumerate(self._periodic):
            due = steps_left.sub_(1) <= 0
            if maybe_any(due):
                with rng_substream(self._runtime.rng, f"events.{index}"):
                    event(due)
                    assign(steps_left, due, self._sample_interval(interval))

    def _sample_interval(self, interval: tuple[float, float]) -> Tensor:
        return (self._runtime.uniform(*interval) / self._runtime.step_dt).round().long()


class CurriculumManager:
    """Runs the curriculum terms and their publishers."""

    def __init__(
        self, runtime: TermContext, cfg: Mapping[str, Term], publishers: Sequence[str]
    ) -> None:
        self._terms = {name: bind(runtime, f"curricula.{name}", term) for name, term in cfg.items()}
        self._values: dict[str, Any] = {}
        self._checked = False
        self._publishers = [
            bind_reader(
                runtime,
                f"curriculum_publishers.{name}",
                plugins.resolve("unilab_curriculum_publishers", name),
            )
            for name in publishers
        ]

    def update(self, environment_steps: int) -> tuple[int, ...]:
        """Run the terms, and return the stages of those that have stages."""
        for name, term in self._terms.items():
            with nullcontext() if self._checked else term_errors(f"curricula.{name}"):
                self._values[name] = value = term(environment_steps)
                if not isinstance(value, Real | Tensor | None):
                    raise UserError(f"must return a number or None, not {type(value).__name__}.")
        self._checked = True
        return tuple(int(value) for value in self._values.values() if isinstance(value, Integral))

    def publish(self) -> dict[str, float | Tensor]:
        """Return what the terms last returned, and the publishers' values, by tag."""
        values = {name: value for name, value in self._values.items() if value is not None}
        for publisher in self._publishers:
            values |= publisher()
        return {f"Curriculum/{key.removeprefix('Curriculum/')}": values[key] for key in values}


class ManagerRuntime(TermContext):
    """A task's scene and managers. The environment that holds it steps and resets it."""

    cfg: ManagerEnvCfg
    """The task's config, with the `env` section's overrides applied to its terms."""
    is_extended: bool
    """Whether `tasks.extend` has edited the config."""
    actions: ActionManager
    terminations: TerminationManager
    rewards: RewardManager
    observations: ObservationManager
    events: EventManager
    metrics: MetricManager
    curricula: CurriculumManager
    overlays: dict[str, Callable[[], Overlay]]
    """The config's overlays, bound to their handles."""
    records: dict[str, Callable[[], Tensor]]
    """The config's records, bound to their handles."""

    def __init__(self, cfg: ManagerEnvCfg, env: EnvCfg, seed: int) -> None:
        cfg, self.is_extended = apply_extensions(cfg, env), bool(env.extensions)
        if cfg.substeps < 1:
            raise UserError(f"substeps must be at least 1, not {cfg.substeps}.")
        check_term_types(cfg)
        self.cfg = cfg = apply_overrides(cfg, env)
        self.scene = Scene(
            cfg.scene, cfg.sim.overridden(env.sim), env.num_envs, env.backend, env.threads
        )
        self.num_envs, self.device = env.num_envs, self.scene.device
        self.step_dt = cfg.sim.dt * cfg.substeps
        self.rng = torch.Generator(self.device).manual_seed(seed)
        self.case = torch.arange(self.num_envs, device=self.device) % max(len(cfg.cases), 1)
        self.stateful = {}
        self.logs = []
        self._steering: dict[str, Tensor] = {}

        self.commands, self.actions = Commands(), ActionManager(self)
        for name, term in cfg.commands.items():
            self.commands.terms[name] = command = bind(self, f"commands.{name}", term)
            if not isinstance(command, Command):
                raise UserError(f"commands.{name}: must be a subclass of Command.")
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

    def finish_step(self) -> dict[str, Tensor]:
        """Advance the commands, run the periodic events, and return the observations."""
        for name, command in self.commands.terms.items():
            with rng_substream(self.rng, f"commands.{name}"):
                command.advance()
            self._keep_steering(command, name)
        self.events.advance()
        return self.observations.observe()

    def reset_envs(self, mask: Tensor) -> dict[str, Tensor]:
        """Reset the scene, the events and the terms in the masked envs, and return observations."""
        self.observations.rewind(mask)
        self.scene.reset(mask)
        self.events.reset(mask)
        for path, term in self.stateful.items():
            try:
                term.reset(mask)
            except Exception as error:
                error.add_note(f"It was raised while {path} was reset.")
                raise
        for name, command in self.commands.terms.items():
            self._keep_steering(command, name)
        self.actions.reset(mask)
        self.metrics.reset(mask)
        return self.observations.observe(mask)

    def sliders(self) -> dict[str, Sequence[Slider]]:
        """Return the sliders of each command that has any."""
        found = {name: command.sliders() for name, command in self.commands.terms.items()}
        return {name: sliders for name, sliders in found.items() if sliders}

    def steer(self, command: str, values: Sequence[float] | None) -> None:
        """Hold a command at its sliders' `values`, or with None let it go."""
        count = len(look_up("command with sliders", command, self.sliders()))
        if values is None:
            self._steering.pop(command, None)
        elif len(values) != count:
            raise UserError(f"The command {command!r} has {count} sliders, not {len(values)}.")
        else:
            self._steering[command] = torch.tensor(values, dtype=torch.float32, device=self.device)

    def _keep_steering(self, command: Command, name: str) -> None:
        if name in self._steering:
            command.steer(self._steering[name].repeat(self.num_envs, 1))

    def describe(self) -> dict[str, Any]:
        """Describe the scene, the observations and the actions."""
        terms = {"observations": self.observations.describe(), "actions": self.actions.describe()}
        return self.scene.describe() | terms
