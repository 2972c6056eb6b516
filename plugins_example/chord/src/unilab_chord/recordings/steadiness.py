"""Tells the order of quaternions: only in the right one does an object turn with the hand."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from unilab_chord.recordings.capture import Capture, HumanHand
from unilab_chord.recordings.conventions import Conventions
from unilab_chord.recordings.findings import Finding
from unilab_chord.recordings.skeleton import palm_turns
from unilab_chord.reference import rotations

_SECONDS, _LEAST_TURN, _LEAST_SPANS = 0.5, 0.1, 5
"""Turns are compared over spans this long, in which the object turns by this many radians."""
_SURE, _LIKELY = 0.55, 0.75
"""The slip in the steadier order, as a share of the slip in the other."""


def other_order(given: Conventions) -> Conventions:
    return replace(given, quat="wxyz" if given.quat == "xyzw" else "xyzw")


def quaternion_mistakes(written: Capture, given: Conventions) -> Iterator[Finding]:
    other = other_order(given)
    for slip, other_slip in _clearly_steadier(written, other):
        yield Finding(
            f"The object turns with the hand only if quaternions are {other.quat}: it slips "
            f"by {np.degrees(slip):.0f}°, not {np.degrees(other_slip):.0f}°. "
            f"Pass --quat {other.quat}.",
            stops=slip < _SURE * other_slip or given.quat is None,
        )
        return


def turns_with_the_hand(written: Capture, given: Conventions) -> bool:
    """Whether an object does so in this order of quaternions, and not in the other."""
    return any(_clearly_steadier(written, given))


def _clearly_steadier(written: Capture, given: Conventions) -> Iterator[tuple[float, float]]:
    """The slip in this order and in the other, of each object that speaks for this one."""
    ours, theirs = written.converted(given), written.converted(other_order(given))
    lag = max(1, min(round(_SECONDS * written.fps), len(written.object_pos) // 3))
    for index in range(written.object_pos.shape[1]):
        # How far the object turns is the same in either order; only the axis differs.
        turns = _changes(rotations(ours.object_quat[:, index]), lag)
        turning = turns > _LEAST_TURN
        if turning.sum() < _LEAST_SPANS:
            continue
        slip, other_slip = (_slip(reading, index, lag, turning) for reading in (ours, theirs))
        # A hand that is not steady in either order may not be holding the object at all.
        if slip < _LIKELY * other_slip and slip < turns[turning].mean():
            yield slip, other_slip


def _slip(capture: Capture, index: int, lag: int, spans: np.ndarray) -> float:
    """Radians by which the object turns within the hand that holds it best, on average."""
    thing = rotations(capture.object_quat[:, index])
    palms = (
        palm_turns(hand.keypoints) if isinstance(hand, HumanHand) else rotations(hand.wrist_quat)
        for hand in capture.hands.values()
    )
    return float(np.min([_changes(palm.inv() * thing, lag) for palm in palms], 0)[spans].mean())


def _changes(turns: Rotation, lag: int) -> np.ndarray:
    return (turns[:-lag].inv() * turns[lag:]).magnitude()
