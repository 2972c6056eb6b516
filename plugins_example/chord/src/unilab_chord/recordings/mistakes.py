"""The likely mistakes in a recording, each with the flag that mends it."""

from collections.abc import Iterator
from itertools import chain

from unilab_chord.recordings.capture import Capture
from unilab_chord.recordings.conventions import Conventions
from unilab_chord.recordings.findings import Finding
from unilab_chord.recordings.hand_mistakes import hand_mistakes
from unilab_chord.recordings.resting import Setting, resting_mistakes
from unilab_chord.recordings.scale import scale_mistakes
from unilab_chord.recordings.skeleton import skeleton_mistakes
from unilab_chord.recordings.steadiness import quaternion_mistakes

NO_TOUCH = "No hand touches an object. Check the units, and the quaternions' order."


def likely_mistakes(written: Capture, given: Conventions, setting: Setting) -> list[Finding]:
    """Each stage relies on those before it, so the first that finds a sure mistake is the last."""
    free_shapes = setting.shapes[: written.object_pos.shape[1]]
    stages = [
        _of_hands(written, given, setting),
        scale_mistakes(written.converted(given), free_shapes, given),
        quaternion_mistakes(written, given),
    ]
    if setting.shapes:
        stages.append(resting_mistakes(written, given, setting))
    found: list[Finding] = []
    for stage in stages:
        found += stage
        if any(finding.stops for finding in found):
            break
    return found


def _of_hands(written: Capture, given: Conventions, setting: Setting) -> Iterator[Finding]:
    keypoints = written.keypoints()
    for side, points in keypoints.items():
        yield from skeleton_mistakes(side, points, given)
    of_hands = (hand_mistakes(setting.model, side, side in keypoints) for side in written.hands)
    yield from dict.fromkeys(chain(*of_hands))
