"""What the checks of a recording have to say."""

from dataclasses import dataclass

import numpy as np

_MOST_SPANS = 4


@dataclass(frozen=True)
class Finding:
    message: str
    stops: bool = False
    """Whether the evidence is strong enough to refuse the recording. If not, it is a notice."""


def runs(flags: np.ndarray) -> np.ndarray:
    """The first and last frame of each run of true (T,) flags, (runs, 2)."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2) - [0, 1]


def in_frames(flags: np.ndarray, start: int = 0) -> str:
    """Name the true (T,) flags, such as "in frames 3, 7–9", counting from `start`."""
    spans = [
        str(first) if first == last else f"{first}–{last}" for first, last in runs(flags) + start
    ]
    more = f" and {len(spans) - _MOST_SPANS} more stretches" if len(spans) > _MOST_SPANS else ""
    return f"in frame{'s' * (int(flags.sum()) > 1)} {', '.join(spans[:_MOST_SPANS])}{more}"
