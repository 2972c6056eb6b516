"""The batched scene of the planner and the task, and the views through which they drive it.

A wrist's pose is in the world frame. Its velocity is linear in the world frame, then angular in the
palm's.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import mujoco
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from unilab_chord.control.criteria import TrackedState
from unilab_chord.control.limits import JointLimits, RateLimiter
from unilab_chord.hands.arms import (
    IK_DAMPING,
    IK_ITERATIONS,
    IK_LEVER,
    IK_MAX_STEP,
    SERVO_LAG,
    ArmRig,
)
from unilab_chord.hands.rig import WRIST_EFFORT, Rig
from unilab_chord.scene.building import HINGE, add_objects, add_stage, body_name
from unilab_chord.scene.reference import DEFAULT_FRICTION, Reference
from unilab_core.masks import select
from unilab_core.sim import (
    ContactSensorCfg,
    EntityCfg,
    PenetrationSensorCfg,
    Scene,
    SceneCfg,
    Servo,
)
from unilab_core.spatial import (
    quat_canonical,
    quat_from_euler,
    quat_from_rotvec,
    quat_inv,
    quat_mul,
    quat_to_rotvec,
    rotate,
)

MASS_FACTORS, FRICTION_FACTORS = (0.5, 2.0), (0.6, 1.2)
"""The ranges of the factors on mass and friction at `task.disturbance=1`."""
MAX_SHIFT, MAX_YAW = 0.02, math.radians(10)
"""The largest displacement of a resting object there, in metres and radians."""
PENETRATION = PenetrationSensorCfg("hands", others=["stage"])
"""A sensor of the robot's penetration into itself, the supports and the ground."""

_HINGE_SERVO = Servo(kp=50.0, kd=2.0, effort_limit=50.0)


def build_scene(
    rig: Rig, references: Sequence[Reference], assisted: bool, visual_meshes: bool = True
) -> SceneCfg:
    """Return a scene with a variant for each reference's supports and for each set of objects.

    `assisted` gives a hinge the servo of the virtual object controller.
    """
    first = references[0]
    stages: list[mujoco.MjSpec] = []
    objects: list[mujoco.MjSpec] = []
    for reference, variant in zip(references, object_variants(references), strict=True):
        stages.append(mujoco.MjSpec())
        add_stage(stages[-1], reference.supports, rig.collisions, on_own_body=len(references) > 1)
        if variant == len(objects):
            objects.append(mujoco.MjSpec())
            placed = replace(reference, motion=first.motion)
            add_objects(objects[-1], placed, rig.collisions, visual_meshes)
    servos = {HINGE: _HINGE_SERVO} if assisted and first.hinge else {}
    return SceneCfg(
        entities={
            "stage": EntityCfg(stages[0], variants=stages[1:]),
            "hands": EntityCfg(rig.mjspec),
            "objects": EntityCfg(objects[0], servos=servos, variants=objects[1:]),
        },
        sensors={"grasp": ContactSensorCfg("hands", rig.contact_links, other="objects")},
    )


def object_variants(references: Sequence[Reference]) -> list[int]:
    """Return the index of each reference's set of objects among the distinct sets."""
    indices: dict[bytes, int] = {}

    def contents(reference: Reference) -> bytes:
        numbers: list[Any] = list(vars(reference.hinge).values()) if reference.hinge else []
        for body in reference.bodies:
            numbers += [body.mass, body.friction, body.com, body.inertia, *body.hulls]
        return b"".join(np.asarray(each).tobytes() for each in numbers)

    return [indices.setdefault(contents(reference), len(indices)) for reference in references]


class WristDriver(ABC):
    """Carries the palms to their targets. Tensors are (num_envs, H, ·)."""

    limiter: RateLimiter | None = None
    """What holds arms to their limits, if they have any. It is a driver's only state."""

    @abstractmethod
    def place(self, pos: Tensor, quat: Tensor, arm_pos: Tensor, mask: Tensor) -> None:
        """Put floating wrists at the poses, or arms at the angles `arm_pos`."""

    @abstractmethod
    def move(self, pos: Tensor, quat: Tensor, mask: Tensor) -> None:
        """Put the wrists at poses near those at which they were placed."""

    @abstractmethod
    def set_velocity(self, velocity: Tensor, arm_vel: Tensor, mask: Tensor) -> None:
        """Give floating wrists the `velocity`, or arms `arm_vel`."""

    @abstractmethod
    def set_targets(self, pos: Tensor, quat: Tensor, velocity: Tensor) -> None:
        """Set the targets of one control step. `velocity` is fed forward."""

    @property
    @abstractmethod
    def joint_pos(self) -> Tensor:
        """The positions that the encoders read."""

    @property
    @abstractmethod
    def joint_targets(self) -> Tensor:
        """The targets that those joints were last given."""

    def describe(self) -> dict[str, Any] | None:
        """Return what an export needs to drive arms, or None for floating wrists."""
        return None


class FloatingWristDriver(WristDriver):
    """Drives the slides by servos, and each ball joint by a spring or by `apply_torque`."""

    def __init__(self, scene: Scene, rig: Rig, springs: bool) -> None:
        hands, self._gains, self._springs = scene["hands"], rig.gains, springs
        self.slides, self.balls = hands.joints(rig.slides), hands.ball_joints(rig.balls)
        self._quat = self.balls.quat
        self._pos = self.feedforward_torque = torch.zeros_like(self._quat[..., 1:])
        """The torque that cancels the balls' damping at the target velocity, in N·m."""
        if springs:
            self.balls.set_stiffness(rig.gains.angular_kp)

    def place(self, pos: Tensor, quat: Tensor, arm_pos: Tensor, mask: Tensor) -> None:
        self.move(pos, quat, mask)

    def move(self, pos: Tensor, quat: Tensor, mask: Tensor) -> None:
        self.slides.write_pos(pos.flatten(1), mask)
        self.balls.write_quat(quat, mask)

    def set_velocity(self, velocity: Tensor, arm_vel: Tensor, mask: Tensor) -> None:
        self.slides.write_vel(velocity[..., :3].flatten(1), mask)
        self.balls.write_ang_vel_b(velocity[..., 3:], mask)

    def set_targets(self, pos: Tensor, quat: Tensor, velocity: Tensor) -> None:
        gains = self._gains
        self._pos, self._quat = pos + velocity[..., :3] * (gains.linear_kd / gains.linear_kp), quat
        self.feedforward_torque = velocity[..., 3:] * gains.angular_kd
        self.slides.set_ctrl(self._pos.flatten(1))
        if self._springs:
            self.balls.set_spring_quat(quat)
            self.balls.set_torque_b(self.feedforward_torque)

    def apply_torque(self) -> None:
        """Apply the PD torque for one substep, in place of a spring."""
        error_b = quat_to_rotvec(quat_mul(quat_inv(self.balls.quat), self._quat))
        torque_b = (
            self._gains.angular_kp * error_b + self.feedforward_torque
        )  # (num_envs, hands, 3)
        self.balls.set_torque_b(torque_b.clamp(-WRIST_EFFORT, WRIST_EFFORT))

    @property
    def joint_pos(self) -> Tensor:
        return torch.cat([self.slides.pos.view_as(self._pos), quat_canonical(self.balls.quat)], -1)

    @property
    def joint_targets(self) -> Tensor:
        return torch.cat([self._pos, self._quat], -1)


class ArmDriver(WristDriver):
    """Drives arms by inverse kinematics from its last solution, within their limits."""

    def __init__(self, scene: Scene, rig: ArmRig, limits: JointLimits) -> None:
        self._rig, self._kinematics = rig, rig.kinematics.to(scene.device)
        self.joints = scene["hands"].joints(rig.arm_joints)
        self._servos = scene["hands"].actuators(rig.arm_joints)
        self.limiter = RateLimiter(limits, self._servos.ctrl) if limits.limit_arms else None

    def place(self, pos: Tensor, quat: Tensor, arm_pos: Tensor, mask: Tensor) -> None:
        self._write(arm_pos, mask)

    def move(self, pos: Tensor, quat: Tensor, mask: Tensor) -> None:
        self._write(self._kinematics.solve_ik(self.joint_pos, pos, quat), mask)

    def set_velocity(self, velocity: Tensor, arm_vel: Tensor, mask: Tensor) -> None:
        self.joints.write_vel(arm_vel.flatten(1), mask)
        if self.limiter:
            self.limiter.restart(self._servos.ctrl, arm_vel.flatten(1), mask)

    def set_targets(self, pos: Tensor, quat: Tensor, velocity: Tensor) -> None:
        shift, turn = (SERVO_LAG * velocity).split(3, -1)
        ahead = pos + shift, quat_mul(quat, quat_from_rotvec(turn))
        last = self.joint_targets
        seed = self.limiter.memory[:, 0].view_as(last) if self.limiter else last
        targets = self._kinematics.solve_ik(seed, *ahead)
        if self.limiter:
            limited = self.limiter(targets.flatten(1), last.flatten(1))
            targets = limited.view_as(last).clamp(*self._kinematics.limits)
        self._servos.set_ctrl(targets.flatten(1))

    def _write(self, angles: Tensor, mask: Tensor) -> None:
        self.joints.write_pos(angles.flatten(1), mask)
        self._servos.set_ctrl(select(mask, angles.flatten(1), self._servos.ctrl))
        if self.limiter:
            self.limiter.restart(self._servos.ctrl, torch.zeros_like(self._servos.ctrl), mask)

    @property
    def joint_pos(self) -> Tensor:
        return self.joints.pos.unflatten(1, (len(self._rig.sides), -1))

    @property
    def joint_targets(self) -> Tensor:
        return self._servos.ctrl.unflatten(1, (len(self._rig.sides), -1))

    def describe(self) -> dict[str, Any]:
        return {
            "joints": self._rig.arm_joints,
            "palms": self._rig.palms,
            "bases": self._rig.bases.tolist(),
            "lag_seconds": SERVO_LAG,
            "lever": IK_LEVER,
            "damping": IK_DAMPING,
            "most_turn": IK_MAX_STEP,
            "iterations": IK_ITERATIONS,
            **({"rate_limits": self.limiter.describe()} if self.limiter else {}),
        }


class SceneViews:
    """Views of the hands and the objects, found by name once. Tensors have the envs first."""

    def __init__(
        self, scene: Scene, rig: Rig, reference: Reference, springs: bool, limits: JointLimits
    ) -> None:
        """`reference` is any of the clips. With `springs`, springs turn floating wrists."""
        self.rig, self.num_hands = rig, len(rig.sides)
        self.num_motors = len(rig.servos) // self.num_hands
        hands, objects = scene["hands"], scene["objects"]
        self.wrists = (
            ArmDriver(scene, rig, limits)
            if isinstance(rig, ArmRig)
            else FloatingWristDriver(scene, rig, springs)
        )
        self.fingers, self.palms = hands.joints(rig.fingers), hands.bodies(rig.palms)
        self.servos = hands.actuators(rig.servos)
        self.distal_links = hands.bodies(rig.named(*rig.spec.fingertips))
        self.objects, self.hinge = objects.bodies(), objects.joints()
        """The objects' bodies, and their hinge. That view is empty for rigid objects."""
        self.roots = [objects.free_joint(body_name(index)) for index in range(reference.roots)]
        self._tips_b = torch.tensor(rig.points[:, 1:]).flatten(0, 1).float().to(scene.device)
        self._other_geoms = [hands.geoms(), scene["stage"].geoms()]
        self._object_geoms = objects.geoms()
        owners = [scene.model.geom(f"objects/{n}").bodyid[0] for n in self._object_geoms.names]
        self._geom_bodies = torch.tensor(
            [*map(self.objects.ids.index, owners)], device=scene.device
        )

    @property
    def root_poses(self) -> Tensor:
        """The free bodies' poses, read without forward kinematics, (num_envs, roots, 7)."""
        return torch.stack([torch.cat([root.pos_w, root.quat_w], 1) for root in self.roots], 1)

    @property
    def tracked(self) -> TrackedState:
        """The state that the failure conditions compare with the recording."""
        return TrackedState(
            self.palms.pos_w, self.objects.pos_w, self.objects.quat_w, self.hinge.pos
        )

    @property
    def distal_poses(self) -> tuple[Tensor, Tensor]:
        """The positions and quaternions of the distal links, (num_envs, links, ·)."""
        return self.distal_links.pos_w, self.distal_links.quat_w

    def fingertips(self, pos: Tensor, quat: Tensor) -> Tensor:
        """Return the fingertips' positions for such `distal_poses`, (..., H, digits, 3)."""
        return (pos + rotate(quat, self._tips_b)).unflatten(-2, (self.num_hands, -1))

    def scale_dynamics(
        self, mass: Tensor, friction: Tensor, frictions: Tensor, mask: Tensor
    ) -> None:
        """Multiply the objects' masses and every friction by (num_envs, 1) factors.

        `frictions` has each body's recorded coefficient, (num_envs or 1, B).
        """
        self.objects.scale_mass(mass, mask)
        self._object_geoms.set_friction(
            friction * frictions.index_select(1, self._geom_bodies), mask
        )
        for geoms in self._other_geoms:
            geoms.set_friction(friction * DEFAULT_FRICTION, mask)

    def describe(self) -> dict[str, Any]:
        """Return the names of the robot's joints and motors, and its servos' gains."""
        rig = self.rig
        servo = rig.spec.model_dump(include={"finger_kp", "finger_kd", "finger_effort"})
        joints = {"slides": rig.slides, "balls": rig.balls, "fingers": rig.fingers}
        return {
            "entity": "hands",
            "sides": rig.sides,
            "joints": joints | {"motors": rig.servos, "arms": self.wrists.describe()},
            "gains": {**vars(rig.gains), "wrist_effort": WRIST_EFFORT, **servo},
        }

    def place_objects(self, root_poses: Tensor, hinge_pos: Tensor, mask: Tensor) -> None:
        for root, pose in zip(self.roots, root_poses.unbind(1), strict=True):
            root.write_pose_w(pose[:, :3], pose[:, 3:], mask)
        self.hinge.write_pos(hinge_pos, mask)


def displaced_poses(poses: Tensor, shift: Tensor, yaw: Tensor, com_b: Tensor) -> Tensor:
    """Shift (..., 7) poses, and turn them by (..., 1) radians about the vertical at `com_b`."""
    pos, quat = poses.split([3, 4], -1)
    turn, lever = quat_from_euler(pad(yaw, (2, 0))), rotate(quat, com_b)
    return torch.cat([pos + shift + (lever - rotate(turn, lever)), quat_mul(turn, quat)], -1)
