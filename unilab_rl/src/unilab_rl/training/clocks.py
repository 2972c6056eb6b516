"""The three counters of a run. The trainer owns them; everything else is told."""

from dataclasses import dataclass


@dataclass
class Clocks:
    environment_steps: int = 0
    """Transitions collected, summed over worlds. Budgets, curricula and logs use it."""
    iterations: int = 0
    """Vector steps."""
    updates: int = 0
    """Critic updates. Learning-rate schedules use it."""


def crossed(before: int, after: int, period: int) -> bool:
    """Whether a counter passed a multiple of `period` on its way from `before` to `after`."""
    return period > 0 and after // period > before // period
