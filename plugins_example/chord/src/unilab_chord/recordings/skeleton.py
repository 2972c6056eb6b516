"""What a hand's keypoints tell of their order, their units and their side."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from unilab_chord.recordings.conventions import KEYPOINT_ORDERS, Conventions
from unilab_chord.recordings.findings import Finding

_INDEX_KNUCKLE, _LITTLE_KNUCKLE = 5, 17
_PARENTS = [0 if point % 4 == 1 else point - 1 for point in range(1, 21)]
_HAND_LENGTH = 0.07, 0.6
"""Metres from the wrist to the index finger's tip, along the bones. An adult's is 0.17."""
_SHORTER = 0.8
"""In the wrong order, bones join different fingers, so the sum of their squares is larger."""
_STRETCH = 0.05
"""Of the hand's length: the deviation in a bone's length that noise does not explain."""


def skeleton_mistakes(side: str, written: np.ndarray, given: Conventions) -> Iterator[Finding]:
    """`written` is (T, 21, 3), as the user has it. No one mistake hides another."""
    name = f"{side}_keypoints"
    readings = {o: replace(given, keypoint_order=o).keypoints(written) for o in KEYPOINT_ORDERS}
    totals = {o: (np.median(_lengths(at), 0)[:, 1:] ** 2).sum() for o, at in readings.items()}
    order = min(totals, key=lambda order: totals[order])
    if totals[order] < _SHORTER * totals[given.keypoint_order]:
        yield Finding(
            f"The bones of {name} make a hand in {order} order, not {given.keypoint_order}. "
            f"Pass --keypoint-order {order}.",
            stops=True,
        )
    else:
        order = given.keypoint_order
    points = readings[order]
    lengths = _lengths(points)
    usual = np.median(lengths, 0)
    size = float(usual[1].sum())
    if not _HAND_LENGTH[0] <= size <= _HAND_LENGTH[1]:
        units = given.units_that_fit(size, *_HAND_LENGTH)
        advice = f"Pass --units {units}." if units else "No choice of --units fits; rescale them."
        yield Finding(f"The hand in {name} is {size:.3g} m long. {advice}", stops=True)
    stretchy = np.median(abs(lengths - usual), 0).max() > _STRETCH * size
    # No bone of a finger is as long as the palm.
    if stretchy or (usual[1:, 1:].max(1) > usual[1:, 0]).any():
        yield Finding(
            f"The bones of {name} are unlike a hand's in any --keypoint-order. The default is the "
            "wrist, then base to tip of the thumb, index, middle, ring and little finger."
        )
    else:
        yield from _wrong_side(side, points, size)


def palm_turns(points: np.ndarray) -> Rotation:
    """The palm's orientation in each frame of (T, 21, 3) keypoints, up to a constant turn."""
    along = _unit(points[:, _INDEX_KNUCKLE::4].mean(1) - points[:, 0])
    normal = _unit(np.cross(along, points[:, _INDEX_KNUCKLE] - points[:, _LITTLE_KNUCKLE]))
    axes = np.stack([along, normal, np.cross(along, normal)], -1)
    axes[~normal.any(1)] = np.eye(3)  # a palm with no width
    return Rotation.from_matrix(axes)


def _wrong_side(side: str, points: np.ndarray, size: float) -> Iterator[Finding]:
    """Fingers curl towards the palm, and the thumb lies before it. A flat hand tells nothing."""
    sign, other = (1, "left") if side == "right" else (-1, "right")
    index, little = (points[:, at] - points[:, 0] for at in (_INDEX_KNUCKLE, _LITTLE_KNUCKLE))
    bones = _unit(_bones(points)[:, 1:])
    bends = np.cross(bones[:, :, :-1], bones[:, :, 1:]).mean((1, 2))
    curl = sign * np.median((bends * _unit(index - little)).sum(1))
    thumb_offset = points[:, 2:5].mean(1) - points[:, 0]
    thumb = sign * np.median((thumb_offset * _unit(np.cross(index, little))).sum(1)) / size
    if curl < -0.05 and thumb < 0.05:
        yield Finding(
            f"{side}_keypoints looks like a {other} hand. Name the array {other}_keypoints, or if "
            "the world's axes are left-handed, mirror the whole recording.",
            stops=bool(curl < -0.25 or (curl < -0.08 and thumb < -0.1)),
        )


def _bones(points: np.ndarray) -> np.ndarray:
    """(T, 5 digits, 4 bones, 3), the first of each from the wrist."""
    return (points[:, 1:] - points[:, _PARENTS]).reshape(-1, 5, 4, 3)


def _lengths(points: np.ndarray) -> np.ndarray:
    return np.linalg.norm(_bones(points), axis=-1)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
