"""The config of a task that is written as terms, and of each kind of term."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from torch import Tensor

from unilab_core.errors import UserError
from unilab_core.managers.context import Action
from unilab_core.overlays import Overlay
from unilab_core.sim.model.cfg import SceneCfg, SimCfg


@dataclass(frozen=True)
class Term:
    """A function, called as `func(runtime, **params)`, or a `Stateful` class built that way."""

    func: Callable[..., Any]
    """The function or class. Its first parameter takes the `TermContext`."""
    params: Mapping[str, Any] = field(default_factory=dict)
    """The keyword arguments. A name becomes a handle if the parameter's annotation asks for one."""


@dataclass(frozen=True)
class ActionTerm:
    """One part of the action vector, built as `action(runtime, **params)`."""

    action: Callable[..., Action] | str
    """An `Action` class, or the name of a plugin's state-feedback action."""
    params: Mapping[str, Any] = field(default_factory=dict)
    """The keyword arguments, as for a `Term`."""
    delay: int | tuple[int, int] = 0
    """The latency in control steps. Until the first action arrives, `Action.holding` applies.

    A range, with both ends included, is sampled for each env at each reset. Terms that have the
    same range share the sample.
    """


@dataclass(frozen=True)
class ObservationTerm(Term):
    """An observation.

    `func` returns (num_envs, ...), which is flattened, noised, clipped, scaled and delayed.
    """

    noise: float = 0.0
    """The half-width of additive uniform noise, in the term's own units."""
    scale: float = 1.0
    """The factor on the value, applied after the noise."""
    delay: int | tuple[int, int] = 0
    """The latency in control steps.

    A range, with both ends included, is sampled for each env at each reset. A group's terms that
    have the same range share the sample.
    """
    history: int = 1
    """The number of stacked samples, oldest first. An episode starts with its first repeated."""
    noise_std: float = 0.0
    """The standard deviation of additive Gaussian noise, in the term's own units."""
    clip: tuple[float, float] | None = None
    """The lowest and highest value, in the term's own units, applied after the noise."""


@dataclass(frozen=True)
class ObservationGroup:
    """Observations that are concatenated.

    Trainers read the groups `actor` and, if any, `critic`.
    """

    terms: Mapping[str, ObservationTerm]
    """The terms by name, in the order of their values."""
    extends: str | None = None
    """An earlier group whose values, computed once, come first in this one."""


@dataclass(frozen=True)
class EventTerm(Term):
    """An event, called as `func(runtime, mask, **params)`. It must change only the masked envs."""

    when: Literal["startup", "reset"] | tuple[float, float] = "reset"
    """When the event runs. A pair is the range of seconds between runs, sampled for each env."""


@dataclass(frozen=True)
class TerminationTerm(Term):
    """A condition that ends an episode. `func` returns (num_envs,) bool."""

    time_out: bool = False
    """Whether the episode is truncated and not terminated, so that its value is bootstrapped."""


@dataclass(frozen=True)
class RewardTerm(Term):
    """One term of the reward. `func` returns (num_envs,)."""

    weight: float = field(kw_only=True)
    """The reward per second for a value of 1. A cost takes a negative weight."""


@dataclass(frozen=True)
class MetricTerm(Term):
    """A score for each episode. `func` returns (num_envs,) at each step."""

    reduce: Literal["mean", "min", "max", "last"] = "mean"
    """The reduction from an episode's values to its score."""
    if_diverged: float | None = None
    """The score of an episode that diverges. For None, see `ArrayRLEnv.score_if_diverged`."""
    after_failure: float | None = None
    """The value that a mean counts for each step lost to a failure, so that failing cannot help."""


@dataclass(frozen=True, kw_only=True)
class ManagerEnvCfg:
    """A task written as terms. They run in the order written, and their keys name them in logs."""

    scene: SceneCfg
    """The entities and sensors."""
    sim: SimCfg = SimCfg()
    """The solver's settings. A config's `env.sim` applies on top."""
    substeps: int = 1
    """The number of physics substeps per control step (the decimation)."""
    episode_seconds: float | None = None
    """The time limit in seconds, at which an episode is truncated."""
    commands: Mapping[str, Term] = field(default_factory=dict)
    """The goals that change over time, each a `Command` class."""
    actions: Mapping[str, ActionTerm] = field(default_factory=dict)
    """The parts of the action vector, in order."""
    observations: Mapping[str, ObservationGroup] = field(default_factory=dict)
    """The observation groups, such as `actor` and `critic`."""
    events: Mapping[str, EventTerm] = field(default_factory=dict)
    """The changes to the scene at start-up, at each reset, or at intervals."""
    terminations: Mapping[str, TerminationTerm] = field(default_factory=dict)
    """The conditions that end an episode."""
    rewards: Mapping[str, RewardTerm] = field(default_factory=dict)
    """The reward terms. The reward is dt × Σ weight × term."""
    metrics: Mapping[str, MetricTerm] = field(default_factory=dict)
    """The scores of an episode, which take no part in learning."""
    curricula: Mapping[str, Term] = field(default_factory=dict)
    """The curricula, called as `func(runtime, environment_steps, **params)`.

    A number that one returns is logged as `Curriculum/NAME`. One that changes the task in jumps
    returns its stage, an `int`. One that changes it smoothly returns a float, a tensor or None.
    """
    curriculum_publishers: Sequence[str] = ()
    """The names of publishers from the `unilab_curriculum_publishers` hook."""
    overlays: Mapping[str, Callable[..., Overlay] | Term] = field(default_factory=dict)
    """Functions of the runtime that return overlays for a viewer. A `Term` gives one `params`."""
    logs: Sequence[Callable[..., Mapping[str, Any]] | Term] = ()
    """Functions of the runtime, called after the rewards, whose entries join `info["log"]`."""
    cases: Sequence[str] = ()
    """The names of what an evaluation scores separately, such as recordings."""
    records: Mapping[str, Callable[..., Tensor] | Term] = field(default_factory=dict)
    """Functions of the runtime that give a dataset's extra columns, by the columns' names."""
    record_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The name of each value in a record, such as its joint, for the records that have names."""


_TERM_TYPES = {
    "commands": Term,
    "actions": ActionTerm,
    "observations": ObservationGroup,
    "events": EventTerm,
    "terminations": TerminationTerm,
    "rewards": RewardTerm,
    "metrics": MetricTerm,
    "curricula": Term,
}


def check_term_types(cfg: ManagerEnvCfg) -> None:
    """Refuse a bare function, or a term in another kind's section."""
    for section, kind in _TERM_TYPES.items():
        _require_all(kind, section, getattr(cfg, section))
    for name, group in cfg.observations.items():
        _require_all(ObservationTerm, f"observations.{name}", group.terms)


def _require_all(kind: type, section: str, terms: object) -> None:
    if not isinstance(terms, Mapping):
        raise UserError(f"{section}: must be a dictionary of {kind.__name__} by name.")
    for name, term in terms.items():
        if not isinstance(term, kind):
            raise UserError(
                f"{section}.{name}: must be of type {kind.__name__}, not {type(term).__name__}."
            )
