"""Arms: reading a model, mounting hands on it, and its batched inverse kinematics.

An arm has A hinge joints.
"""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import mujoco
import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from unilab_chord.hands.clearance import moving_arm_geoms
from unilab_chord.hands.models import (
    compile_copy,
    open_robot,
    remove_scene_settings,
    repair_inertias,
)
from unilab_chord.hands.morphology import (
    StraightHand,
    collision_points,
    common_ancestor,
    jointed_leaves,
    lineage,
)
from unilab_chord.hands.motors import Motor, add_servo, joint_effort_range
from unilab_chord.hands.rig import Rig
from unilab_chord.scene.building import CollisionGroup
from unilab_chord.scene.geometry import as_quat, yaw_quat
from unilab_core import UserError, mdp
from unilab_core.errors import located, notify_once, unknown
from unilab_core.files import user_path
from unilab_core.sim import copy_model
from unilab_core.spatial import cross, rotate

IK_LEVER = 0.2
"""A radian of the palm's error counts as much as this many metres."""
IK_DAMPING, IK_MAX_STEP, IK_ITERATIONS = 0.02, 0.1, 2
"""The least squares' damping, a joint's radians per iteration, and iterations per control step."""
SERVO_BANDWIDTH = 40.0
"""Each servo is critically damped at this many rad/s, for its joint's mean inertia."""
SERVO_LAG = 2 / SERVO_BANDWIDTH
"""Such a servo trails a steady motion by this many seconds, and so aims that far ahead."""

_DEFAULT_EFFORT = 100.0
"""The torque limit of a joint for which the model sets none, in N·m."""
_AXIS_TOLERANCE = 0.005
_IDENTITY_POSE = np.array([0, 0, 0, 1.0, 0, 0, 0])
_NUM_POSTURES = 16
_FOREARM_CLEARANCE = 0.02
"""A forearm is this many metres wider than the last link's narrowest side."""
_COMPASS = Rotation.from_euler("z", np.arange(16)[:, None] * np.pi / 8).apply([1, 0, 0])


class Flange(NamedTuple):
    """The place on an arm at which a hand is mounted."""

    name: str
    body: str
    """The body that carries the hand."""
    pose: np.ndarray
    """The flange's pose in that body's frame, with z pointing outwards, (7,)."""


@dataclass(frozen=True, eq=False)
class ArmModel:
    """An arm as read from its MJCF or URDF."""

    path: Path
    spec: mujoco.MjSpec
    """The model without its actuators, and without anything beyond its flange."""
    joints: tuple[str, ...]
    """The joints' names, from the base outwards."""
    efforts: np.ndarray
    """Each joint's lowest and highest torque, in N·m, (A, 2)."""
    flange: Flange
    geometry: np.ndarray
    """Each joint's anchor, axis and range, which tell this arm from another, (A, 8)."""

    @classmethod
    def read(cls, file: str, flange_name: str | None = None) -> Self:
        """Read an arm that ends at the site or body `flange_name`, or else at its likely flange."""
        path = user_path(file).absolute()
        with located(f"task.arm: {path}"):
            spec = _open_arm(path)
            remove_scene_settings(spec, path)
            model = compile_copy(spec)
            mujoco.mj_kinematics(model, data := mujoco.MjData(model))
            flange = _named_flange(model, flange_name) if flange_name else _find_flange(model, data)
            chain = _joints_to(model, flange)
            efforts = np.array([joint_effort_range(model, j, _DEFAULT_EFFORT) for j in chain])
            _remove_all_but_arm(spec, model, flange, path)
        names = tuple(model.joint(joint).name for joint in chain)
        geometry = np.hstack([data.xanchor[chain], data.xaxis[chain], model.jnt_range[chain]])
        return cls(path, spec, names, efforts, flange, geometry)

    def copy_to(self, file: Path) -> Path:
        return copy_model(_open_arm(self.path), file)


def _open_arm(path: Path) -> mujoco.MjSpec:
    spec = open_robot(path, path.parent)
    for kind, parts in {"link": spec.bodies, "joint": spec.joints}.items():
        for index, part in enumerate(parts):
            part.name = part.name or f"{kind}_{index}"
    if base := spec.worldbody.first_body():
        repair_inertias(spec, base.name, path)
    return spec


def _possible_flanges(model: mujoco.MjModel, bodies: list[int]) -> list[Flange]:
    """Return a flange at each of the bodies, and then at each of their sites."""
    names = {body: model.body(body).name for body in bodies}
    flanges = [Flange(name, name, _IDENTITY_POSE) for name in names.values()]
    for site in map(model.site, np.flatnonzero(np.isin(model.site_bodyid, bodies))):
        body = names[site.bodyid[0]]
        flanges.append(Flange(site.name or body, body, np.concatenate([site.pos, site.quat])))
    return flanges


def _named_flange(model: mujoco.MjModel, name: str) -> Flange:
    flanges = {each.name: each for each in _possible_flanges(model, list(range(1, model.nbody)))}
    if name not in flanges:
        raise UserError(unknown("site or body", name, flanges))
    return flanges[name]


def _find_flange(model: mujoco.MjModel, data: mujoco.MjData) -> Flange:
    """Return a gripper's place, or else the outermost site or body on the last joint's axis."""
    leaves = jointed_leaves(model)
    fork = common_ancestor(model, leaves)
    if not (last := model.body_weldid[fork]):
        raise UserError("it is not one arm: no chain of joints carries all that moves in it.")
    if len(leaves) > 1 and fork != last:
        pose = np.concatenate([model.body_pos[fork], model.body_quat[fork]])
        return Flange(model.body(fork).name, model.body(model.body_parentid[fork]).name, pose)
    joint = model.body_jntadr[last] + model.body_jntnum[last] - 1

    def is_on_axis(flange: Flange) -> bool:
        body = data.body(flange.body)
        lever = body.xpos + body.xmat.reshape(3, 3) @ flange.pose[:3] - data.xanchor[joint]
        return bool(np.linalg.norm(np.cross(lever, data.xaxis[joint])) < _AXIS_TOLERANCE)

    flanges = _possible_flanges(model, np.flatnonzero(model.body_weldid == last).tolist())
    return next(filter(is_on_axis, reversed(flanges)), flanges[0])


def _joints_to(model: mujoco.MjModel, flange: Flange) -> list[int]:
    links = lineage(model, model.body(flange.body).id)
    if not (chain := np.flatnonzero(np.isin(model.jnt_bodyid, links)).tolist()):
        raise UserError(f"no joint moves {flange.name!r}.")
    on_joints = model.eq_type == mujoco.mjtEq.mjEQ_JOINT.value
    coupled = {*model.eq_obj1id[on_joints], *model.eq_obj2id[on_joints]}
    for joint in chain:
        if model.jnt_type[joint] != mujoco.mjtJoint.mjJNT_HINGE or joint in coupled:
            name = model.joint(joint).name
            raise UserError(f"the joint {name!r} must be a hinge, and coupled to no other.")
    return chain


def _remove_all_but_arm(
    spec: mujoco.MjSpec, model: mujoco.MjModel, flange: Flange, path: Path
) -> None:
    """Remove the actuators, any tool and the surrounding scene, since the task has its own."""
    links = lineage(model, model.body(flange.body).id)
    removed = []
    for body in range(1, model.nbody):
        if body not in links and model.body_parentid[body] in links:
            branch = spec.body(model.body(body).name)
            is_tool = model.body_parentid[body] == links[-1] and branch.find_all("geom")
            if is_tool or branch.find_all("joint"):
                removed.append(branch)
    if removed:
        names = ", ".join(body.name for body in removed)
        notify_once(f"{path}: the hand takes the place of {names}, with all that is on it.")
    base = model.body(links[0]).name
    scenery = [body for body in spec.worldbody.bodies if body.name != base]
    if scenery or spec.worldbody.geoms:
        notify_once(f"{path}: only {base} and what it carries are used, not the scene around it.")
    for part in (*spec.actuators, *removed, *scenery):
        spec.delete(part)


class ArmKinematics(NamedTuple):
    """Arms as products of exponentials, from their zero posture. Leading axes broadcast."""

    axes: Tensor
    """The joints' axes in the world frame, (..., A, 3)."""
    anchors: Tensor
    """A point on each axis, (..., A, 3)."""
    palm: Tensor
    """The palm's pose as a matrix, (..., 4, 4)."""
    twists: Tensor
    """Each joint's twist as a matrix, (..., A, 4, 4)."""
    limits: Tensor
    """The lowest and highest angles, which are infinite for an unlimited joint, (2, A)."""

    @classmethod
    def from_model(cls, model: mujoco.MjModel, joints: np.ndarray, palms: np.ndarray) -> Self:
        """Build them from the IDs of the (H, A) joints and of the (H,) palms."""
        data = mujoco.MjData(model)
        data.qpos[model.jnt_qposadr[joints]] = 0
        mujoco.mj_kinematics(model, data)
        palm = np.tile(np.eye(4), (len(palms), 1, 1))
        palm[:, :3, :3], palm[:, :3, 3] = data.xmat[palms].reshape(-1, 3, 3), data.xpos[palms]
        axes, anchors = data.xaxis[joints], data.xanchor[joints]
        twists = np.zeros((*joints.shape, 4, 4))
        twists[..., :3, :3] = np.cross(np.eye(3), axes[..., None, :])
        twists[..., :3, 3] = np.cross(anchors, axes)
        limits = _joint_limits(model, joints[0], np.inf)
        return cls._make(torch.tensor(x).float() for x in (axes, anchors, palm, twists, limits))

    def to(self, device: torch.device) -> "ArmKinematics":
        return ArmKinematics._make(part.to(device) for part in self)

    def for_hand(self, hand: int) -> "ArmKinematics":
        return ArmKinematics(
            self.axes[hand], self.anchors[hand], self.palm[hand], self.twists[hand], self.limits
        )

    def forward(self, angles: Tensor) -> tuple[Tensor, Tensor]:
        """Return the palm's pose, (..., 4, 4), and its Jacobian in the world frame, (..., 6, A)."""
        angle, twists = angles[..., None, None], self.twists
        identity = torch.eye(4, device=angles.device)
        # Rodrigues' formula holds for a rotation about any line.
        motions = identity + angle.sin() * twists + (1 - angle.cos()) * (twists @ twists)
        products = [motions[..., 0, :, :]]
        for motion in motions.unbind(-3)[1:]:
            products.append(products[-1] @ motion)
        links, palm = torch.stack(products, -3), products[-1] @ self.palm
        axes, anchors = (
            (links[..., :3, :3] @ vectors.unsqueeze(-1)).squeeze(-1)
            for vectors in (self.axes, self.anchors)
        )
        levers = palm[..., None, :3, 3] - anchors - links[..., :3, 3]
        return palm, torch.cat([cross(axes, levers), axes], -1).mT

    def pose_error(self, palm: Tensor, pos: Tensor, quat: Tensor) -> Tensor:
        """Return the world translation and rotation vector from `palm` to a target, (..., 6)."""
        axes = palm[..., :3, :3].mT
        wanted = rotate(quat.unsqueeze(-2), torch.eye(3, device=quat.device))
        sine = cross(axes, wanted).sum(-2) / 2
        cosine = ((axes * wanted).sum((-1, -2)).unsqueeze(-1) - 1) / 2
        length = torch.linalg.vector_norm(sine, dim=-1, keepdim=True).clamp_min(1e-9)
        rotvec = sine * (torch.atan2(length, cosine) / length)
        return torch.cat([pos - palm[..., :3, 3], rotvec], -1)

    def solve_ik(
        self, angles: Tensor, pos: Tensor, quat: Tensor, iterations: int = IK_ITERATIONS
    ) -> Tensor:
        """Move `angles` towards a palm pose by damped least squares, within the limits."""
        weights = torch.tensor([1.0] * 3 + [IK_LEVER] * 3, device=angles.device)
        for _ in range(iterations):
            palm, jacobian = self.forward(angles)
            rows = (weights[:, None] * jacobian).flatten(0, -3)
            errors = (weights * self.pose_error(palm, pos, quat)).flatten(0, -2)
            lower, upper = self.limits.unsqueeze(1) - angles.flatten(0, -2)
            step = mdp.joint_step(rows, errors, lower, upper, IK_DAMPING)
            scale = IK_MAX_STEP / step.abs().amax(1, keepdim=True).clamp_min(IK_MAX_STEP)
            angles = (angles + (scale * step).view_as(angles)).clamp(*self.limits)
        return angles


class Forearm(NamedTuple):
    """A cylinder about an arm's last links, which move with the palm whatever the posture."""

    ends: np.ndarray
    """Its two ends in the palm's frame, in metres, (2, 3)."""
    radius: float


class ArmRig(Rig):
    """A rig in which an arm carries each hand. It has no slides and no ball joints."""

    kinematics: ArmKinematics

    def __init__(
        self,
        floating: Rig,
        arm: ArmModel,
        bases: np.ndarray,
        mount: tuple[float, ...] | None = None,
    ) -> None:
        """`bases` are x, y, z and yaw, (H, 4). `mount` is the palm's pose in the flange's frame."""
        self.arm, self.bases, self._palm_pose = arm, bases, mount
        super().__init__(floating.model, floating.sides, floating.gains, floating.collisions)

    @cached_property
    def links(self) -> tuple[str, ...]:
        """The arms' bodies that should touch nothing: all with a shape, past the first link."""
        model = self.mjspec.copy().compile()
        bodies = np.unique(model.geom_bodyid[moving_arm_geoms(model)])
        return tuple(model.body(body).name for body in bodies)

    @cached_property
    def forearms(self) -> dict[str, Forearm]:
        """Each side's forearm, with some clearance, if its last links have any shape."""
        model, forearms = self.mjspec.copy().compile(), {}
        mujoco.mj_kinematics(model, data := mujoco.MjData(model))
        by_side = np.reshape(self.arm_joints, (len(self.sides), -1))
        for side, palm, joints in zip(self.sides, self.palms, by_side, strict=True):
            *before, last = (_link_points(model, data, joint) for joint in joints[-2:])
            if not len(last):
                continue
            anchor, axis = data.joint(joints[-1]).xanchor, data.joint(joints[-1]).xaxis
            along = (np.vstack([*before, last]) - anchor) @ axis
            across = Rotation.align_vectors([axis], [[0, 0, 1]])[0].apply(_COMPASS)
            radius = ((last - anchor) @ across.T).max(0).min() + _FOREARM_CLEARANCE
            ends_w = anchor + np.outer([along.min(), along.max()], axis)
            ends_b = (ends_w - data.body(palm).xpos) @ data.body(palm).xmat.reshape(3, 3)
            forearms[side] = Forearm(ends_b, float(radius))
        return forearms

    def _name_wrist_joints(self) -> None:
        self.arm_joints = self.named(*(f"arm_{name}" for name in self.arm.joints))

    def _mount(self, hand: mujoco.MjSpec, side: str) -> None:
        arm, (*pos, yaw) = self.arm.spec.copy(), self.bases[self.sides.index(side)]
        self._adapt_links(arm, CollisionGroup[f"{side.upper()}_ARM"])
        base = self.mjspec.worldbody.add_frame(pos=pos, quat=yaw_quat(yaw))
        base.attach_body(arm.worldbody.first_body(), f"{side}_arm_", "")
        mount, flange = (
            np.array(self._palm_pose or self._default_mount(hand, side)),
            self.arm.flange,
        )
        plate = self.mjspec.body(f"{side}_arm_{flange.body}").add_body(
            name=f"{side}_arm_mount_plate", pos=flange.pose[:3], quat=flange.pose[3:]
        )
        frame = plate.add_frame(pos=mount[:3], quat=mount[3:])
        frame.attach_body(self._detach_palm(hand), f"{side}_", "")

    def _default_mount(self, hand: mujoco.MjSpec, side: str) -> list[float]:
        """Return the pose with the wrist's back on the flange and the fingers pointing out."""
        model, spec = hand.copy().compile(), self.spec
        palm = model.body(spec.palm).id
        straight = StraightHand(model, palm)
        wrist_b, *tips = self.model.points[side]
        links = {model.body(name).id: tip for name, tip in zip(spec.fingertips, tips, strict=True)}
        digits = [straight.digit(link, straight.to_world(link, tip)) for link, tip in links.items()]
        fingers = digits[1:] if len(digits) > 2 else digits
        forward = sum(finger.tip - finger.base for finger in fingers)
        turn = Rotation.align_vectors([[0, 0, 1]], [forward])[0]
        shapes = straight.welded_shapes(palm)
        shapes_b = [straight.to_local(palm, shapes[body]) for body in shapes if body >= palm]
        wrist, *corners = turn.apply(np.vstack([wrist_b, *shapes_b]))
        back = min(point[2] for point in (wrist, *corners))
        return [-wrist[0], -wrist[1], -back, *as_quat(turn)]

    def _add_wrist_servos(self) -> None:
        model = self.mjspec.copy().compile()
        joints = np.array([model.joint(name).id for name in self.arm_joints])
        palms = np.array([model.body(name).id for name in self.palms])
        self.kinematics = ArmKinematics.from_model(model, joints.reshape(len(palms), -1), palms)
        efforts, dofs = np.tile(self.arm.efforts, (len(palms), 1)), model.jnt_dofadr[joints]
        each = zip(self.arm_joints, efforts, _mean_inertias(model, joints), dofs, strict=True)
        for name, (lower, upper), inertia, dof in each:
            kp = SERVO_BANDWIDTH**2 * inertia
            kd = max(2 * SERVO_BANDWIDTH * inertia - model.dof_damping[dof], 0)
            add_servo(self.mjspec, Motor(name, None, (lower, upper)), kp, kd)
        if self.collisions.self_collision:
            for first, second in _always_overlapping(model, joints):
                self.mjspec.add_exclude(bodyname1=first, bodyname2=second)


def _link_points(model: mujoco.MjModel, data: mujoco.MjData, joint: str) -> np.ndarray:
    """Return the vertices of the arm's link that a joint moves, in the world frame, (n, 3)."""
    on_link = model.body_weldid[model.geom_bodyid] == model.joint(joint).bodyid[0]
    bodies = np.unique(model.geom_bodyid[on_link & (model.geom_contype & CollisionGroup.ARMS != 0)])
    points = [
        data.xpos[body] + collision_points(model, body) @ data.xmat[body].reshape(3, 3).T
        for body in bodies
    ]
    return np.vstack([np.zeros((0, 3)), *points])


def _joint_limits(model: mujoco.MjModel, joints: np.ndarray, default: float) -> np.ndarray:
    """Return the joints' ranges, with ±`default` for an unlimited one, (2, joints)."""
    return np.where(model.jnt_limited[joints], model.jnt_range[joints].T, [[-default], [default]])


def _sample_postures(model: mujoco.MjModel, joints: np.ndarray) -> np.ndarray:
    lower, upper = _joint_limits(model, joints, np.pi)
    return np.random.default_rng(0).uniform(lower, upper, (_NUM_POSTURES, len(joints)))


def _always_overlapping(model: mujoco.MjModel, joints: np.ndarray) -> list[tuple[str, str]]:
    """Return the pairs of links that overlap in most postures, as at a base or around a wrist."""
    data, counts = mujoco.MjData(model), Counter[tuple[int, int]]()
    on_arm = (model.geom_contype & CollisionGroup.ARMS) != 0
    for posture in _sample_postures(model, joints):
        data.qpos[model.jnt_qposadr[joints]] = posture
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        geoms = data.contact.geom
        bodies = np.sort(model.geom_bodyid[geoms[on_arm[geoms].any(1)]], 1)
        counts.update({(a, b) for a, b in bodies.tolist()})
    return [
        (model.body(a).name, model.body(b).name)
        for (a, b), count in sorted(counts.items())
        if count > _NUM_POSTURES / 2 and model.body_rootid[a] == model.body_rootid[b]
    ]


def _mean_inertias(model: mujoco.MjModel, joints: np.ndarray) -> np.ndarray:
    """Return the inertia that each joint moves, in kg·m², averaged over random postures."""
    data, mass_matrix, inertias = mujoco.MjData(model), np.zeros((model.nv, model.nv)), []
    for posture in _sample_postures(model, joints):
        data.qpos[model.jnt_qposadr[joints]] = posture
        for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_makeM):
            stage(model, data)
        mujoco.mj_fullM(model, data, mass_matrix)
        inertias.append(mass_matrix.diagonal()[model.jnt_dofadr[joints]])
    return np.mean(inertias, 0)
