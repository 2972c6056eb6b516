"""The motion-tracking command, with reference state initialisation, and its residual action."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn.functional import normalize

from unilab_core import TermContext, mdp
from unilab_core.managers import Action
from unilab_core.overlays import Ghost
from unilab_core.spatial import quat_from_euler, quat_inv, quat_mul, rotate
from unilab_humanoid.motion import MotionClip
from unilab_humanoid.robot import HumanoidModel

_HARD_START_FRACTION = 0.4
"""The fraction of training episodes that start just before a recent failure."""
_RUN_UP = 50
"""The most frames by which they do. A fall begins about a second before it ends an episode."""
# The half-widths of the uniform noise on the initial state, in SI units.
_POS_NOISE, _ANGLE_NOISE, _JOINT_NOISE, _LIN_VEL_NOISE, _ANG_VEL_NOISE = 0.02, 0.03, 0.03, 0.1, 0.2
_MAX_DROP_HEIGHT = 0.015


class MotionTables(NamedTuple):
    """A motion with a row for each control step, in SI units and the world frame."""

    root_pos: Tensor
    root_quat: Tensor
    root_vel: Tensor
    """The root's linear and then angular velocity, (frames, 6)."""
    joint_pos: Tensor
    joint_vel: Tensor
    body_pos: Tensor
    """The positions of `HumanoidModel.bodies`, (frames, bodies, 3)."""
    body_quat: Tensor
    body_vel: Tensor
    """The linear velocity of each centre of mass, then the angular one, (frames, bodies, 6)."""
    penetration: Tensor
    """How deep each pose is in the ground, or 0, (frames,)."""

    @classmethod
    def from_motion(cls, motion: MotionClip, robot: HumanoidModel, device: torch.device) -> Self:
        ids = robot.body_ids
        poses = [(d.xpos[ids], d.xquat[ids], d.xipos[ids]) for d in robot.kinematics(motion)]
        pos, quat, com = map(np.array, zip(*poses, strict=True))
        body_vel = [_velocity(com[:, i], quat[:, i], motion.fps) for i in range(len(ids))]
        arrays = {
            "root_pos": motion.root_pos,
            "root_quat": motion.root_quat,
            "root_vel": _velocity(motion.root_pos, motion.root_quat, motion.fps),
            "joint_pos": motion.joint_pos,
            "joint_vel": np.gradient(motion.joint_pos, axis=0) * motion.fps,
            "body_pos": pos,
            "body_quat": quat,
            "body_vel": np.stack(body_vel, 1),
            "penetration": (-robot.ground_clearance(motion)).clip(min=0),
        }
        return cls(**{name: torch.tensor(a).float().to(device) for name, a in arrays.items()})


def _velocity(pos: np.ndarray, quat: np.ndarray, fps: float) -> np.ndarray:
    """Return the linear and angular velocity by central differences, (frames, 6)."""
    rotation = Rotation.from_quat(quat, scalar_first=True)
    increments = (rotation[1:] * rotation[:-1].inv()).as_rotvec()
    angles = np.vstack([np.zeros(3), increments.cumsum(0)])
    return np.gradient(np.hstack([pos, angles]), axis=0) * fps


class MotionCommand(mdp.Playhead):
    """Each env's place in the reference. A step leads from `frame` to `goal`, and is scored there.

    The *anchored* goal is the goal's pose, shifted along the floor and yawed so that its anchor
    body meets the robot's, as in BeyondMimic. Its heights and tilts stay as recorded.
    """

    def __init__(
        self,
        runtime: TermContext,
        model: HumanoidModel,
        motion: MotionClip,
        steered: Sequence[str],
        training: bool,
    ) -> None:
        super().__init__(runtime, [len(motion)], training, _HARD_START_FRACTION, _RUN_UP)
        robot, device = runtime.scene["robot"], runtime.device
        self._uniform = runtime.uniform
        self.reference = reference = MotionTables.from_motion(motion, model, device)
        self.root, self.joints, self.bodies = robot.root, robot.joints(), robot.bodies(model.bodies)
        controlled = [model.joints.index(name) for name in steered]
        self.controlled = torch.tensor(controlled, device=device)
        """The indices into `joints` of those that the policy controls and observes."""
        # The next three index `bodies`.
        self.anchor = model.bodies.index(model.anchor)
        self.tracked = slice(len(model.tracked_bodies))
        extremities = [model.bodies.index(name) for name in model.extremities]
        self.extremities = torch.tensor(extremities, device=device)

        # Several terms need the anchored goal in each step, so its constant parts are tabulated.
        self._anchor = robot.bodies(model.anchor)
        anchor_pos = reference.body_pos[:, self.anchor, None]
        self._anchor_height = anchor_pos[..., 2:]
        self._pos_from_anchor = reference.body_pos - anchor_pos
        self._anchor_quat_inv = quat_inv(reference.body_quat[:, self.anchor, None])
        self._yaw_components = torch.tensor([1.0, 0, 0, 1], device=device)

    @property
    def goal(self) -> Tensor:
        """The next frame, (num_envs,)."""
        return (self.frame + 1).minimum(self.last_frame)

    def anchored_goal_pos(self) -> Tensor:
        """Return the anchored goal's body positions, in metres, (num_envs, bodies, 3)."""
        goal = self.goal
        origin = torch.cat([self._anchor.pos_w[..., :2], self._anchor_height[goal]], -1)
        return origin + rotate(self.yaw_offset(goal), self._pos_from_anchor[goal])

    def anchored_goal_quat(self) -> Tensor:
        """Return the anchored goal's body orientations, (num_envs, bodies, 4)."""
        goal = self.goal
        return quat_mul(self.yaw_offset(goal), self.reference.body_quat[goal])

    def yaw_offset(self, goal: Tensor) -> Tensor:
        """Return the yaw from the goal's anchor to the robot's, (num_envs, 1, 4)."""
        offset = quat_mul(self._anchor.quat_w, self._anchor_quat_inv[goal])
        return normalize(offset * self._yaw_components, dim=-1)

    def reset(self, mask: Tensor) -> None:
        """Put the masked envs on their start frames, with noise: reference state initialisation."""
        super().reset(mask)
        reference, frame = self.reference, self.frame
        z = reference.penetration[frame, None] + self._uniform(0, _MAX_DROP_HEIGHT, 1)
        pos = reference.root_pos[frame] + torch.cat([self._noise(_POS_NOISE, 2), z], 1)
        quat = quat_mul(quat_from_euler(self._noise(_ANGLE_NOISE, 3)), reference.root_quat[frame])
        self.root.write_pose_w(pos, quat, mask)
        lin_vel = reference.root_vel[frame, :3] + self._noise(_LIN_VEL_NOISE, 3)
        ang_vel = reference.root_vel[frame, 3:] + self._noise(_ANG_VEL_NOISE, 3)
        self.root.write_vel_w(lin_vel, ang_vel, mask)
        joint_pos = reference.joint_pos[frame] + self._noise(_JOINT_NOISE, len(self.joints.names))
        self.joints.write_pos(joint_pos.clamp(*self.joints.limits.unbind(-1)), mask)
        self.joints.write_vel(reference.joint_vel[frame], mask)

    def _noise(self, half_width: float, size: int) -> Tensor:
        return self._uniform(-half_width, half_width, size)


def reference_ghost(runtime: TermContext, command: MotionCommand) -> Ghost:
    """Return an overlay of the robot in the current frame's pose."""
    reference, frame = command.reference, command.frame
    pose = torch.cat([reference.root_pos[frame], reference.root_quat[frame]], 1)
    joints = dict(zip(command.joints.names, reference.joint_pos[frame].T, strict=True))
    return Ghost("robot", {command.root.joint_name: pose, **joints})


class ReferenceOffsetAction(Action):
    """A residual action: ±1 sets a joint's target to the goal's ± `scale`, in rad or m.

    The goal's target is q + `lag` × q̇, so that an unloaded joint follows the reference under the
    zero action. `feedforward`, (frames, joints), is added for the load.
    """

    def __init__(
        self,
        runtime: TermContext,
        command: MotionCommand,
        scale: Sequence[float],
        lag: Sequence[float],
        feedforward: np.ndarray | None = None,
    ) -> None:
        self._command, self._joints = command, command.joints
        self.size = len(scale)
        self.scale = torch.tensor(scale, device=runtime.device)
        lead = command.reference.joint_vel * torch.tensor(lag, device=runtime.device)
        self._targets = command.reference.joint_pos + lead
        if feedforward is not None:
            self._targets += lead.new_tensor(feedforward)
        self._ctrl_offset, self._ctrl_slope = self._joints.ctrl_for("position")

    def apply(self, action: Tensor) -> None:
        joints, command = self._joints, self._command
        targets = self._targets[command.goal].index_add(1, command.controlled, self.scale * action)
        joints.set_ctrl(self._ctrl_offset + self._ctrl_slope * joints.from_encoder(targets))

    def describe(self) -> dict[str, Any]:
        """Return all that a deployed controller needs of the reference, to observe and to act."""
        tables = self._command.reference._asdict()
        exported = ("root_pos", "root_quat", "root_vel", "joint_pos", "joint_vel")
        return {
            "kind": "reference_offset",
            "entity": "robot",
            "joints": list(self._joints.names),
            "steered": self._command.controlled.tolist(),
            "scale": self.scale.tolist(),
            "reference": {"targets": self._targets, **{name: tables[name] for name in exported}},
        }
