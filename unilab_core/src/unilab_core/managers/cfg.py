"""A task written as terms."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from unilab_core.contracts.overlays import Overlay
from unilab_core.errors import UserError
from unilab_core.managers.actions import ActionTerm
from unilab_core.managers.events import EventTerm
from unilab_core.managers.metrics import MetricTerm
from unilab_core.managers.observations import ObservationGroup, ObservationTerm
from unilab_core.managers.rewards import RewardTerm
from unilab_core.managers.terminations import TerminationTerm
from unilab_core.managers.terms import Term
from unilab_core.sim import SceneCfg, SimCfg


@dataclass(frozen=True, kw_only=True)
class ManagerEnvCfg:
    """Terms run in the order written, and their keys are their names in logs and in `info`."""

    scene: SceneCfg
    """The entities and sensors."""
    sim: SimCfg = SimCfg()
    """The solver's settings. A config's `env.sim` applies on top."""
    substeps: int = 1
    """Physics substeps per control step."""
    episode_seconds: float | None = None
    """The time limit, at which an episode is truncated."""
    commands: Mapping[str, Term] = field(default_factory=dict)
    """Goals that change over time, each a `Command` class."""
    actions: Mapping[str, ActionTerm] = field(default_factory=dict)
    """The parts of the action vector, in order."""
    observations: Mapping[str, ObservationGroup] = field(default_factory=dict)
    """Groups of observations, such as `actor` and `critic`."""
    events: Mapping[str, EventTerm] = field(default_factory=dict)
    """Changes to the world: at start-up, at each reset, or every so often."""
    terminations: Mapping[str, TerminationTerm] = field(default_factory=dict)
    """What ends an episode."""
    rewards: Mapping[str, RewardTerm] = field(default_factory=dict)
    """The reward is dt × Σ weight × term."""
    metrics: Mapping[str, MetricTerm] = field(default_factory=dict)
    """Figures that judge an episode and take no part in learning."""
    curricula: Mapping[str, Term] = field(default_factory=dict)
    """Called as `func(runtime, environment_steps, **params)`. Each returns its stage or None.

    A stage is an integer that changes when the task jumps. It is not logged.
    """
    curriculum_publishers: Sequence[str] = ()
    """Names from the `unilab_curriculum_publishers` hook."""
    overlays: Mapping[str, Callable[..., Overlay] | Term] = field(default_factory=dict)
    """Functions of the runtime that only a viewer calls. A `Term` gives one its params."""
    logs: Sequence[Callable[..., Mapping[str, Any]] | Term] = ()
    """Functions of the runtime, called after the rewards, whose entries join `info["log"]`."""
    cases: Sequence[str] = ()
    """The names of what an evaluation scores apart, such as recordings. See `TermContext.case`."""
    records: Mapping[str, Callable[..., Tensor] | Term] = field(default_factory=dict)
    """Functions of the runtime that only the writer of a dataset calls, by their columns' names."""


_KINDS = {
    "commands": Term,
    "actions": ActionTerm,
    "observations": ObservationGroup,
    "events": EventTerm,
    "terminations": TerminationTerm,
    "rewards": RewardTerm,
    "metrics": MetricTerm,
    "curricula": Term,
}


def check_kinds(cfg: ManagerEnvCfg) -> None:
    """Refuse a bare function, or a term in another kind's section."""
    for section, kind in _KINDS.items():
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
