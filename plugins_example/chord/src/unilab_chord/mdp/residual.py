"""The policy's action: a filtered offset from the reference, and the wrists that follow it."""

from typing import Any

import torch
from torch import Tensor

from unilab_chord.hands.rig import WRIST_EFFORT
from unilab_chord.mdp.parts import Parts
from unilab_chord.mdp.playback import Playback
from unilab_chord.planning.anchoring import anchored
from unilab_core import TermContext
from unilab_core.managers import FeedbackAction
from unilab_core.masks import select
from unilab_core.spatial import quat_from_euler, quat_inv, quat_mul, quat_to_rotvec

SCALES, CLIPS = (0.05, 0.15, 0.15), (0.2, 1.0, 1.0)
"""Per hand: position in metres along the world's axes, then rotation and fingers in radians."""
FILTER_GAIN = 0.7


class ResidualAction(FeedbackAction):
    """Right hand, then left. A constant ±1 gives an offset of ± the block's clip."""

    def __init__(self, runtime: TermContext) -> None:
        parts = runtime.command(None, Parts)
        self._playback = runtime.command(None, Playback)
        self._rig, self._gains = parts.rig, parts.rig.gains
        self._slides, self._balls, self._fingers = parts.slides, parts.balls, parts.servos
        self._pivots = self._playback.track.object_pos[0, : len(parts.roots)]
        self._blocks = [3, 3, len(parts.rig.servos) // parts.hands]
        per_hand = sum(self._blocks)
        shape = runtime.num_envs, parts.hands, per_hand
        self.size = parts.hands * per_hand
        per_value = torch.tensor([SCALES, CLIPS]).repeat_interleave(torch.tensor(self._blocks), 1)
        self._scale, self._clip = per_value.to(runtime.device)  # (6 + joints,) each
        self._stretch = 1 - FILTER_GAIN * self._scale / self._clip
        self.stretched = torch.zeros(shape, device=runtime.device)
        """The action after its nonlinearity, (num_envs, hands, 6 + joints)."""
        self.previous = self._offset = self.stretched
        self._blank_targets = torch.zeros(per_hand + 1, device=runtime.device)
        self._blank_targets[3] = 1  # the identity quaternion
        self.targets = self._blank_targets.expand(*shape[:2], -1)
        """The last position, quaternion and finger targets, (num_envs, hands, 7 + joints)."""
        self._torque_ahead: Tensor | float = 0.0

    def apply(self, action: Tensor) -> None:
        self._filter(action.view_as(self.stretched))
        now, gains = self._playback.now, self._gains
        with_lent_grip = torch.addcmul(self._offset, self._playback.lent_grip, now.unit_grip)
        shift, turn, curl = with_lent_grip.split(self._blocks, -1)
        position, quat = now.drive_pos, now.drive_quat
        if self._playback.plan:
            position, quat = anchored(
                position, quat, now.anchor, self._playback.displaced, self._pivots
            )
        position = position + shift
        quat = quat_mul(quat, quat_from_euler(turn))
        fingers = now.drive_fingers + curl
        self.targets = torch.cat([position, quat, fingers], -1)
        if gains.feed_velocity:
            # Cancels the dampers' drag at the reference's velocity.
            moving = ~self._playback.settling[:, None, None]
            lag_seconds = gains.linear_kd / gains.linear_kp
            position = position + moving * now.wrist_lin_vel_w * lag_seconds
            self._torque_ahead = moving * now.wrist_ang_vel_b * gains.angular_kd
        self._slides.set_ctrl(position.flatten(1))
        self._fingers.set_ctrl(fingers.flatten(1))

    def _filter(self, action: Tensor) -> None:
        """Move the offset towards what `action`, (num_envs, hands, 6 + joints), asks for."""
        self.previous = self.stretched
        # Small actions stay as they are, and ±1 grows to what reaches the clip in one step.
        self.stretched = action / (1 - self._stretch * action.abs())
        offset = torch.lerp(self._offset, self._scale * self.stretched, FILTER_GAIN)
        self._offset = offset.clamp(-self._clip, self._clip)

    def before_substep(self) -> None:
        target_quat = self.targets[..., 3:7]
        error_b = quat_to_rotvec(quat_mul(quat_inv(self._balls.quat), target_quat))
        torque_b = self._gains.angular_kp * error_b + self._torque_ahead  # (num_envs, hands, 3)
        self._balls.set_torque_b(torque_b.clamp(-WRIST_EFFORT, WRIST_EFFORT))

    def describe(self) -> dict[str, Any]:
        """Tables are (frames, hands, ...). The manual gives the formulas that join all this."""
        rig, track = self._rig, self._playback.track._asdict()
        del track["support"], track["unit_grip"]
        plan = self._playback.plan
        servo = rig.spec.model_dump(include={"finger_kp", "finger_kd", "finger_effort"})
        return {
            "kind": "chord_residual",
            "entity": "hands",
            "sides": rig.sides,
            "joints": {"slides": rig.slides, "balls": rig.balls, "fingers": rig.fingers},
            "scale": self._scale.tolist(),
            "clip": self._clip.tolist(),
            "filter_gain": FILTER_GAIN,
            "gains": {**vars(rig.gains), "wrist_effort": WRIST_EFFORT, **servo},
            "reference": track,
            "plan": plan and {"id": plan.purpose, "shortfall": plan.shortfall or None},
        }

    def reset(self, mask: Tensor) -> None:
        self.stretched = select(mask, 0, self.stretched)
        self._offset = select(mask, 0, self._offset)
        self.targets = select(mask, self._blank_targets, self.targets)
