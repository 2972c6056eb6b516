"""Everything that the task needs of each control frame, worked out once."""

from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation
from torch import Tensor

from unilab_chord.grip import holding_forces
from unilab_chord.hands.kinematics import PosedHands
from unilab_chord.hands.rig import Rig
from unilab_chord.reference.model import Motion, RigidBody, quaternions, rotations
from unilab_chord.wrench import WrenchSupport
from unilab_core.spatial import rotate_inv

_GRIP_SMOOTHING_FRAMES = 2.0
_FRAMES_AT_ONCE = 256


class Track(NamedTuple):
    """The first axis is the frame or, for the frames now being played, the world.

    Fields that `Motion` has are shaped as there.
    """

    wrist_pos: Tensor
    wrist_quat: Tensor
    finger_pos: Tensor
    object_pos: Tensor
    object_quat: Tensor
    hinge_pos: Tensor
    hand_keypoints: Tensor
    """Palms and distal links, (·, points, 3)."""
    touching: Tensor
    """Whether each hand has a contact, (·, H) bool."""
    support: Tensor
    """The contacts' wrench support, (·, H, B, 512)."""
    drive_pos: Tensor
    """The wrists' targets under a zero action: the reference plus the grip."""
    drive_quat: Tensor
    drive_fingers: Tensor
    unit_grip: Tensor
    """What a grip of scale 1 adds to the targets, laid out as the action, (·, H, 6 + joints)."""
    wrist_lin_vel_w: Tensor
    wrist_ang_vel_b: Tensor


def build_track(motion: Motion, bodies: Sequence[RigidBody], rig: Rig, grip: float) -> Track:
    """`motion` is at the control rate."""
    keypoints, (force, torque, finger_torque) = _keypoints_and_efforts(motion, bodies, rig)
    shift, turn = force / rig.gains.linear_kp, torque / rig.gains.angular_kp
    curl = finger_torque / rig.spec.finger_kp
    wrists = rotations(motion.wrist_quat.reshape(-1, 4))
    twisted = wrists * Rotation.from_rotvec(grip * turn.reshape(-1, 3))
    arrays = {name: values for name, values in motion.arrays().items() if name in Track._fields}
    arrays |= {
        "hand_keypoints": keypoints,
        "drive_pos": motion.wrist_pos + grip * shift,
        "drive_quat": quaternions(twisted).reshape(motion.wrist_quat.shape),
        "drive_fingers": motion.finger_pos + grip * curl,
        "unit_grip": np.concatenate([shift, turn, curl], -1),
        "wrist_lin_vel_w": np.gradient(motion.wrist_pos, axis=0) * motion.fps,
        "wrist_ang_vel_b": turn_per_frame(motion.wrist_quat) * motion.fps,
    }
    supports = [_demanded_support(motion, i, body.radius) for i, body in enumerate(bodies)]
    return Track(
        touching=torch.tensor(motion.touching.any(-1)),
        support=torch.stack(supports, 2),
        **{name: torch.tensor(values, dtype=torch.float32) for name, values in arrays.items()},
    )


def turn_per_frame(quat: np.ndarray) -> np.ndarray:
    """Central differences of (frames, n, 4) orientations, in their own frames."""
    frames = np.arange(len(quat))
    before, after = np.maximum(frames - 1, 0), np.minimum(frames + 1, len(quat) - 1)
    turn = rotations(quat[before].reshape(-1, 4)).inv() * rotations(quat[after].reshape(-1, 4))
    return turn.as_rotvec().reshape(len(quat), -1, 3) / (after - before)[:, None, None]


def _demanded_support(motion: Motion, body: int, radius: float) -> Tensor:
    quat = torch.tensor(motion.object_quat[:, body, None, None])
    points = motion.contact_pos - motion.object_pos[:, body, None, None]
    normals = motion.contact_normal * (motion.contact_body == body)[..., None]
    parts = (
        rotate_inv(quat, torch.tensor(v)).float().split(_FRAMES_AT_ONCE) for v in (points, normals)
    )
    return torch.cat(list(map(WrenchSupport(body, radius, torch.device("cpu")), *parts)))


def _keypoints_and_efforts(
    motion: Motion, bodies: Sequence[RigidBody], rig: Rig
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Keypoints by forward kinematics, and the slides', balls' and fingers' grip efforts."""
    hands = PosedHands(rig)
    keypoint_bodies = hands.bodies(rig.spec.palm, *rig.spec.fingertips).ravel()
    keypoints, efforts = [], np.zeros((len(motion), hands.model.nv))
    for frame in range(len(motion)):
        hands.pose_at(motion, frame)
        keypoints.append(hands.data.xpos[keypoint_bodies])
        for index, body in enumerate(bodies):
            _add_grip(hands, motion, frame, index, body, efforts[frame])
    efforts = gaussian_filter1d(efforts, _GRIP_SMOOTHING_FRAMES, axis=0, mode="nearest")
    dofs = hands.model.jnt_dofadr
    groups = dofs[hands.slides], dofs[hands.balls] + np.arange(3), dofs[hands.fingers]
    return np.array(keypoints), [efforts[:, group] for group in groups]


def _add_grip(
    hands: PosedHands, motion: Motion, frame: int, index: int, body: RigidBody, efforts: np.ndarray
) -> None:
    slots = motion.contact_body[frame] == index
    if slots.any():
        turn = rotations(motion.object_quat[frame, index])
        centre = motion.object_pos[frame, index] + turn.apply(body.com)
        points, normals = motion.contact_pos[frame, slots], motion.contact_normal[frame, slots]
        forces = holding_forces(points - centre, normals, body.mass, body.radius)
        links = hands.slot_bodies(motion, frame)[slots]
        for force, point, link in zip(forces, points, links, strict=True):
            mujoco.mj_applyFT(hands.model, hands.data, force, np.zeros(3), point, link, efforts)
