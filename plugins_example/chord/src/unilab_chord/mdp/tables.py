"""What the task needs of each frame of a clip, computed once from its plan or its recording.

The tables' field names are also those of an export's tables.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeVar

import mujoco
import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation
from torch import Tensor

from unilab_chord.control.plan import Plan
from unilab_chord.hands.kinematics import HandKinematics
from unilab_chord.hands.rig import Rig
from unilab_chord.planning.cache import find_plan
from unilab_chord.recordings.clips import ReferenceClip
from unilab_chord.retargeting.arm_placement import ArmPlacement, place_arms
from unilab_chord.retargeting.solver import HandSolver, resolve_penetration
from unilab_chord.scene.building import PassiveObjects
from unilab_chord.scene.geometry import as_quat, as_rotation, quat_gradient, smooth
from unilab_chord.scene.reference import Motion, Reference
from unilab_chord.scene.wrenches import WrenchSupport, holding_forces
from unilab_core.spatial import rotate_inv

Tables = TypeVar("Tables", bound=NamedTuple)
_GRIP_SMOOTHING_FRAMES, _SQUEEZE_SMOOTHING_FRAMES = 2.0, 1.0
_FRAMES_PER_BATCH = 256
_ANCHOR_DISTANCE = 0.08
"""A displaced object could meet a hand whose wrist or fingertip is within this many metres."""


class ReferenceTables(NamedTuple):
    """The goals and the controller's inputs. The first axis, N, is the frame or the env.

    The objects' goals are always the recording's. The hands' are the plan's, if there is one.
    """

    wrist_pos: Tensor
    wrist_quat: Tensor
    finger_pos: Tensor
    object_pos: Tensor
    object_quat: Tensor
    hinge_pos: Tensor
    hand_keypoints: Tensor
    """The positions of the palms and the distal links, (N, points, 3)."""
    touching: Tensor
    """Whether each hand has a contact, (N, H)."""
    support: Tensor
    """The contacts' wrench support, (N, H, B, 512)."""
    drive_pos: Tensor
    """The wrists' targets under a zero action: the plan's, or the recording's with the grip."""
    drive_quat: Tensor
    drive_fingers: Tensor
    """The motors' targets under a zero action, (N, H, M)."""
    unit_grip: Tensor
    """The offset that a grip of scale 1 adds to the targets, (N, H, 6 + M)."""
    wrist_lin_vel_w: Tensor
    wrist_ang_vel_b: Tensor
    anchor: Tensor
    """How far each wrist's target moves with each free body's start, (N, H, roots)."""
    attended: Tensor
    """This table and the next three are the controller's `Feedback`."""
    feedback_gain: Tensor
    retention: Tensor
    hinge_motion: Tensor
    hinge_axis: Tensor
    """The hinge's planned axis in the world frame, (N, 0 or 1, 3)."""
    recorded_frame: Tensor
    """The fractional frame of the recording, as `task.start_frame` counts them, (N,)."""
    recorded_wrist_pos: Tensor
    recorded_wrist_point: Tensor
    """The human wrist or, with no keypoints, the palm's point that stands for it, (N, H, 3)."""
    recorded_tips: Tensor
    """The human fingertips, or else the recorded robot's, (N, H, digits, 3)."""
    held: Tensor
    """A one-hot choice of the body that is nearest to each hand's fingertips, (N, H, B)."""
    held_centre: Tensor
    """That body's recorded centre of mass, (N, H, 3)."""
    squeeze: Tensor
    """How far the motors' targets are past their positions while a hand touches, (N, H, M)."""
    carrying: Tensor
    """How far a touching hand has taken its object from where it lay, from 0 to 1, (N, H)."""
    untouched: Tensor
    """Whether no hand has yet touched each free body, (N, roots)."""


class StartStates(NamedTuple):
    """The state in which an episode starts, by frame. The first axis is the frame or the env."""

    wrist_pos: Tensor
    wrist_quat: Tensor
    finger_pos: Tensor
    object_pos: Tensor
    object_quat: Tensor
    hinge_pos: Tensor
    arm_pos: Tensor
    """The arms' joint angles, (N, H, A), which is empty without arms."""
    wrist_lin_vel_w: Tensor
    wrist_ang_vel_b: Tensor
    finger_vel: Tensor
    object_lin_vel_w: Tensor
    object_ang_vel_b: Tensor
    hinge_vel: Tensor
    arm_vel: Tensor


@dataclass(frozen=True)
class PreparedClip:
    """A clip with its plan and its tables, ready to be played."""

    reference: Reference
    """The recording, at the control rate."""
    plan: Plan | None
    placement: ArmPlacement | None
    tables: ReferenceTables
    starts: StartStates
    at_rest: np.ndarray
    """Whether each free body starts on a support, (roots,)."""
    start_anchor: np.ndarray
    """How far each hand's start moves with each free body, (H, roots)."""

    @classmethod
    def prepare(cls, clip: ReferenceClip, threads: int) -> Self:
        """Compute the tables, after planning on `threads` threads if the clip needs a new plan."""
        plan = find_plan(clip, threads) if clip.cfg.plan else None
        clip = clip.slowed(plan.slowed_steps) if plan else clip
        reference = clip.reference
        planned_arms = (plan.arms.bases, plan.arms.pos[0]) if plan and plan.arms else ()
        placement = place_arms(clip, *planned_arms) if clip.arm else None
        if plan:
            tables, starts = _planned_tables(clip, plan), _planned_starts(plan)
        else:
            tables, starts = _recorded_tables(clip), _recorded_starts(clip, placement)
        anchor = plan.start_anchor if plan else _recorded_start_anchor(reference, tables)
        at_rest = PassiveObjects(reference, clip.rig.collisions).supported(0)[: reference.roots]
        return cls(reference, plan, placement, tables, starts, at_rest, anchor)

    @property
    def goal_motion(self) -> Motion:
        """The motion whose hands and contacts the policy should stay near."""
        return self.plan.motion if self.plan else self.reference.motion


def concatenate_tables(each: Sequence[Tables], device: torch.device) -> Tables:
    """Join several clips' tables along their frames."""
    return each[0]._make(torch.cat(column).to(device) for column in zip(*each, strict=True))


def _planned_starts(plan: Plan) -> StartStates:
    hands, roots = np.split(plan.hand_vel, [3, 6], -1), np.split(plan.root_vel, 2, -1)
    no_arms = np.zeros((len(plan.motion), 0))
    arm_pos, arm_vel = (plan.arms.pos, plan.arms.vel) if plan.arms else (no_arms, no_arms)
    return _start_states(plan.motion, arm_pos, [*hands, *roots, plan.hinge_vel, arm_vel])


def _recorded_starts(clip: ReferenceClip, placement: ArmPlacement | None) -> StartStates:
    motion, rig = clip.reference.motion, clip.rig
    arm_pos: np.ndarray = placement.postures if placement else np.zeros((len(motion), 0))
    per_frame = (
        np.gradient(motion.wrist_pos, axis=0),
        quat_gradient(motion.wrist_quat),
        np.gradient(motion.finger_pos, axis=0),
        np.gradient(motion.object_pos, axis=0),
        quat_gradient(motion.object_quat),
        np.gradient(motion.hinge_pos, axis=0),
        np.gradient(arm_pos, axis=0),
    )
    if clip.cfg.start_in_grasp:
        solvers = [HandSolver(rig.model, s, clip.reference, rig.collisions) for s in rig.sides]
        motion = resolve_penetration(solvers, motion)
    return _start_states(motion, arm_pos, [change * motion.fps for change in per_frame])


def _start_states(motion: Motion, arm_pos: np.ndarray, velocities: list[np.ndarray]) -> StartStates:
    hands = motion.wrist_pos, motion.wrist_quat, motion.finger_pos
    arrays = *hands, motion.object_pos, motion.object_quat, motion.hinge_pos, arm_pos, *velocities
    return StartStates._make(torch.tensor(values, dtype=torch.float32) for values in arrays)


def _recorded_start_anchor(reference: Reference, tables: ReferenceTables) -> np.ndarray:
    """Tie each hand to the nearest body, if it starts close to that body's bounding box."""
    hands = torch.cat([tables.recorded_tips[0], tables.recorded_wrist_point[0, :, None]], 1)
    gaps = np.zeros((len(hands), len(reference.bodies)))
    for index, body in enumerate(reference.bodies):
        pos, quat = tables.object_pos[0, index], tables.object_quat[0, index]
        points_b = rotate_inv(quat, hands - pos).numpy()
        in_box = points_b.clip(body.vertices.min(0), body.vertices.max(0))
        gaps[:, index] = np.linalg.norm(points_b - in_box, axis=-1).min(1)
    nearest = gaps.argmin(1).clip(max=reference.roots - 1)  # A lid moves with its base.
    return np.eye(reference.roots)[nearest] * (gaps.min(1, keepdims=True) < _ANCHOR_DISTANCE)


def _planned_tables(clip: ReferenceClip, plan: Plan) -> ReferenceTables:
    return _complete_tables(
        clip,
        plan.motion,
        drive_pos=plan.drive[..., :3],
        drive_quat=plan.drive[..., 3:7],
        drive_fingers=clip.rig.to_motors(plan.drive[..., 7:]),
        unit_grip=np.zeros((*plan.drive.shape[:2], 6 + len(clip.rig.transmissions[0].motors))),
        wrist_lin_vel_w=plan.drive_vel[..., :3],
        wrist_ang_vel_b=plan.drive_vel[..., 3:],
        anchor=plan.anchor,
        attended=plan.feedback.attended,
        feedback_gain=plan.feedback.gain,
        retention=plan.feedback.retention,
        hinge_motion=clip.rig.steps_to_motors(plan.feedback.hinge_motion),
    )


def _recorded_tables(clip: ReferenceClip) -> ReferenceTables:
    """Return tables that play the recorded hands open-loop, with the grip added."""
    rig, motion, grip = clip.rig, clip.reference.motion, clip.cfg.grip
    force, torque, joint_torques = np.split(_grip_efforts(clip.reference, rig), [3, 6], -1)
    shift, turn = force / rig.gains.linear_kp, torque / rig.gains.angular_kp
    by_hand = zip(rig.transmissions, joint_torques.swapaxes(0, 1), strict=True)
    curl = np.stack([each.deflection(torques, rig.spec.finger_kp) for each, torques in by_hand], 1)
    wrists = as_rotation(motion.wrist_quat.reshape(-1, 4))
    turned = wrists * Rotation.from_rotvec(grip * turn.reshape(-1, 3))

    def zeros(width: int) -> np.ndarray:
        return np.zeros((*motion.wrist_pos.shape[:2], width))

    return _complete_tables(
        clip,
        motion,
        drive_pos=motion.wrist_pos + grip * shift,
        drive_quat=as_quat(turned).reshape(motion.wrist_quat.shape),
        drive_fingers=rig.to_motors(motion.finger_pos) + grip * curl,
        unit_grip=np.concatenate([shift, turn, curl], -1),
        wrist_lin_vel_w=np.gradient(motion.wrist_pos, axis=0) * motion.fps,
        wrist_ang_vel_b=quat_gradient(motion.wrist_quat) * motion.fps,
        anchor=zeros(clip.reference.roots),
        attended=zeros(clip.reference.roots),
        feedback_gain=zeros(7),
        retention=zeros(7),
        hinge_motion=zeros(6 + curl.shape[2]),
    )


def _complete_tables(clip: ReferenceClip, goal: Motion, **control: np.ndarray) -> ReferenceTables:
    """Add the goals to the controller's tables. `goal` gives those of the hands and contacts."""
    rig, reference, recorded = clip.rig, clip.reference, clip.reference.motion
    hands = HandKinematics(rig)
    links, points_b = hands.body_ids(rig.spec.palm, *rig.spec.fingertips), rig.points
    keypoints, robot_points = [], np.zeros((len(recorded), *points_b.shape))
    for frame in range(len(recorded)):
        hands.set_frame(goal, frame)
        keypoints.append(hands.data.xpos[links.ravel()])
        hands.set_frame(recorded, frame)
        robot_points[frame] = hands.points_w(links, points_b)
    human_points = recorded.keypoints[:, :, ::4][:, :, : points_b.shape[1]]  # wrist and tips
    recorded_points = np.where(recorded.has_keypoints[:, None, None], human_points, robot_points)
    held, centers = _held_bodies(reference, robot_points[:, :, 1:])
    hinge_axis = np.zeros((len(recorded), 0, 3))
    if reference.hinge:
        hinge_axis = as_rotation(goal.object_quat[:, 1]).apply(reference.hinge.axis)[:, None]
    touching, touched = np.any(goal.touching, -1), np.any(goal.touched_bodies, 1)
    if reference.hinge:
        touched = np.any(touched, 1, keepdims=True)
    reached = np.concatenate([goal.finger_pos[1:], goal.finger_pos[-1:]])
    squeeze = (control["drive_fingers"] - rig.to_motors(reached)) * touching[..., None]
    floats = {
        "wrist_pos": goal.wrist_pos,
        "wrist_quat": goal.wrist_quat,
        "finger_pos": goal.finger_pos,
        "object_pos": recorded.object_pos,
        "object_quat": recorded.object_quat,
        "hinge_pos": recorded.hinge_pos,
        "hand_keypoints": np.array(keypoints),
        "hinge_axis": hinge_axis,
        "recorded_frame": clip.recorded_frames,
        "recorded_wrist_pos": recorded.wrist_pos,
        "recorded_wrist_point": recorded_points[:, :, 0],
        "recorded_tips": recorded_points[:, :, 1:],
        "held": held,
        "held_centre": held @ centers,
        "squeeze": smooth(squeeze, _SQUEEZE_SMOOTHING_FRAMES),
        "carrying": touching * (1 - control["anchor"].sum(2)),
        **control,
    }
    supports = [_demanded_support(goal, i, body.radius) for i, body in enumerate(reference.bodies)]
    return ReferenceTables(
        touching=torch.tensor(touching),
        untouched=torch.tensor(np.cumsum(touched, 0) == 0),
        support=torch.stack(supports, 2),
        **{name: torch.tensor(values, dtype=torch.float32) for name, values in floats.items()},
    )


def _held_bodies(reference: Reference, tips: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `held` for (T, H, digits, 3) fingertips, and the centres of mass, (T, B, 3)."""
    motion, bodies = reference.motion, reference.bodies
    levers = [as_rotation(motion.object_quat[:, i]).apply(b.com) for i, b in enumerate(bodies)]
    centers = motion.object_pos + np.stack(levers, 1)
    distances = np.linalg.norm(tips.mean(2, keepdims=True) - centers[:, None], axis=-1)
    return np.eye(len(bodies))[(distances - motion.touched_bodies).argmin(2)], centers


def _demanded_support(motion: Motion, body: int, radius: float) -> Tensor:
    """Return the wrench support of each hand's contacts with one body, (T, H, 512)."""
    quat = torch.tensor(motion.object_quat[:, body, None, None])
    points = motion.contact_pos - motion.object_pos[:, body, None, None]
    normals = motion.contact_normal * (motion.contact_body == body)[..., None]
    batches = (
        rotate_inv(quat, torch.tensor(vectors)).float().split(_FRAMES_PER_BATCH)
        for vectors in (points, normals)
    )
    return torch.cat(list(map(WrenchSupport(body, radius, torch.device("cpu")), *batches)))


def _grip_efforts(reference: Reference, rig: Rig) -> np.ndarray:
    """Return the efforts with which the recorded contacts would hold the bodies, (T, H, 6 + J)."""
    motion, hands = reference.motion, HandKinematics(rig)
    efforts = np.zeros((len(motion), hands.model.nv))
    for frame, effort in enumerate(efforts):
        hands.set_frame(motion, frame)
        for index, body in enumerate(reference.bodies):
            if not (slots := motion.contact_body[frame] == index).any():
                continue
            lever = as_rotation(motion.object_quat[frame, index]).apply(body.com)
            center = motion.object_pos[frame, index] + lever
            points, normals = motion.contact_pos[frame, slots], motion.contact_normal[frame, slots]
            forces = holding_forces(points - center, normals, body.mass, body.radius)
            links = hands.slot_bodies(motion, frame)[slots]
            for force, point, link in zip(forces, points, links, strict=True):
                mujoco.mj_applyFT(hands.model, hands.data, force, np.zeros(3), point, link, effort)
    return gaussian_filter1d(efforts, _GRIP_SMOOTHING_FRAMES, axis=0, mode="nearest")[:, hands.dofs]
