"""Tasks written as terms: each term is a function of the runtime, or a class if it has state."""

from unilab_core.contracts.terms import Action, Command, FeedbackAction, Stateful
from unilab_core.managers.actions import ActionTerm
from unilab_core.managers.events import EventTerm
from unilab_core.managers.measures import measured
from unilab_core.managers.metrics import MetricTerm
from unilab_core.managers.observations import ObservationGroup, ObservationTerm
from unilab_core.managers.rewards import RewardTerm
from unilab_core.managers.terminations import TerminationTerm
from unilab_core.managers.terms import Term

__all__ = [
    "Action",
    "ActionTerm",
    "Command",
    "EventTerm",
    "FeedbackAction",
    "MetricTerm",
    "ObservationGroup",
    "ObservationTerm",
    "RewardTerm",
    "Stateful",
    "Term",
    "TerminationTerm",
    "measured",
]
