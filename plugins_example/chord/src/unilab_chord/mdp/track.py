"""Everything that the task needs of each control frame, worked out once."""

from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation
from torch import Tensor

from unilab_chord.control.plan import Plan
from unilab_chord.fitting.smoothing import smooth
from unilab_chord.hands.kinematics import PosedHands
from unilab_chord.hands.rig import Rig
from unilab_chord.physics.grip import holding_forces
from unilab_chord.physics.wrench import WrenchSupport
from unilab_chord.recordings.selection import Selection
from unilab_chord.reference import (
    Motion,
    Reference,
    RigidBody,
    quaternions,
    rotations,
    turn_per_frame,
)
from unilab_core.spatial import rotate_inv

_GRIP_SMOOTHING_FRAMES, _SQUEEZE_SMOOTHING_FRAMES = 2.0, 1.0
_FRAMES_AT_ONCE = 256


class Track(NamedTuple):
    """The first axis is the frame or, for the frames now being played, the world.

    Fields that `Motion` has are shaped as there. The objects' are the recording's. The hands' and
    the contacts' are the plan's if there is one, and otherwise the recording's too.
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
    """The wrists' targets under a zero action: the plan's, or the reference plus the grip."""
    drive_quat: Tensor
    drive_fingers: Tensor
    unit_grip: Tensor
    """What a grip of scale 1 adds to the targets, laid out as the action, (·, H, 6 + joints)."""
    wrist_lin_vel_w: Tensor
    wrist_ang_vel_b: Tensor
    anchor: Tensor
    """How far a plan's wrists move with each free body's start, (·, H, roots)."""
    attended: Tensor
    """This and the next three are the controller's `Feedback`."""
    feedback_gain: Tensor
    retention: Tensor
    hinge_motion: Tensor
    hinge_axis: Tensor
    """In the world, where the plan has the object before the step, (·, 0 or 1, 3)."""
    recorded_frame: Tensor
    """The place among the recording's own frames, as `task.start_frame` counts them."""
    recorded_wrist_pos: Tensor
    recorded_wrist_point: Tensor
    """The person's wrist or, with no keypoints, the point of the palm that stands for it."""
    recorded_tips: Tensor
    """The fingertips likewise, (·, H, digits, 3)."""
    held: Tensor
    """1 for the body that is nearest to each hand's fingertips, and 0 for the rest, (·, H, B)."""
    held_centre: Tensor
    """That body's recorded centre of mass, (·, H, 3)."""
    squeeze: Tensor
    """How far the motors' targets are past their positions, where the hand touches, (·, H, M)."""
    carrying: Tensor
    """Rises from 0 to 1 as a hand that touches takes its object from where that lay, (·, H)."""
    untouched: Tensor
    """Whether no hand has yet come within touch of each free body, (·, roots) bool."""


def recorded_track(selection: Selection) -> Track:
    """Replays the recorded hands, with the grip."""
    rig, motion, grip = selection.rig, selection.reference.motion, selection.cfg.grip
    force, torque, finger_torque = _grip_efforts(motion, selection.reference.bodies, rig)
    shift, turn = force / rig.gains.linear_kp, torque / rig.gains.angular_kp
    each_hand = zip(rig.motors, finger_torque.swapaxes(0, 1), strict=True)
    curl = np.stack([m.deflection(torques, rig.spec.finger_kp) for m, torques in each_hand], 1)
    wrists = rotations(motion.wrist_quat.reshape(-1, 4))
    twisted = wrists * Rotation.from_rotvec(grip * turn.reshape(-1, 3))

    def zeros(width: int) -> np.ndarray:
        return np.zeros((*motion.wrist_pos.shape[:2], width))

    return _track(
        selection,
        motion,
        drive_pos=motion.wrist_pos + grip * shift,
        drive_quat=quaternions(twisted).reshape(motion.wrist_quat.shape),
        drive_fingers=rig.motor_positions(motion.finger_pos) + grip * curl,
        unit_grip=np.concatenate([shift, turn, curl], -1),
        anchor=zeros(selection.reference.roots),
        attended=zeros(selection.reference.roots),
        feedback_gain=zeros(7),
        retention=zeros(7),
        hinge_motion=zeros(6 + curl.shape[2]),
        wrist_lin_vel_w=np.gradient(motion.wrist_pos, axis=0) * motion.fps,
        wrist_ang_vel_b=turn_per_frame(motion.wrist_quat) * motion.fps,
    )


def planned_track(selection: Selection, plan: Plan) -> Track:
    drive_fingers = selection.rig.motor_positions(plan.drive[..., 7:])
    return _track(
        selection,
        plan.motion,
        drive_pos=plan.drive[..., :3],
        drive_quat=plan.drive[..., 3:7],
        drive_fingers=drive_fingers,
        unit_grip=np.zeros((*plan.drive.shape[:2], 6 + drive_fingers.shape[2])),
        anchor=plan.anchor,
        attended=plan.feedback.attended,
        feedback_gain=plan.feedback.gain,
        retention=plan.feedback.retention,
        hinge_motion=selection.rig.motor_changes(plan.feedback.hinge_motion),
        wrist_lin_vel_w=plan.drive_vel[..., :3],
        wrist_ang_vel_b=plan.drive_vel[..., 3:],
    )


def _track(selection: Selection, performed: Motion, **drive: np.ndarray) -> Track:
    """`performed` is the motion whose hands and contacts the policy is to keep near."""
    recorded, spec, hands = (
        selection.reference.motion,
        selection.rig.spec,
        PosedHands(selection.rig),
    )
    links = hands.bodies(spec.palm, *spec.fingertips)
    points_b = selection.rig.points
    keypoints, points = [], []
    for frame in range(len(recorded)):
        hands.pose_at(performed, frame)
        keypoints.append(hands.data.xpos[links.ravel()])
        hands.pose_at(recorded, frame)
        points.append(hands.points_w(links, points_b))
    fitted = np.array(points)
    held, centres = _held(selection.reference, fitted[:, :, 1:])
    of_the_person = recorded.keypoints[:, :, ::4][:, :, : points_b.shape[1]]
    scored = np.where(recorded.has_keypoints[:, None, None], of_the_person, fitted)
    axes = np.zeros((len(recorded), 0, 3))
    if hinge := selection.reference.hinge:
        axes = rotations(performed.object_quat[:, 1]).apply(hinge.axis)[:, None]
    touching = np.asarray(performed.touching.any(-1))
    reached = np.concatenate([performed.finger_pos[1:], performed.finger_pos[-1:]])
    squeeze = drive["drive_fingers"] - selection.rig.motor_positions(reached)
    arrays = {
        "held": held,
        "carrying": touching * (1 - drive["anchor"].sum(2)),
        "held_centre": held @ centres,
        "squeeze": smooth(squeeze * touching[..., None], _SQUEEZE_SMOOTHING_FRAMES),
        "wrist_pos": performed.wrist_pos,
        "wrist_quat": performed.wrist_quat,
        "finger_pos": performed.finger_pos,
        "object_pos": recorded.object_pos,
        "object_quat": recorded.object_quat,
        "hinge_pos": recorded.hinge_pos,
        "hand_keypoints": np.array(keypoints),
        "recorded_frame": selection.recorded_frames,
        "recorded_wrist_pos": recorded.wrist_pos,
        "recorded_wrist_point": scored[:, :, 0],
        "recorded_tips": scored[:, :, 1:],
        "hinge_axis": axes,
        **drive,
    }
    bodies = enumerate(selection.reference.bodies)
    supports = [_demanded_support(performed, index, body.radius) for index, body in bodies]
    return Track(
        touching=torch.tensor(touching),
        untouched=torch.tensor(_untouched(selection.reference, performed)),
        support=torch.stack(supports, 2),
        **{name: torch.tensor(values, dtype=torch.float32) for name, values in arrays.items()},
    )


def _held(reference: Reference, tips: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`Track.held` for (T, H, digits, 3) fingertips, and the bodies' centres of mass, (T, B, 3)."""
    motion, bodies = reference.motion, np.arange(len(reference.bodies))
    levers = [rotations(motion.object_quat[:, i]).apply(reference.bodies[i].com) for i in bodies]
    centres = motion.object_pos + np.stack(levers, 1)
    distances = np.linalg.norm(tips.mean(2, keepdims=True) - centres[:, None], axis=-1)
    touched = (motion.contact_body[..., None] == bodies).any(2)
    return np.eye(len(bodies))[(distances - touched).argmin(2)], centres


def _untouched(reference: Reference, performed: Motion) -> np.ndarray:
    touched = (performed.contact_body[..., None] == np.arange(len(reference.bodies))).any((1, 2))
    return ~(touched.any(1, keepdims=True) if reference.hinge else touched).cumsum(0).astype(bool)


def _demanded_support(motion: Motion, body: int, radius: float) -> Tensor:
    quat = torch.tensor(motion.object_quat[:, body, None, None])
    points = motion.contact_pos - motion.object_pos[:, body, None, None]
    normals = motion.contact_normal * (motion.contact_body == body)[..., None]
    parts = (
        rotate_inv(quat, torch.tensor(v)).float().split(_FRAMES_AT_ONCE) for v in (points, normals)
    )
    return torch.cat(list(map(WrenchSupport(body, radius, torch.device("cpu")), *parts)))


def _grip_efforts(motion: Motion, bodies: Sequence[RigidBody], rig: Rig) -> list[np.ndarray]:
    """The slides', the balls' and the fingers'."""
    hands = PosedHands(rig)
    efforts = np.zeros((len(motion), hands.model.nv))
    for frame in range(len(motion)):
        hands.pose_at(motion, frame)
        for index, body in enumerate(bodies):
            _add_grip(hands, motion, frame, index, body, efforts[frame])
    efforts = gaussian_filter1d(efforts, _GRIP_SMOOTHING_FRAMES, axis=0, mode="nearest")
    dofs = hands.model.jnt_dofadr
    groups = dofs[hands.slides], dofs[hands.balls] + np.arange(3), dofs[hands.fingers]
    return [efforts[:, group] for group in groups]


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
