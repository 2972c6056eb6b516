"""Everything that the task needs of each control frame, worked out once."""

from typing import NamedTuple

import mujoco
import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation
from torch import Tensor

from unilab_chord.grip import holding_forces
from unilab_chord.hands.anatomy import HUMAN_SLOT_LINKS, KEYPOINT_LINKS, both
from unilab_chord.hands.rig import BALLS, FINGER_KP, FINGERS, SLIDES, WristGains
from unilab_chord.reference.model import Motion, RigidObject, quaternions, rotations
from unilab_chord.wrench import WrenchSupport
from unilab_core.spatial import rotate_inv

_GRIP_SMOOTHING_FRAMES = 2.0
_FRAMES_AT_ONCE = 256


class Track(NamedTuple):
    """The first axis is the frame or, for the frames now being played, the world."""

    wrist_pos: Tensor
    """(·, 2, 3)."""
    wrist_quat: Tensor
    """(·, 2, 4)."""
    finger_pos: Tensor
    """(·, 2, 22)."""
    object_pos: Tensor
    object_quat: Tensor
    hand_keypoints: Tensor
    """Palms and distal links, (·, 12, 3)."""
    touching: Tensor
    """Whether each hand has a contact, (·, 2) bool."""
    support: Tensor
    """The contacts' wrench support, (·, 2, 512)."""
    drive_pos: Tensor
    """The wrists' targets under a zero action: the reference plus the grip."""
    drive_quat: Tensor
    drive_fingers: Tensor
    wrist_lin_vel_w: Tensor
    """(·, 2, 3)."""
    wrist_ang_vel_b: Tensor


def build_track(
    motion: Motion, item: RigidObject, hands: mujoco.MjModel, gains: WristGains, grip: float
) -> Track:
    """`motion` is at the control rate, and `hands` is the compiled rig."""
    keypoints, (force, torque, finger_torque) = _keypoints_and_efforts(motion, item, hands, grip)
    wrists = rotations(motion.wrist_quat.reshape(-1, 4))
    twisted = wrists * Rotation.from_rotvec(torque.reshape(-1, 3) / gains.angular_kp)
    arrays = {
        "wrist_pos": motion.wrist_pos,
        "wrist_quat": motion.wrist_quat,
        "finger_pos": motion.finger_pos,
        "object_pos": motion.object_pos,
        "object_quat": motion.object_quat,
        "hand_keypoints": keypoints,
        "drive_pos": motion.wrist_pos + force / gains.linear_kp,
        "drive_quat": quaternions(twisted).reshape(-1, 2, 4),
        "drive_fingers": motion.finger_pos + finger_torque / FINGER_KP,
        "wrist_lin_vel_w": np.gradient(motion.wrist_pos, axis=0) * motion.fps,
        "wrist_ang_vel_b": _turn_per_frame(motion.wrist_quat) * motion.fps,
    }
    return Track(
        touching=torch.tensor(motion.touching.any(-1)),
        support=_demanded_support(motion, item.radius),
        **{name: torch.tensor(values, dtype=torch.float32) for name, values in arrays.items()},
    )


def _turn_per_frame(quat: np.ndarray) -> np.ndarray:
    """Central differences of (frames, 2, 4) orientations, in their own frames."""
    frames = np.arange(len(quat))
    before, after = np.maximum(frames - 1, 0), np.minimum(frames + 1, len(quat) - 1)
    turn = rotations(quat[before].reshape(-1, 4)).inv() * rotations(quat[after].reshape(-1, 4))
    return turn.as_rotvec().reshape(-1, 2, 3) / (after - before)[:, None, None]


def _demanded_support(motion: Motion, radius: float) -> Tensor:
    quat = torch.tensor(motion.object_quat)[:, None, None]
    points = rotate_inv(quat, torch.tensor(motion.contact_pos - motion.object_pos[:, None, None]))
    normals = rotate_inv(quat, torch.tensor(motion.contact_normal))
    parts = (tensor.float().split(_FRAMES_AT_ONCE) for tensor in (points, normals))
    return torch.cat(list(map(WrenchSupport(radius, torch.device("cpu")), *parts)))


def _keypoints_and_efforts(
    motion: Motion, item: RigidObject, hands: mujoco.MjModel, grip: float
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Keypoints by forward kinematics, and the slides', balls' and fingers' grip efforts."""
    slides, balls, fingers = (
        np.array([hands.joint(name).id for name in names]).reshape(2, -1)
        for names in (SLIDES, BALLS, FINGERS)
    )
    keypoint_bodies = [hands.body(name).id for name in both(*KEYPOINT_LINKS)]
    slot_bodies = np.array([hands.body(name).id for name in both(*HUMAN_SLOT_LINKS)]).reshape(2, -1)
    centres = motion.object_pos + rotations(motion.object_quat).apply(item.com)
    data, no_torque = mujoco.MjData(hands), np.zeros(3)
    keypoints, efforts = [], np.zeros((len(motion), hands.nv))
    for frame, touching in enumerate(motion.touching):
        data.qpos[hands.jnt_qposadr[slides]] = motion.wrist_pos[frame]
        data.qpos[hands.jnt_qposadr[balls] + np.arange(4)] = motion.wrist_quat[frame]
        data.qpos[hands.jnt_qposadr[fingers]] = motion.finger_pos[frame]
        mujoco.mj_kinematics(hands, data)
        keypoints.append(data.xpos[keypoint_bodies])
        if grip and touching.any():
            mujoco.mj_comPos(hands, data)
            points = motion.contact_pos[frame, touching]
            normals = motion.contact_normal[frame, touching]
            forces = holding_forces(points - centres[frame], normals, item.mass, item.radius)
            for force, point, body in zip(forces, points, slot_bodies[touching], strict=True):
                mujoco.mj_applyFT(hands, data, force, no_torque, point, body, efforts[frame])
    efforts = grip * gaussian_filter1d(efforts, _GRIP_SMOOTHING_FRAMES, axis=0, mode="nearest")
    dofs = hands.jnt_dofadr
    groups = dofs[slides], dofs[balls] + np.arange(3), dofs[fingers]
    return np.array(keypoints), [efforts[:, group] for group in groups]
