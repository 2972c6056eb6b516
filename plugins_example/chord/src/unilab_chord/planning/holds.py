"""Finds when each hand carries which body."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import binary_closing, find_objects, label

from unilab_chord.planning.poses import point_error

_NEAR, _LONGEST_LAPSE, _SHORTEST_HOLD = 0.035, 12, 5
_MOVED, _STIRRED, _LONGEST_STIR = 0.012, 0.003, 8


@dataclass(frozen=True)
class Hold:
    """Frames are control steps, in the order `arrival` ≤ `start` < `end` ≤ `departure`."""

    hand: int
    body: int
    arrival: int
    """When the recorded hand comes near the body."""
    start: int
    """When the body starts to move."""
    end: int
    departure: int
    from_rest: bool
    """Whether the body lies on something at `start`."""


def find_holds(gaps: np.ndarray, poses: np.ndarray, supported: np.ndarray) -> list[Hold]:
    """In order of starting. No hand has two at once.

    `gaps` are metres from each hand to each body, (T, H, B), `poses` the bodies', (T, B, 7), and
    `supported` says whether a body would stay up by itself, (T, B).
    """
    # What is in the air is in some hand, however far off the tracker has put it.
    nearest = gaps == gaps.min(1, keepdims=True)
    near = gaps < _NEAR
    near |= nearest & (~supported & ~near.any(1))[:, None]
    found = []
    for hand, body in np.ndindex(gaps.shape[1:]):
        for first, last in _stretches(near[:, hand, body]):
            start, end = first, last
            if supported[first, body]:
                start += _frames_at_rest(poses[first : last + 1, body])
            if supported[last, body] and (last < len(gaps) - 1 or _ends_still(poses[:, body])):
                end -= _frames_at_rest(poses[first : last + 1, body][::-1])
            if end - start >= min(_SHORTEST_HOLD, len(gaps) - 1):
                found.append(Hold(hand, body, first, start, end, last, supported[start, body]))
    return _one_at_a_time(found, gaps)


def _stretches(flags: np.ndarray) -> list[tuple[int, int]]:
    """The first and last frame of each run of true flags, with short lapses bridged."""
    bridged = flags | binary_closing(flags, np.ones(_LONGEST_LAPSE + 1))
    return [(int(run.start), int(run.stop) - 1) for (run,) in find_objects(label(bridged)[0])]


def _frames_at_rest(poses: np.ndarray) -> int:
    """How long a body stays in the first of its `poses`, tracking noise aside."""
    errors = point_error(poses[0], poses)
    if errors.max() < _MOVED:
        return len(poses)
    moved = int((errors >= _MOVED).argmax())
    return max(int(np.flatnonzero(errors[:moved] < _STIRRED)[-1]), moved - _LONGEST_STIR)


def _ends_still(poses: np.ndarray) -> bool:
    return _frames_at_rest(poses[::-1]) >= _SHORTEST_HOLD


def _one_at_a_time(holds: list[Hold], gaps: np.ndarray) -> list[Hold]:
    """Of two bodies that move near one hand, it holds the one that it is closer to for longer."""

    def closeness(hold: Hold) -> float:
        return np.exp(-gaps[hold.start : hold.end, hold.hand, hold.body] / 0.01).sum()

    kept: list[Hold] = []
    for hold in sorted(holds, key=closeness, reverse=True):
        others = [other for other in kept if other.hand == hold.hand]
        if all(hold.end < other.start or other.end < hold.start for other in others):
            after = max((other.departure for other in others if other.end < hold.start), default=0)
            kept.append(replace(hold, arrival=min(max(hold.arrival, after), hold.start)))
    return sorted(kept, key=lambda hold: (hold.start, hold.hand))
