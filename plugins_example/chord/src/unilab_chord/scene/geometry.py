"""Rotations and poses in NumPy. Quaternions are wxyz, and leading axes broadcast.

A *pose* is a position and a quaternion, followed by any joint angles, (..., 7 + J). A *step* is a
translation in the world frame, a rotation vector in the pose's own frame, and any changes of joint
angle, (..., 6 + J).

The quaternion functions mirror `unilab_core.spatial`. The planner makes thousands of small calls
to them, in which SciPy's input checks would take most of the time.
"""

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

_CONJUGATE = np.array([1.0, -1, -1, -1])
_ONES = np.ones((3, 1))
_PRODUCTS = np.array(
    [
        [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]],
        [[0, 1, 0, 0], [-1, 0, 0, 0], [0, 0, 0, 1], [0, 0, -1, 0]],
        [[0, 0, 1, 0], [0, 0, 0, -1], [-1, 0, 0, 0], [0, 1, 0, 0]],
        [[0, 0, 0, 1], [0, 0, 1, 0], [0, -1, 0, 0], [-1, 0, 0, 0]],
    ],
    float,
)
"""Entry `[i, j]` is the product of the basis quaternions i and j."""
_SANDWICHES = np.einsum("ivp,pjr,j->ijrv", _PRODUCTS, _PRODUCTS, _CONJUGATE)[..., 1:, 1:]
"""Entry `[i, j]` is the matrix of v ↦ i v j*."""


def normalize(vectors: np.ndarray) -> np.ndarray:
    """Scale (..., n) vectors to unit length. A zero vector stays zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)


def smoothstep(values: np.ndarray, start: float, end: float) -> np.ndarray:
    """Return a cubic ramp that is 0 up to `start` and 1 from `end`."""
    share = np.minimum(np.maximum((values - start) / max(end - start, 1e-6), 0), 1)
    return share**2 * (3 - 2 * share)


def as_rotation(quat: np.ndarray) -> Rotation:
    return Rotation.from_quat(quat, scalar_first=True)


def as_quat(rotation: Rotation) -> np.ndarray:
    return rotation.as_quat(scalar_first=True)


def yaw_quat(yaw: float) -> np.ndarray:
    """Return the quaternion of a rotation about z."""
    return np.array([np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)])


def quat_mul(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return _outer(first, second) @ _PRODUCTS.reshape(16, 4)


def quat_inv(quat: np.ndarray) -> np.ndarray:
    return quat * _CONJUGATE


def quat_to_matrix(quat: np.ndarray) -> np.ndarray:
    return (_outer(quat, quat) @ _SANDWICHES.reshape(16, 9)).reshape(*quat.shape[:-1], 3, 3)


def rotate(quat: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return (quat_to_matrix(quat) @ vector[..., None])[..., 0]


def quat_from_rotvec(rotvec: np.ndarray) -> np.ndarray:
    angle = _nonzero_norm(rotvec)
    return np.concatenate([np.cos(angle / 2), rotvec * (np.sin(angle / 2) / angle)], -1)


def quat_to_rotvec(quat: np.ndarray) -> np.ndarray:
    """Return the rotation vector along the shortest arc."""
    w, axis = quat[..., :1], quat[..., 1:]
    sine = _nonzero_norm(axis)
    return axis * np.copysign(2 * np.arctan2(sine, abs(w)) / sine, w)


def without_sign_flips(quat: np.ndarray) -> np.ndarray:
    """Give (T, 4) quaternions continuous signs, since q and −q are different observations."""
    first = quat[0, np.abs(quat[0]).round(4).argmax()]
    agreement = np.concatenate([[first], (quat[1:] * quat[:-1]).sum(-1)])
    return quat * np.cumprod(np.where(agreement < 0, -1.0, 1.0))[:, None]


def quat_gradient(quat: np.ndarray) -> np.ndarray:
    """Return the central differences of (T, n, 4) orientations, as local rotation vectors."""
    before, after = _neighbors(len(quat))
    turn = as_rotation(quat[before].reshape(-1, 4)).inv() * as_rotation(quat[after].reshape(-1, 4))
    return turn.as_rotvec().reshape(len(quat), -1, 3) / (after - before)[:, None, None]


def pose_to_local(frame: np.ndarray, pose: np.ndarray) -> np.ndarray:
    """Express a world pose in `frame`, which is a pose too."""
    inverse = quat_inv(frame[..., 3:7])
    pos = rotate(inverse, pose[..., :3] - frame[..., :3])
    return _join_pose(pos, quat_mul(inverse, pose[..., 3:7]), pose[..., 7:])


def pose_to_world(frame: np.ndarray, pose: np.ndarray) -> np.ndarray:
    """Invert `pose_to_local`."""
    pos = frame[..., :3] + rotate(frame[..., 3:7], pose[..., :3])
    return _join_pose(pos, quat_mul(frame[..., 3:7], pose[..., 3:7]), pose[..., 7:])


def points_to_local(frame: np.ndarray, points_w: np.ndarray) -> np.ndarray:
    """Express (..., n, 3) world points in the (..., 7) `frame`."""
    return (points_w - frame[..., None, :3]) @ quat_to_matrix(frame[..., 3:])


def steps_to_local(poses: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Express the translations of `steps` in the frames of `poses`."""
    shift = rotate(quat_inv(poses[..., 3:7]), steps[..., :3])
    return np.concatenate([shift, steps[..., 3:]], -1)


def add_steps(poses: np.ndarray, steps: np.ndarray) -> np.ndarray:
    quat = quat_mul(poses[..., 3:7], quat_from_rotvec(steps[..., 3:6]))
    return _join_pose(poses[..., :3] + steps[..., :3], quat, poses[..., 7:] + steps[..., 6:])


def blend_poses(first: np.ndarray, second: np.ndarray, share: np.ndarray | float) -> np.ndarray:
    """Interpolate `share` of the way from `first` to `second`, with one share for each pose."""
    first, second = (np.array(poses) for poses in np.broadcast_arrays(first, second))
    second[..., 3:7] *= np.where((first * second)[..., 3:7].sum(-1, keepdims=True) < 0, -1, 1)
    mixed = first + np.asarray(share)[..., None] * (second - first)
    mixed[..., 3:7] /= np.linalg.norm(mixed[..., 3:7], axis=-1, keepdims=True)
    return mixed


def pose_velocities(poses: np.ndarray, fps: float) -> np.ndarray:
    """Differentiate (T, n, 7) poses: linear in the world frame, then angular in their own."""
    before, after = _neighbors(len(poses))
    turn = quat_mul(quat_inv(poses[before, :, 3:7]), poses[after, :, 3:7])
    change = np.concatenate([poses[after, :, :3] - poses[before, :, :3], quat_to_rotvec(turn)], -1)
    return change * (fps / (after - before))[:, None, None]


def smooth(values: np.ndarray, std_frames: float) -> np.ndarray:
    """Apply a Gaussian filter along the first axis, which leaves a constant velocity unchanged."""
    margin = int(4 * std_frames) + 1
    padding = [(margin, margin)] + [(0, 0)] * (values.ndim - 1)
    extended = np.pad(values, padding, "reflect", reflect_type="odd")
    return gaussian_filter1d(extended, std_frames, axis=0)[margin:-margin]


def smooth_poses(poses: np.ndarray, std_frames: float) -> np.ndarray:
    """Apply `smooth` to (T, 7 + J) poses."""
    poses = poses.copy()
    poses[:, 3:7] = without_sign_flips(poses[:, 3:7])
    poses = smooth(poses, std_frames)
    poses[:, 3:7] /= np.linalg.norm(poses[:, 3:7], axis=1, keepdims=True)
    return poses


def _neighbors(count: int) -> tuple[np.ndarray, np.ndarray]:
    frames = np.arange(count)
    return np.maximum(frames - 1, 0), np.minimum(frames + 1, count - 1)


def _nonzero_norm(vector: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(vector) @ _ONES + 1e-24)


def _outer(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    outer = first[..., :, None] * second[..., None, :]
    return outer.reshape(*outer.shape[:-2], 16)


def _join_pose(pos: np.ndarray, quat: np.ndarray, angles: np.ndarray) -> np.ndarray:
    angles = np.broadcast_to(angles, (*pos.shape[:-1], angles.shape[-1]))
    return np.concatenate([pos, quat, angles], -1)
