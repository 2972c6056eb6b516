"""A balancing controller from the true state, which the learner imitates early in training."""

import numpy as np
import torch
from torch import Tensor

from unilab_core import TermContext
from unilab_core.managers import Stateful
from unilab_core.spatial import quat_inv, quat_mul, quat_to_rotvec, quat_yaw, rotate_inv
from unilab_humanoid.commands import MotionCommand, ReferenceOffsetAction
from unilab_humanoid.dynamics import MotionDynamics

_SUPPORT_HEIGHT = 0.04
"""A hand or foot that is this many metres higher than another counts 1/e as much as a support."""
# For each of `MotionDynamics`' inputs, the gains along x, y and z on an error and on its rate.
_FORCE_GAINS = (-11, -11, -9), (-3.6, -3.6, -1.8)
_MOMENT_GAINS = (-4.3, -4.3, -0.2), (-0.2, -0.2, -0.11)
_STEP_GAINS = (0.75, 0.75, -0.33), (0.25, 0.25, 0)
_TILT_GAINS = (0.62, 0.62, 0), (0.012, 0.012, 0.012)


class BalancingSuggestion(Stateful):
    """An observation: the action that virtual-model control would take to rejoin the reference.

    The supports push the trunk back over them and upright, and a swinging foot steps towards the
    error. Alone this keeps a robot up a little longer than the zero action does, but it shows the
    learner which way each error should move each joint. The policy never observes it.
    """

    def __init__(
        self,
        runtime: TermContext,
        command: MotionCommand,
        action: ReferenceOffsetAction,
        dynamics: MotionDynamics,
    ) -> None:
        self._command = command
        offsets = np.concatenate([dynamics.per_wrench, dynamics.per_step, dynamics.per_tilt], 2)
        self._response = (
            action.scale.new_tensor(offsets)[:, command.controlled] / action.scale[:, None]
        )
        gains = [_FORCE_GAINS, _MOMENT_GAINS, _STEP_GAINS, _TILT_GAINS]
        self._gains = action.scale.new_tensor(gains)

    def __call__(self) -> Tensor:
        linear, angular = self._errors()
        inputs = (self._gains * torch.stack([linear, angular, linear, angular], 1)).sum(2)
        return (self._response[self._command.goal] @ inputs.view(-1, 12, 1))[..., 0].clamp(-1, 1)

    def _errors(self) -> tuple[Tensor, Tensor]:
        """Return the trunk's linear and angular error with their rates, each (num_envs, 2, 3).

        They are in the reference's world frame, with the robot turned to the reference's heading.
        """
        command = self._command
        reference, frame, root = command.reference, command.frame, command.root
        yaw, pose = command.yaw_offset(frame), reference.body_pos[frame]
        shifts = rotate_inv(yaw, command.bodies.pos_w) - pose
        supports = (-pose[:, command.extremities, 2:] / _SUPPORT_HEIGHT).softmax(1)
        ground = (supports * shifts[:, command.extremities]).sum(1)
        yaw, anchor = yaw[:, 0], command.anchor
        # The trunk is halfway between the root and the anchor.
        shift = (rotate_inv(yaw, root.pos_w) - reference.root_pos[frame] + shifts[:, anchor]) / 2
        shift = torch.cat([(shift - ground)[:, :2], shift[:, 2:]], 1)
        speed = rotate_inv(yaw, root.lin_vel_w + command.bodies.com_vel_w[:, anchor, :3]) / 2
        speed = speed - (reference.root_vel[frame, :3] + reference.body_vel[frame, anchor, :3]) / 2
        upright = quat_mul(quat_inv(yaw), root.quat_w)
        tilt = quat_to_rotvec(quat_mul(upright, quat_inv(reference.root_quat[frame])))
        turn = torch.cat([tilt[:, :2], quat_yaw(yaw)[:, None]], 1)
        spin = rotate_inv(yaw, root.ang_vel_w) - reference.root_vel[frame, 3:]
        return torch.stack([shift, speed], 1), torch.stack([turn, spin], 1)
