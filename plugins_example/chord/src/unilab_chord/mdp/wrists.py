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
from unilab_chord.mdp.placing import Start
from unilab_core import TermContext
from unilab_core.masks import select
from unilab_core.spatial import quat_canonical, quat_inv, quat_mul, quat_to_rotvec


class Wrists(ABC):
    @abstractmethod
    def place(self, pos: Tensor, quat: Tensor, start: Start, mask: Tensor) -> None: ...

    @abstractmethod
    def set_moving(self, start: Start, mask: Tensor) -> None: ...

    @abstractmethod
    def aim(self, pos: Tensor, quat: Tensor, velocity: Tensor) -> None:
        """Once in a control step. `velocity` is fed forward."""

    def before_substep(self) -> None:  # noqa: B027
        """For what no servo does."""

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
    def __init__(self, runtime: TermContext, rig: Rig) -> None:
        hands, self._gains = runtime.scene["hands"], rig.gains
        self.slides, self.balls = hands.joints(rig.slides), hands.ball_joints(rig.balls)
        self._quat = self.balls.quat
        self._pos = self.torque_ahead = torch.zeros_like(self._quat[..., 1:])
        """N·m that cancel the balls' drag at the velocity that is fed forward."""

    def place(self, pos: Tensor, quat: Tensor, start: Start, mask: Tensor) -> None:
        self.slides.write_pos(pos.flatten(1), mask)
        self.balls.write_quat(quat, mask)

    def set_moving(self, start: Start, mask: Tensor) -> None:
        self.slides.write_vel(start.wrist_lin_vel_w.flatten(1), mask)
        self.balls.write_ang_vel_b(start.wrist_ang_vel_b, mask)

    def aim(self, pos: Tensor, quat: Tensor, velocity: Tensor) -> None:
        gains = self._gains
        self._pos, self._quat = pos + velocity[..., :3] * (gains.linear_kd / gains.linear_kp), quat
        self.torque_ahead = velocity[..., 3:] * gains.angular_kd
        self.slides.set_ctrl(self._pos.flatten(1))

    def before_substep(self) -> None:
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
    def __init__(self, runtime: TermContext, rig: MountedRig) -> None:
        self._rig, self._chains = rig, rig.chains.to(runtime.device)
        self.joints = runtime.scene["hands"].joints(rig.arm_joints)
        self._targets = self.joint_pos

    def place(self, pos: Tensor, quat: Tensor, start: Start, mask: Tensor) -> None:
        self.joints.write_pos(start.arm_pos.flatten(1), mask)
        self._targets = select(mask, start.arm_pos, self._targets)

    def set_moving(self, start: Start, mask: Tensor) -> None:
        self.joints.write_vel(start.arm_vel.flatten(1), mask)

    def aim(self, pos: Tensor, quat: Tensor, velocity: Tensor) -> None:
        ahead = chains.led(pos, quat, velocity, LAG_SECONDS)
        self._targets = self._chains.follow(self._targets, *ahead)
        self.joints.set_ctrl(self._targets.flatten(1))

    @property
    def joint_pos(self) -> Tensor:
        return self.joints.pos.unflatten(1, (len(self._rig.sides), -1))

    @property
    def joint_targets(self) -> Tensor:
        return self._targets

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
