"""Cancels a held body's slip and sag by moving the wrist that holds it.

Steering acts only while a plan is made. What it did is kept in the plan's targets, so the plan
itself reads no sensor. A *correction* is a shift, then a rotation vector, in the world, (..., 6).
"""

import numpy as np
from scipy.spatial.transform import Rotation

from unilab_chord.reference.model import quaternions, rotations

_MOST = np.repeat([0.06, 0.7], 3)


def corrected(
    correction: np.ndarray, body: np.ndarray, wanted: np.ndarray, gains: np.ndarray
) -> np.ndarray:
    """The next correction, for a body that should have the pose `wanted`.

    `gains`, (..., 2), are the shares of the error to take up, and of the correction to let go.
    """
    turn = rotations(wanted[..., 3:].reshape(-1, 4)) * rotations(body[..., 3:].reshape(-1, 4)).inv()
    shift = wanted[..., :3] - body[..., :3]
    error = np.concatenate([shift, turn.as_rotvec().reshape(shift.shape)], -1)
    return np.clip((1 - gains[..., 1:]) * correction + gains[..., :1] * error, -_MOST, _MOST)


def moved(poses: np.ndarray, correction: np.ndarray, pivot: np.ndarray) -> np.ndarray:
    """Hands' poses, (..., 7 + J), turned about `pivot` and shifted."""
    turn, result = Rotation.from_rotvec(correction[..., 3:].reshape(-1, 3)), poses.copy()
    lever = turn.apply((poses[..., :3] - pivot).reshape(-1, 3)).reshape(pivot.shape)
    quat = quaternions(turn * rotations(poses[..., 3:7].reshape(-1, 4)))
    result[..., :3] = pivot + correction[..., :3] + lever
    result[..., 3:7] = quat.reshape(*poses.shape[:-1], 4)
    return result
