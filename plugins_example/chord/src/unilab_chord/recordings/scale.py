"""Whether the sizes of objects, and of a robot hand's motion, are believable."""

from collections.abc import Iterator, Sequence

import numpy as np

from unilab_chord.recordings.capture import Capture, RobotHand
from unilab_chord.recordings.conventions import METRES, Conventions
from unilab_chord.recordings.findings import Finding
from unilab_chord.recordings.objects import MAX_SIZE_METRES, Shape
from unilab_chord.reference import rotations

_FAR, _USUAL_DISTANCE = 2.0, (0.03, 0.3)
"""Metres from a wrist to an object, where they come closest."""
_TINY, _LARGE, _USUAL_SIZE = 0.006, 1.5, (0.015, 0.5)
_MOST_RADIANS = 7.0


def scale_mistakes(
    capture: Capture, shapes: Sequence[Shape], given: Conventions
) -> Iterator[Finding]:
    """`capture` is converted. `shapes` are those of its free objects, or none if unknown."""
    for side, hand in capture.hands.items():
        if isinstance(hand, RobotHand) and (most := abs(hand.finger_pos).max()) > _MOST_RADIANS:
            yield Finding(f"{side}_finger_pos reaches {most:.0f}; give it in radians.", stops=True)
    wrists = np.stack([hand.wrist_pos for hand in capture.hands.values()], 1)
    local = []  # for each object, the wrists in its frame
    for pos, quat in zip(
        capture.object_pos.swapaxes(0, 1), capture.object_quat.swapaxes(0, 1), strict=True
    ):
        local.append((wrists - pos[:, None]) @ rotations(quat).as_matrix())
    # A mesh may lie far from its origin, or be in other units, so either may be the object's place.
    offsets = local + [at - s.vertices.mean(0) for at, s in zip(local, shapes, strict=False)]
    distance = float(np.linalg.norm(offsets, axis=-1).min())
    units = given.units_that_fit(distance, *_USUAL_DISTANCE)
    by_bones = bool(capture.keypoints())
    if distance > _FAR or (distance < _TINY and given.units != "m" and not by_bones):
        advice = "Give hands and objects in one world frame, and in the same --units."
        if units and not by_bones:
            advice = f"Pass --units {units}."
        yield Finding(
            f"The wrist comes no nearer to an object than {distance:.3g} m. {advice}", stops=True
        )
        return
    for shape, at in zip(shapes, local, strict=False):
        yield from _wrong_size(shape, at, given)


def _wrong_size(shape: Shape, wrists_b: np.ndarray, given: Conventions) -> Iterator[Finding]:
    low, high = shape.vertices.min(0), shape.vertices.max(0)
    size = float((high - low).max())
    if _TINY <= size <= _LARGE:
        return
    margin = 0.1 * size
    engulfs = ((low - margin < wrists_b) & (wrists_b < high + margin)).all()
    units = given.units_that_fit(size, *_USUAL_SIZE)
    how = f"scale the mesh by {METRES[units] / METRES[given.units]:g}" if units else "rescale it"
    yield Finding(
        f"{shape.name} is {size:.3g} m long, with the arrays in {given.units}. "
        f"--units applies to both, so if the mesh is in {units or 'other units'}, {how}.",
        # A broom is long but slender, and a bead in metres may be meant.
        stops=bool(
            size > MAX_SIZE_METRES
            or (size < _TINY and given.units != "m")
            or (engulfs and np.median(high - low) > _LARGE)
        ),
    )
