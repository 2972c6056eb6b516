"""The policy's action: a filtered offset from the reference, and the wrists that follow it."""

import torch
from torch import Tensor

from unilab_chord.hands.anatomy import JOINTS
from unilab_chord.hands.rig import BALLS, FINGERS, SLIDES, WRIST_EFFORT, WristGains
from unilab_chord.mdp.playback import playback
from unilab_core import ManagerRuntime
from unilab_core.managers import FeedbackAction
from unilab_core.masks import select
from unilab_core.spatial import quat_from_euler, quat_inv, quat_mul, quat_to_rotvec

BLOCKS = (3, 3, len(JOINTS))
"""Per hand: position in metres along the world's axes, then rotation and fingers in radians."""
SCALES, CLIPS = (0.05, 0.15, 0.15), (0.2, 1.0, 1.0)
FILTER_GAIN = 0.7


class ResidualAction(FeedbackAction):
    """Right hand, then left. A constant ±1 gives an offset of ± the block's clip."""

    size = 2 * sum(BLOCKS)

    def __init__(self, runtime: ManagerRuntime, gains: WristGains) -> None:
        self._playback, self._gains = playback(runtime), gains
        hands = runtime.scene["hands"]
        self._slides, self._fingers = hands.joints(SLIDES), hands.joints(FINGERS)
        self._balls = hands.ball_joints(BALLS)
        per_block = torch.tensor([SCALES, CLIPS]).repeat_interleave(torch.tensor(BLOCKS), 1)
        self._scale, self._clip = per_block.to(runtime.device)
        self._stretch = 1 - FILTER_GAIN * self._scale / self._clip
        self.stretched = torch.zeros(runtime.num_envs, 2, sum(BLOCKS), device=runtime.device)
        """The action after its nonlinearity, which is linear near 0, (num_envs, 2, 28)."""
        self.previous = self._offset = self.stretched
        self._blank_targets = torch.zeros(3 + 4 + len(JOINTS), device=runtime.device)
        self._blank_targets[3] = 1
        self.targets = self._blank_targets.expand(runtime.num_envs, 2, -1)
        """The last position, quaternion and finger targets, (num_envs, 2, 29)."""
        self._torque_ahead: Tensor | float = 0.0

    def apply(self, action: Tensor) -> None:
        action = action.unflatten(1, (2, -1))
        self.previous, self.stretched = self.stretched, action / (1 - self._stretch * action.abs())
        offset = torch.lerp(self._offset, self._scale * self.stretched, FILTER_GAIN)
        self._offset = offset.clamp(-self._clip, self._clip)
        shift, turn, curl = self._offset.split(BLOCKS, -1)
        now, gains = self._playback.now, self._gains
        position, fingers = now.drive_pos + shift, now.drive_fingers + curl
        quat = quat_mul(now.drive_quat, quat_from_euler(turn))
        self.targets = torch.cat([position, quat, fingers], -1)
        if gains.feed_velocity:
            # Cancels the dampers' drag at the reference's velocity.
            moving = ~self._playback.settling[:, None, None]
            position = position + moving * now.wrist_lin_vel_w * (gains.linear_kd / gains.linear_kp)
            self._torque_ahead = moving * now.wrist_ang_vel_b * gains.angular_kd
        self._slides.set_ctrl(position.flatten(1))
        self._fingers.set_ctrl(fingers.flatten(1))

    def substep(self) -> None:
        error = quat_to_rotvec(quat_mul(quat_inv(self._balls.quat), self.targets[..., 3:7]))
        torque = self._gains.angular_kp * error + self._torque_ahead
        self._balls.set_torque_b(torque.clamp(-WRIST_EFFORT, WRIST_EFFORT))

    def reset(self, mask: Tensor) -> None:
        self.stretched = select(mask, 0, self.stretched)
        self._offset = select(mask, 0, self._offset)
        self.targets = select(mask, self._blank_targets, self.targets)


def residual(runtime: ManagerRuntime) -> ResidualAction:
    return runtime.actions.terms["residual"]
