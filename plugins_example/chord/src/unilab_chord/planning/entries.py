"""A candidate's record in the search: its trials, and the merit that follows from them."""

from dataclasses import dataclass, field
from typing import NamedTuple

from unilab_chord.planning.candidates import Candidate
from unilab_chord.planning.schedule import Schedule
from unilab_chord.planning.worlds import CALM

_NEARLY_ALWAYS = 0.94
_DEPARTURE_WEIGHT = 3.0
"""The share of merit lost for each metre between the planned hand and the recorded one."""


class Trial(NamedTuple):
    passed: bool
    value: float
    """From 0 to 1. It also ranks the trials that did not pass."""
    frames: int
    failure: int
    error: float
    """The MPPE, in metres."""
    worst_frame: int


@dataclass(eq=False)
class Entry:
    candidate: Candidate
    schedule: Schedule
    family: int
    """Shared by a fresh candidate and all that descend from it."""
    trials: list[Trial] = field(default_factory=list)
    """One for each world met, in order."""
    merit: float = 0.0

    def met(self, calm: bool) -> list[Trial]:
        return [trial for trial, kind in zip(self.trials, CALM, strict=False) if kind == calm]

    def misses(self, calm: bool) -> int:
        return sum(not trial.passed for trial in self.met(calm))

    def pass_rate(self, calm: bool) -> float:
        return 1 - self.misses(calm) / len(self.met(calm))

    @property
    def holds(self) -> bool:
        return len(self.trials) == len(CALM) and self.pass_rate(calm=True) > _NEARLY_ALWAYS

    def update_merit(self) -> None:
        """The expected value, with doubt about the kinds of world that it has seldom met."""
        calm, disturbed = ([trial.value for trial in self.met(kind)] for kind in (True, False))
        in_calm = (sum(calm) + 0.5 * 0.6 * calm[0]) / (len(calm) + 0.5)
        in_disturbed = (sum(disturbed) + 0.5 * in_calm) / (len(disturbed) + 1)
        self.merit = (
            (in_calm + in_disturbed) / 2 * (1 - _DEPARTURE_WEIGHT * self.candidate.departure)
        )

    def sure_merit(self, doubt: float = 0.6) -> float:
        """Lower for few trials, so that one lucky trial counts for little."""
        return self.merit * (1 - doubt / len(self.trials) ** 0.5)
