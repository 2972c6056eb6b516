"""Gaussian smoothing over frames, the first axis, that keeps a steady motion as it is."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from unilab_chord.reference import without_sign_flips


def smooth(values: np.ndarray, frames: float) -> np.ndarray:
    """`frames` is the standard deviation."""
    reach = int(4 * frames) + 1
    padding = [(reach, reach)] + [(0, 0)] * (values.ndim - 1)
    continued = np.pad(values, padding, "reflect", reflect_type="odd")
    return gaussian_filter1d(continued, frames, axis=0)[reach:-reach]


def smooth_poses(poses: np.ndarray, frames: float) -> np.ndarray:
    """Each row is a position, a quaternion and any further numbers, (T, 7 or more)."""
    poses = poses.copy()
    poses[:, 3:7] = without_sign_flips(poses[:, 3:7])
    poses = smooth(poses, frames)
    poses[:, 3:7] /= np.linalg.norm(poses[:, 3:7], axis=1, keepdims=True)
    return poses
