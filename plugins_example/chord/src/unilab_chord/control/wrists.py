"""What carries the palms to their targets: floating wrists, or arms.

Targets are (num_envs, hands, ·): positions and quaternions in the world, and velocities that are
linear in the world, then angular in the palm's frame.
"""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor

from unilab_chord.hands import chains
from unilab_chord.hands.mounting import LAG_SECONDS, MountedRig
from unilab_chord.hands.rig import WRIST_EFFORT, Rig
from unilab_core.masks import select
from unilab_core.sim import Scene
from unilab_core.spatial import quat_canonical, quat_inv, quat_mul, quat_to_rotvec


class Wrists(ABC):
    @abstractmethod
    def place(self, pos: Tensor, quat: Tensor, arm_pos: Tensor, mask: Tensor) -> None:
        """Put floating wrists at the poses, or arms at the angles `arm_pos`."""

    @abstractmethod
    def move(self, pos: Tensor, quat: Tensor, mask: Tensor) -> None:
        """Put them at poses near those at which they were placed."""

    @abstractmethod
    def set_moving(self, velocity: Tensor, arm_vel: Tensor, mask: Tensor) -> None:
        """Give floating wrists the `velocity`, or arms `arm_vel`."""

    @abstractmethod
    def aim(self, pos: Tensor, quat: Tensor, velocity: Tensor) -> None:
        """Set the targets of one control step. `velocity` is fed forward."""

    @property
    @abstractmethod
    def joint_pos(self) -> Tensor:
        """What their encoders read, (num_envs, hands, ·)."""

    @property
    @abstractmethod
    def joint_targets(self) -> Tensor:
        """What `aim` last asked of those joints."""

    def describe(self) -> dict[str, Any] | None:
        return None


class FloatingWrists(Wrists):
    """Servos drive the slides. A ball turns by a spring or, with none, by `apply_torque`."""

    def __init__(self, scene: Scene, rig: Rig, springs: bool) -> None:
        hands, self._gains, self._springs = scene["hands"], rig.gains, springs
        self.slides, self.balls = hands.joints(rig.slides), hands.ball_joints(rig.balls)
        self._quat = self.balls.quat
        self._pos = self.torque_ahead = torch.zeros_like(self._quat[..., 1:])
        """N·m that cancel the balls' drag at the velocity that is fed forward."""
        if springs:
            self.balls.set_stiffness(rig.gains.angular_kp)

    def place(self, pos: Tensor, quat: Tensor, arm_pos: Tensor, mask: Tensor) -> None:
        self.move(pos, quat, mask)

    def move(self, pos: Tensor, quat: Tensor, mask: Tensor) -> None:
        self.slides.write_pos(pos.flatten(1), mask)
        self.balls.write_quat(quat, mask)

    def set_moving(self, velocity: Tensor, arm_vel: Tensor, mask: Tensor) -> None:
        self.slides.write_vel(velocity[..., :3].flatten(1), mask)
        self.balls.write_ang_vel_b(velocity[..., 3:], mask)

    def aim(self, pos: Tensor, quat: Tensor, velocity: Tensor) -> None:
        gains = self._gains
        self._pos, self._quat = pos + velocity[..., :3] * (gains.linear_kd / gains.linear_kp), quat
        self.torque_ahead = velocity[..., 3:] * gains.angular_kd
        self.slides.set_ctrl(self._pos.flatten(1))
        if self._springs:
            self.balls.set_spring_quat(quat)
            self.balls.set_torque_b(self.torque_ahead)

    def apply_torque(self) -> None:
        """Do a spring's work for one substep."""
        error_b = quat_to_rotvec(quat_mul(quat_inv(self.balls.quat), self._quat))
        torque_b = self._gains.angular_kp * error_b + self.torque_ahead  # (num_envs, hands, 3)
        self.balls.set_torque_b(torque_b.clamp(-WRIST_EFFORT, WRIST_EFFORT))

    @property
    def joint_pos(self) -> Tensor:
        return torch.cat([self.slides.pos.view_as(self._pos), quat_canonical(self.balls.quat)], -1)

    @property
    def joint_targets(self) -> Tensor:
        return torch.cat([self._pos, self._quat], -1)


class Arms(Wrists):
    """Inverse kinematics starts from the servos' last targets, so a saved scene holds its state."""

    def __init__(self, scene: Scene, rig: MountedRig) -> None:
        self._rig, self._chains = rig, rig.chains.to(scene.device)
        self.joints = scene["hands"].joints(rig.arm_joints)
        self._servos = scene["hands"].actuators(rig.arm_joints)

    def place(self, pos: Tensor, quat: Tensor, arm_pos: Tensor, mask: Tensor) -> None:
        self._write(arm_pos, mask)

    def move(self, pos: Tensor, quat: Tensor, mask: Tensor) -> None:
        self._write(self._chains.follow(self.joint_pos, pos, quat), mask)

    def set_moving(self, velocity: Tensor, arm_vel: Tensor, mask: Tensor) -> None:
        self.joints.write_vel(arm_vel.flatten(1), mask)

    def aim(self, pos: Tensor, quat: Tensor, velocity: Tensor) -> None:
        ahead = chains.led(pos, quat, velocity, LAG_SECONDS)
        self._servos.set_ctrl(self._chains.follow(self.joint_targets, *ahead).flatten(1))

    def _write(self, angles: Tensor, mask: Tensor) -> None:
        self.joints.write_pos(angles.flatten(1), mask)
        self._servos.set_ctrl(select(mask, angles.flatten(1), self._servos.ctrl))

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
            "lag_seconds": LAG_SECONDS,
            "lever": chains.LEVER,
            "damping": chains.DAMPING,
            "most_turn": chains.MOST_TURN,
            "iterations": chains.ITERATIONS,
        }
