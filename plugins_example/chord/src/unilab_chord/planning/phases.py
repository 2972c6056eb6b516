"""When the parts of a hold happen: approach, close, carry, open and leave."""

from dataclasses import dataclass

import numpy as np

from unilab_chord.planning.candidates import Manner
from unilab_chord.planning.holds import Hold
from unilab_chord.planning.poses import ramp

_BLENDING_STEPS = 16


@dataclass(frozen=True)
class Phases:
    """How far each part of a hold has come in each frame, from 0 to 1."""

    engaged: np.ndarray
    """From the recorded hand to the planned one."""
    reached: np.ndarray
    closed: np.ndarray
    squeezed: np.ndarray
    carrying: np.ndarray


def phases_of(frames: np.ndarray, hold: Hold, manner: Manner) -> Phases:
    start, closing, reaching = float(hold.start), manner.closing_steps, manner.reaching_steps
    if hold.from_rest:
        start = min(max(start + manner.delay, 3), hold.end - 1)
        hurry = min(start / (closing + reaching + 3), 1)
        closing, reaching = hurry * closing, hurry * reaching
    ready = min(start - closing - reaching, hold.arrival)
    if hold.start == 0 and not hold.from_rest:  # all of it is over before the first frame
        start = ready = -2
    end = hold.end + 1 if hold.end < frames[-1] else np.inf
    opened = end + manner.closing_steps
    gone = max(opened + manner.reaching_steps, hold.departure)

    def between(rise: tuple[float, float], fall: tuple[float, float]) -> np.ndarray:
        return ramp(frames, *rise) - (ramp(frames, *fall) if end < np.inf else 0)

    return Phases(
        engaged=between((ready - _BLENDING_STEPS, ready), (gone, gone + _BLENDING_STEPS)),
        reached=between(
            (start - closing - reaching, start - closing), (opened, opened + manner.reaching_steps)
        ),
        closed=between((start - closing - 1, start - 0.4 * closing), (end + 1, opened)),
        squeezed=between((start - 0.6 * closing, start), (end, (end + opened) / 2)),
        carrying=between((start - 1, start + 1), (end - 1, end + 1)),
    )
