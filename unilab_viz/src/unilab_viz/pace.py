"""Keeps steps in time with the clock, and measures how well that goes."""

import math

_MOST_SECONDS_BEHIND = 0.1
_MEASURED_SECONDS = 1.0
_NEAR_ENOUGH = 0.9


class Pace:
    """Speeds are simulated seconds per real one, and `now` is a monotonic clock's."""

    def __init__(self, step_dt: float) -> None:
        self._step_dt, self.speed = step_dt, 1.0
        self.rest()

    def rest(self) -> None:
        """Forget the steps so far, as after a pause."""
        self.due = self._since = -math.inf
        self._steps = 0
        self.falls_to: float | None = None
        """The true speed, where it is short of `speed`."""

    def set_speed(self, speed: float) -> None:
        self.speed = speed
        self.rest()

    def tick(self, now: float) -> None:
        """A step begins."""
        if self.due == -math.inf:
            self.due = self._since = now
        elif now >= self._since + _MEASURED_SECONDS:
            reached = self._steps * self._step_dt / (now - self._since)
            self.falls_to = reached if reached < _NEAR_ENOUGH * self.speed else None
            self._since, self._steps = now, 0
        self._steps += 1
        self.due = max(self.due + self._step_dt / self.speed, now - _MOST_SECONDS_BEHIND)
