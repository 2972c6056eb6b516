"""Cancels a held body's slip and sag by moving the wrist that holds it.

Steering acts only while a plan is made. What it did is kept in the plan's targets, so the plan
itself reads no sensor. A *correction* is a shift, then a rotation vector, in the world, (..., 6).
"""

import numpy as np

from unilab_chord.planning import turns

MOST = np.repeat([0.06, 0.7], 3)
"""The largest correction, in metres and radians."""


def corrected(
    correction: np.ndarray, body: np.ndarray, wanted: np.ndarray, gains: np.ndarray
) -> np.ndarray:
    """The next correction, for a body that should have the pose `wanted`.

    `gains`, (..., 2), are the shares of the error to take up, and of the correction to let go.
    """
    turn = turns.product(wanted[..., 3:], turns.inverse(body[..., 3:]))
    error = np.concatenate([wanted[..., :3] - body[..., :3], turns.to_rotvec(turn)], -1)
    return ((1 - gains[..., 1:]) * correction + gains[..., :1] * error).clip(-MOST, MOST)


def moved(poses: np.ndarray, correction: np.ndarray, pivot: np.ndarray) -> np.ndarray:
    """Hands' poses, (..., 7 + J), turned about `pivot` and shifted."""
    turn = turns.from_rotvec(correction[..., 3:])
    pos = pivot + correction[..., :3] + turns.apply(turn, poses[..., :3] - pivot)
    return np.concatenate([pos, turns.product(turn, poses[..., 3:7]), poses[..., 7:]], -1)
