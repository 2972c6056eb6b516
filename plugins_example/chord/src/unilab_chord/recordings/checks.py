"""Finds the likely mistakes in a recording, each with the flag that corrects it.

The checks are fast, and run before any retargeting or decomposition.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from unilab_chord.hands.drafting import check_spec
from unilab_chord.hands.models import HandModel
from unilab_chord.recordings.arrays import (
    KEYPOINT_ORDERS,
    METERS_PER_UNIT,
    ArrayReader,
    Capture,
    Conventions,
    Finding,
    HumanHand,
    RobotHand,
    check_names,
    read_capture,
)
from unilab_chord.recordings.objects import (
    MAX_OBJECT_SIZE,
    ObjectLink,
    ObjectOptions,
    check_masses,
    read_objects,
)
from unilab_chord.recordings.resting import (
    CheckContext,
    NamedMesh,
    check_resting,
    fits_only_this_order,
)
from unilab_chord.scene.geometry import as_rotation, normalize
from unilab_chord.scene.reference import Hinge
from unilab_core import UserError

_MAX_FPS = 10_000
NO_TOUCH = "No hand touches an object. Check the units, and the quaternions' order."
_WHICH_ORDER = (
    "The recording does not show the order of its quaternions. Pass --quat wxyz or --quat xyzw, "
    "or give clips.csv a column `quat`."
)
_INDEX_KNUCKLE, _LITTLE_KNUCKLE = 5, 17
_PARENTS = [0 if point % 4 == 1 else point - 1 for point in range(1, 21)]
_HAND_LENGTH = 0.07, 0.6
"""The range of metres from the wrist to the index fingertip. An adult's is 0.17."""
_BONE_LENGTH_RATIO = 0.8
"""The right keypoint order gives at most this fraction of another's squared bone lengths."""
_MAX_STRETCH = 0.05
"""Noise changes a bone's length by at most this fraction of the hand's length."""
_MAX_DISTANCE, _TYPICAL_DISTANCE = 2.0, (0.03, 0.3)
"""These bound the metres between a wrist and an object, where they come closest."""
_MIN_SIZE, _MAX_SIZE, _TYPICAL_SIZE = 0.006, 1.5, (0.015, 0.5)
_MAX_RADIANS = 7.0
_SPAN_SECONDS, _MIN_TURN, _MIN_SPANS = 0.5, 0.1, 5
"""Rotations are compared over spans this long, in which the object turns by these radians."""
_FATAL_SLIP_RATIO, _LIKELY_SLIP_RATIO = 0.55, 0.75
"""These bound the slip in the better order, as a fraction of the slip in the other."""


@dataclass(frozen=True)
class CheckedCapture:
    """A user's arrays and objects as they were read, with what the checks found."""

    capture: Capture
    """The capture, converted to a reference's conventions."""
    links: list[ObjectLink]
    hinge: Hinge | None
    findings: list[Finding]


def read_arrays(
    arrays: Mapping[str, ArrayLike],
    given: Conventions,
    model: HandModel,
    *,
    fps: float,
    objects: Sequence[ObjectOptions],
    table_height: float | None,
    no_table: bool,
    start: int | None = None,
    end: int | None = None,
) -> CheckedCapture:
    """Read and check arrays. With no `objects`, the checks that need shapes are skipped."""
    if not 0 < fps <= _MAX_FPS:
        raise UserError(f"fps must be a positive number, of at most {_MAX_FPS:,}, not {fps:g}.")
    if table_height is not None and no_table:
        raise UserError("Give --table-height or --no-table, not both.")
    if table_height is not None and not math.isfinite(table_height):
        raise UserError(f"The table's height must be a number, not {table_height}.")
    check_names(arrays)
    source = ArrayReader(arrays, fps, start, end)
    links, hinge = read_objects(objects, METERS_PER_UNIT[given.units])
    roots = 1 if hinge else len(links) or source.count_objects()
    hinged = hinge is not None if links else "hinge_pos" in source
    written = read_capture(source, fps, len(model.spec.joints), roots, hinged)
    shapes = [NamedMesh(link.name, link.visual.vertices, link.visual.faces) for link in links]
    tables = () if table_height is None else (table_height,)
    mistakes = check_capture(written, given, CheckContext(model, shapes, hinge, tables, no_table))
    if not any(mistake.fatal for mistake in mistakes):  # Wrong units would make any mass absurd.
        mistakes += check_masses(objects, links)
    return CheckedCapture(written.converted(given), links, hinge, source.notices + mistakes)


def check_capture(written: Capture, given: Conventions, context: CheckContext) -> list[Finding]:
    """Run the checks in stages up to the first fatal finding, since each relies on the last."""
    free_shapes = context.shapes[: written.object_pos.shape[1]]
    stages: list[Iterator[Finding]] = [
        _check_hands(written, given, context),
        _check_scale(written.converted(given), free_shapes, given),
        _check_quat_order(written, given),
    ]
    if context.shapes:
        order_findings = _check_order_is_evident(written, given, context)
        stages.append(chain(check_resting(written, given, context), order_findings))
    found: list[Finding] = []
    for stage in stages:
        found += stage
        if any(finding.fatal for finding in found):
            break
    return found


def _check_order_is_evident(
    written: Capture, given: Conventions, context: CheckContext
) -> Iterator[Finding]:
    """Ask for the quaternions' order if the user gave none and the recording shows none."""
    if given.quat is not None:
        return
    # Tracking never gives exact zeros. These were written as an upright object that may yaw.
    w, x, y, z = np.abs(written.object_quat[0]).T
    is_upright = not (x.any() or y.any()) and (w > z + 1e-6).all()
    if not (
        is_upright
        or any(_slips_favoring(written, given))
        or fits_only_this_order(written, given, context)
    ):
        yield Finding(_WHICH_ORDER, fatal=True)


def _check_hands(written: Capture, given: Conventions, context: CheckContext) -> Iterator[Finding]:
    keypoints = written.keypoints()
    for side, points in keypoints.items():
        yield from _check_skeleton(side, points, given)
    # A wrong spec is fatal only to a hand that is retargeted, which would come out wrong.
    yield from dict.fromkeys(
        Finding(message, fatal=side in keypoints)
        for side in written.hands
        for message in check_spec(context.model, side)
    )


def _check_skeleton(side: str, written: np.ndarray, given: Conventions) -> Iterator[Finding]:
    """Check the order, the units and the side of (T, 21, 3) keypoints as they were written."""
    name = f"{side}_keypoints"
    readings = {o: replace(given, keypoint_order=o).keypoints(written) for o in KEYPOINT_ORDERS}
    totals = {o: (np.median(_bone_lengths(at), 0)[:, 1:] ** 2).sum() for o, at in readings.items()}
    order = min(totals, key=lambda order: totals[order])
    if totals[order] < _BONE_LENGTH_RATIO * totals[given.keypoint_order]:
        yield Finding(
            f"The bones of {name} make a hand in {order} order, not {given.keypoint_order}. "
            f"Pass --keypoint-order {order}.",
            fatal=True,
        )
    else:
        order = given.keypoint_order
    points = readings[order]
    lengths = _bone_lengths(points)
    typical = np.median(lengths, 0)
    size = float(typical[1].sum())
    if not _HAND_LENGTH[0] <= size <= _HAND_LENGTH[1]:
        units = given.units_that_fit(size, *_HAND_LENGTH)
        advice = f"Pass --units {units}." if units else "No choice of --units fits; rescale them."
        yield Finding(f"The hand in {name} is {size:.3g} m long. {advice}", fatal=True)
    stretchy = np.median(abs(lengths - typical), 0).max() > _MAX_STRETCH * size
    # No bone of a finger is as long as the palm.
    if stretchy or (typical[1:, 1:].max(1) > typical[1:, 0]).any():
        yield Finding(
            f"The bones of {name} are unlike a hand's in any --keypoint-order. The default is the "
            "wrist, then base to tip of the thumb, index, middle, ring and little finger."
        )
    else:
        yield from _check_side(side, points, size)


def _palm_orientations(points: np.ndarray) -> Rotation:
    """Return the palm's orientations from (T, 21, 3) keypoints, up to a constant rotation."""
    along = normalize(points[:, _INDEX_KNUCKLE::4].mean(1) - points[:, 0])
    normal = normalize(np.cross(along, points[:, _INDEX_KNUCKLE] - points[:, _LITTLE_KNUCKLE]))
    axes = np.stack([along, normal, np.cross(along, normal)], -1)
    axes[~normal.any(1)] = np.eye(3)  # The palm has no width.
    return Rotation.from_matrix(axes)


def _check_side(side: str, points: np.ndarray, size: float) -> Iterator[Finding]:
    """Check that the fingers curl towards the thumb's side of the palm. A flat hand passes."""
    sign, other = (1, "left") if side == "right" else (-1, "right")
    index, little = (points[:, at] - points[:, 0] for at in (_INDEX_KNUCKLE, _LITTLE_KNUCKLE))
    bones = normalize(_bones(points)[:, 1:])
    bends = np.cross(bones[:, :, :-1], bones[:, :, 1:]).mean((1, 2))
    curl = sign * np.median((bends * normalize(index - little)).sum(1))
    thumb_offset = points[:, 2:5].mean(1) - points[:, 0]
    thumb = sign * np.median((thumb_offset * normalize(np.cross(index, little))).sum(1)) / size
    if curl < -0.05 and thumb < 0.05:
        yield Finding(
            f"{side}_keypoints looks like a {other} hand. Name the array {other}_keypoints, or if "
            "the world's axes are left-handed, mirror the whole recording.",
            fatal=bool(curl < -0.25 or (curl < -0.08 and thumb < -0.1)),
        )


def _bones(points: np.ndarray) -> np.ndarray:
    """Return the bones as vectors, (T, 5 digits, 4 bones, 3), from the wrist outwards."""
    return (points[:, 1:] - points[:, _PARENTS]).reshape(-1, 5, 4, 3)


def _bone_lengths(points: np.ndarray) -> np.ndarray:
    return np.linalg.norm(_bones(points), axis=-1)


def _check_scale(
    capture: Capture, shapes: Sequence[NamedMesh], given: Conventions
) -> Iterator[Finding]:
    """Check a converted capture's units. `shapes` are its free objects', if they are known."""
    for side, hand in capture.hands.items():
        if isinstance(hand, RobotHand) and (largest := abs(hand.finger_pos).max()) > _MAX_RADIANS:
            yield Finding(
                f"{side}_finger_pos reaches {largest:.0f}; give it in radians.", fatal=True
            )
    wrists = np.stack([hand.wrist_pos for hand in capture.hands.values()], 1)
    poses = zip(capture.object_pos.swapaxes(0, 1), capture.object_quat.swapaxes(0, 1), strict=True)
    local = [(wrists - pos[:, None]) @ as_rotation(quat).as_matrix() for pos, quat in poses]
    # A mesh may lie far from its origin, or be in other units, so either may be the object's place.
    offsets = local + [at - s.vertices.mean(0) for at, s in zip(local, shapes, strict=False)]
    distance = float(np.linalg.norm(offsets, axis=-1).min())
    units = given.units_that_fit(distance, *_TYPICAL_DISTANCE)
    has_keypoints = bool(capture.keypoints())
    if distance > _MAX_DISTANCE or (
        distance < _MIN_SIZE and given.units != "m" and not has_keypoints
    ):
        advice = "Give hands and objects in one world frame, and in the same --units."
        if units and not has_keypoints:
            advice = f"Pass --units {units}."
        yield Finding(
            f"The wrist comes no nearer to an object than {distance:.3g} m. {advice}", fatal=True
        )
        return
    for shape, at in zip(shapes, local, strict=False):
        yield from _check_size(shape, at, given)


def _check_size(shape: NamedMesh, wrists_b: np.ndarray, given: Conventions) -> Iterator[Finding]:
    low, high = shape.vertices.min(0), shape.vertices.max(0)
    size = float((high - low).max())
    if _MIN_SIZE <= size <= _MAX_SIZE:
        return
    margin = 0.1 * size
    engulfs = ((low - margin < wrists_b) & (wrists_b < high + margin)).all()
    units = given.units_that_fit(size, *_TYPICAL_SIZE)
    how = (
        f"scale the mesh by {METERS_PER_UNIT[units] / METERS_PER_UNIT[given.units]:g}"
        if units
        else "rescale it"
    )
    yield Finding(
        f"{shape.name} is {size:.3g} m long, with the arrays in {given.units}. "
        f"--units applies to both, so if the mesh is in {units or 'other units'}, {how}.",
        # A broom is long but slender, and a bead in metres may be meant.
        fatal=bool(
            size > MAX_OBJECT_SIZE
            or (size < _MIN_SIZE and given.units != "m")
            or (engulfs and np.median(high - low) > _MAX_SIZE)
        ),
    )


def _check_quat_order(written: Capture, given: Conventions) -> Iterator[Finding]:
    """Check the quaternions' order: only in the right one does an object turn with the hand."""
    other = given.with_other_quat_order()
    for slip, other_slip in _slips_favoring(written, other):
        yield Finding(
            f"The object turns with the hand only if quaternions are {other.quat}: it slips "
            f"by {np.degrees(slip):.0f}°, not {np.degrees(other_slip):.0f}°. "
            f"Pass --quat {other.quat}.",
            fatal=slip < _FATAL_SLIP_RATIO * other_slip or given.quat is None,
        )
        return


def _slips_favoring(written: Capture, given: Conventions) -> Iterator[tuple[float, float]]:
    """Yield the slips in this order and in the other, for each object that favours this one."""
    ours, theirs = written.converted(given), written.converted(given.with_other_quat_order())
    lag = max(1, min(round(_SPAN_SECONDS * written.fps), len(written.object_pos) // 3))
    for index in range(written.object_pos.shape[1]):
        # How far the object turns is the same in either order; only the axis differs.
        turns = _rotation_angles(as_rotation(ours.object_quat[:, index]), lag)
        turning = turns > _MIN_TURN
        if turning.sum() < _MIN_SPANS:
            continue
        slip, other_slip = (_slip(reading, index, lag, turning) for reading in (ours, theirs))
        # A hand that is not steady in either order may not be holding the object at all.
        if slip < _LIKELY_SLIP_RATIO * other_slip and slip < turns[turning].mean():
            yield slip, other_slip


def _slip(capture: Capture, index: int, lag: int, spans: np.ndarray) -> float:
    """Return the mean radians by which an object turns in the hand that holds it best."""
    orientations = as_rotation(capture.object_quat[:, index])
    palms = (
        _palm_orientations(hand.keypoints)
        if isinstance(hand, HumanHand)
        else as_rotation(hand.wrist_quat)
        for hand in capture.hands.values()
    )
    return float(
        np.min([_rotation_angles(palm.inv() * orientations, lag) for palm in palms], 0)[
            spans
        ].mean()
    )


def _rotation_angles(turns: Rotation, lag: int) -> np.ndarray:
    return (turns[:-lag].inv() * turns[lag:]).magnitude()
