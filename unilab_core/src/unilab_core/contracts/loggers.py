"""What the trainer tells a logger."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class LoggerSpec:
    """What a logger is built from."""

    folder: Path
    """The run's. Write in it through `unilab_core.runs.Folder`, which follows no link out of it."""
    setup: Any
    """The run's whole config."""
    resumed_at: int | None
    """The checkpoint's environment steps, after which anything logged is void. None for a start."""


class Logger(ABC):
    """Hears of a run's progress, on the first rank. One that raises is dropped, with a warning."""

    @abstractmethod
    def log(self, scalars: Mapping[str, float], environment_steps: int) -> None:
        """Take values by tag, such as `Episode/return`. The tags vary from call to call."""

    def log_evaluation(
        self, scores: Mapping[str, float], environment_steps: int, wall_seconds: float
    ) -> None:
        """Take an evaluation's scores. By default they go to `log`, as `Eval/NAME`."""
        self.log({f"Eval/{name}": score for name, score in scores.items()}, environment_steps)

    def say(self, message: str) -> None:  # noqa: B027
        """Take a line that is meant for the user."""

    def finish(self, summary: Mapping[str, Any]) -> None:  # noqa: B027
        """The run has stopped cleanly, and this is its `summary.json`."""

    def close(self) -> None:  # noqa: B027
        """Release files and connections. It is called however the run ends."""
