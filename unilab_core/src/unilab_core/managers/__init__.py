"""Tasks written as terms. A term is a function of the runtime, or a class if it has state."""

from unilab_core.managers.cfg import (
    ActionTerm,
    EventTerm,
    MetricTerm,
    ObservationGroup,
    ObservationTerm,
    RewardTerm,
    Term,
    TerminationTerm,
)
from unilab_core.managers.context import Action, Command, FeedbackAction, Slider, Stateful
from unilab_core.managers.observations import measured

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
    "Slider",
    "Stateful",
    "Term",
    "TerminationTerm",
    "measured",
]
