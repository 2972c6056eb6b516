"""The likely mistakes in a recording, each with the flag that mends it."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from unilab_chord.recordings.capture import Capture
from unilab_chord.recordings.conventions import Conventions
from unilab_chord.recordings.findings import Finding
from unilab_chord.recordings.hand_mistakes import hand_mistakes
from unilab_chord.recordings.resting import Setting, fits_only_this_order, resting_mistakes
from unilab_chord.recordings.scale import scale_mistakes
from unilab_chord.recordings.skeleton import skeleton_mistakes
from unilab_chord.recordings.steadiness import quaternion_mistakes, turns_with_the_hand

NO_TOUCH = "No hand touches an object. Check the units, and the quaternions' order."
_WHICH_ORDER = (
    "The recording does not show the order of its quaternions. Pass --quat wxyz or --quat xyzw, "
    "or give clips.csv a column `quat`."
)


def likely_mistakes(written: Capture, given: Conventions, setting: Setting) -> list[Finding]:
    """Each stage relies on those before it, so the first that finds a sure mistake is the last."""
    free_shapes = setting.shapes[: written.object_pos.shape[1]]
    stages: list[Iterator[Finding]] = [
        _of_hands(written, given, setting),
        scale_mistakes(written.converted(given), free_shapes, given),
        quaternion_mistakes(written, given),
    ]
    if setting.shapes:
        of_order = _unsettled_order(written, given, setting)
        stages.append(chain(resting_mistakes(written, given, setting), of_order))
    found: list[Finding] = []
    for stage in stages:
        found += stage
        if any(finding.stops for finding in found):
            break
    return found


def _unsettled_order(written: Capture, given: Conventions, setting: Setting) -> Iterator[Finding]:
    if given.quat is not None:
        return
    # Tracking never gives exact zeros. These were written as an upright object that may yaw.
    w, x, y, z = np.abs(written.object_quat[0]).T
    is_upright = not (x.any() or y.any()) and (w > z + 1e-6).all()
    if not (
        is_upright
        or turns_with_the_hand(written, given)
        or fits_only_this_order(written, given, setting)
    ):
        yield Finding(_WHICH_ORDER, stops=True)


def _of_hands(written: Capture, given: Conventions, setting: Setting) -> Iterator[Finding]:
    keypoints = written.keypoints()
    for side, points in keypoints.items():
        yield from skeleton_mistakes(side, points, given)
    of_hands = (hand_mistakes(setting.model, side, side in keypoints) for side in written.hands)
    yield from dict.fromkeys(chain(*of_hands))
