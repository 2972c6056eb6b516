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
    check_names,
    read_capture,
)
from unilab_chord.recordings.objects import (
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
    start_gap,
)
from unilab_chord.recordings.scale import check_scale
from unilab_chord.scene.assets import is_urdf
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
_ON_SUPPORT, _OFF_SUPPORT = 0.004, 0.015
"""An object within the first of these metres lies on its support, and past the second does not."""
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
    context: CheckContext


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
    links, hinge = read_objects(objects, METERS_PER_UNIT[given.of_meshes])
    roots = 1 if hinge else len(links) or source.count_objects()
    hinged = hinge is not None if links else "hinge_pos" in source
    written = read_capture(source, fps, len(model.spec.joints), roots, hinged)
    in_urdf = [True] * len(links) if hinge else [is_urdf(each.file) for each in objects]
    shapes = [
        NamedMesh(link.name, link.visual.vertices, link.visual.faces, flag)
        for link, flag in zip(links, in_urdf, strict=True)
    ]
    notices = source.notices
    if given.mesh_units and links and all(in_urdf):
        notices.append(Finding("--mesh-units is not used, since a URDF is always in metres."))
    tables = () if table_height is None else (table_height,)
    context = CheckContext(model, shapes, hinge, tables, no_table)
    mistakes = check_capture(written, given, context)
    if not any(mistake.fatal for mistake in mistakes):  # Wrong units would make any mass absurd.
        mistakes += check_masses(objects, links)
    return CheckedCapture(written.converted(given), links, hinge, notices + mistakes, context)


def check_capture(written: Capture, given: Conventions, context: CheckContext) -> list[Finding]:
    """Run the checks in stages up to the first fatal finding, since each relies on the last."""
    free_shapes = context.shapes[: written.object_pos.shape[1]]
    stages: list[Iterator[Finding]] = [
        _check_hands(written, given, context),
        check_scale(written, free_shapes, given),
        _check_quat_order(written, given),
        _check_not_inverted(written, given, context),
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
    if given.quat is not None or not written.was_given_quats():
        return
    # Tracking never gives exact zeros. These were written as an upright object that may yaw.
    w, x, y, z = np.abs(written.object_quat[0]).T
    is_upright = not (x.any() or y.any()) and (w > z + 1e-6).all()
    orders = given, given.with_other_quat_order()
    if not (
        (is_upright and written.rotation_array == "object_quat")
        or any(_slips_favoring(*(written.converted(order) for order in orders)))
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


def _check_quat_order(written: Capture, given: Conventions) -> Iterator[Finding]:
    """Check the quaternions' order: only in the right one does an object turn with the hand."""
    other = given.with_other_quat_order()
    for slip, other_slip in _slips_favoring(written.converted(other), written.converted(given)):
        yield Finding(
            f"The object turns with the hand only if quaternions are {other.quat}: it slips "
            f"by {np.degrees(slip):.0f}°, not {np.degrees(other_slip):.0f}°. "
            f"Pass --quat {other.quat}.",
            fatal=slip < _FATAL_SLIP_RATIO * other_slip or given.quat is None,
        )
        return


def _check_not_inverted(
    written: Capture, given: Conventions, context: CheckContext
) -> Iterator[Finding]:
    """Check that matrices or rotation vectors turn the object into the world, and not back."""
    if (name := written.rotation_array) == "object_quat":
        return
    inverse = replace(written, object_quat=written.object_quat * [1, -1, -1, -1])
    seems = (
        f"The rotations in {name} seem to be {'transposed' if name == 'object_pose' else 'negated'}"
    )
    rule = "A pose must take points from the object's frame to the world's."
    if context.shapes:
        gap, inverse_gap = (start_gap(each, given, context) for each in (written, inverse))
        if gap < _ON_SUPPORT and inverse_gap > _OFF_SUPPORT:
            return
        if inverse_gap < _ON_SUPPORT and gap > _OFF_SUPPORT:
            # That may be chance, and the check of resting objects refuses a gap that matters.
            yield Finding(f"{seems}: only inverted do they lay the object on its support. {rule}")
    for slip, other_slip in _slips_favoring(inverse.converted(given), written.converted(given)):
        yield Finding(
            f"{seems}: inverted, the object slips in the hand by {np.degrees(slip):.0f}°, not "
            f"{np.degrees(other_slip):.0f}°. {rule}",
            fatal=slip < _FATAL_SLIP_RATIO * other_slip,
        )
        return


def _slips_favoring(ours: Capture, theirs: Capture) -> Iterator[tuple[float, float]]:
    """Yield the slips in two readings of a recording, for each object that favours the first."""
    lag = max(1, min(round(_SPAN_SECONDS * ours.fps), len(ours.object_pos) // 3))
    for index in range(ours.object_pos.shape[1]):
        # How far the object turns is the same in either reading; only the axis differs.
        turns = _rotation_angles(as_rotation(ours.object_quat[:, index]), lag)
        turning = turns > _MIN_TURN
        if turning.sum() < _MIN_SPANS:
            continue
        slip, other_slip = (_slip(reading, index, lag, turning) for reading in (ours, theirs))
        # A hand that is not steady in either reading may not be holding the object at all.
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
