"""Arithmetic on poses: rows of a position and a wxyz quaternion, with any numbers after them."""

import numpy as np

from unilab_chord.limits import MPPE_LEVER
from unilab_chord.planning import so3
from unilab_chord.reference import Motion

_AXIS_POINTS = MPPE_LEVER * np.concatenate([np.eye(3), -np.eye(3)])


def body_poses(motion: Motion) -> np.ndarray:
    """(T, B, 7)."""
    return np.concatenate([motion.object_pos, motion.object_quat], -1)


def in_frame(frame: np.ndarray, pose: np.ndarray) -> np.ndarray:
    """A pose in the world, as seen from `frame`. Either may be one row or many."""
    back = so3.inverse(frame[..., 3:7])
    pos = so3.apply(back, pose[..., :3] - frame[..., :3])
    return _joined(pos, so3.product(back, pose[..., 3:7]), pose[..., 7:])


def in_world(frame: np.ndarray, pose: np.ndarray) -> np.ndarray:
    """The inverse of `in_frame`."""
    pos = frame[..., :3] + so3.apply(frame[..., 3:7], pose[..., :3])
    return _joined(pos, so3.product(frame[..., 3:7], pose[..., 3:7]), pose[..., 7:])


def blend(first: np.ndarray, second: np.ndarray, share: np.ndarray | float) -> np.ndarray:
    """`share` of the way from `first` to `second`, with one share for each row."""
    first, second = (np.array(poses) for poses in np.broadcast_arrays(first, second))
    second[..., 3:7] *= np.where((first * second)[..., 3:7].sum(-1, keepdims=True) < 0, -1, 1)
    mixed = first + np.asarray(share)[..., None] * (second - first)
    mixed[..., 3:7] /= np.linalg.norm(mixed[..., 3:7], axis=-1, keepdims=True)
    return mixed


def stepped(poses: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Add (..., 6 + J) steps: a shift in the world, a turn in the pose's own frame, and angles."""
    quat = so3.product(poses[..., 3:7], so3.from_rotvec(steps[..., 3:6]))
    return _joined(poses[..., :3] + steps[..., :3], quat, poses[..., 7:] + steps[..., 6:])


def in_palm(poses: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Give steps with their shifts in the frames of `poses`, so that they turn with the palm."""
    shift = so3.apply(so3.inverse(poses[..., 3:7]), steps[..., :3])
    return np.concatenate([shift, steps[..., 3:]], -1)


def velocities(poses: np.ndarray, fps: float) -> np.ndarray:
    """Central differences of (T, n, 7) poses: linear in the world, then angular in their frames."""
    frames = np.arange(len(poses))
    before, after = np.maximum(frames - 1, 0), np.minimum(frames + 1, len(poses) - 1)
    turn = so3.product(so3.inverse(poses[before, :, 3:7]), poses[after, :, 3:7])
    change = np.concatenate([poses[after, :, :3] - poses[before, :, :3], so3.to_rotvec(turn)], -1)
    return change * (fps / (after - before))[:, None, None]


def point_error(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The MPPE between (..., 7) poses, in metres, (...)."""
    apart = so3.matrix(first[..., 3:7]) - so3.matrix(second[..., 3:7])
    offsets = (first - second)[..., None, :3] + _AXIS_POINTS @ apart.swapaxes(-1, -2)
    return np.linalg.norm(offsets, axis=-1).mean(-1)


def still_mppe_cm(motion: Motion) -> float:
    """The MPPE of objects that stay where they start."""
    poses = body_poses(motion)
    return 100 * float(point_error(poses[0], poses).max(1).mean())


def ramp(frames: np.ndarray, start: float, end: float) -> np.ndarray:
    """A smooth step, 0 up to `start` and 1 from `end`."""
    share = np.minimum(np.maximum((frames - start) / max(end - start, 1e-6), 0), 1)
    return share**2 * (3 - 2 * share)


def unit(vector: np.ndarray) -> np.ndarray:
    return vector / np.maximum(np.linalg.norm(vector, axis=-1, keepdims=True), 1e-9)


def _joined(pos: np.ndarray, quat: np.ndarray, rest: np.ndarray) -> np.ndarray:
    return np.concatenate([pos, quat, np.broadcast_to(rest, (*pos.shape[:-1], rest.shape[-1]))], -1)
