"""The policy's action, as an offset from the plan's targets, and two substep controllers."""

import math
from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unilab_chord.control.controller import (
    MAX_CORRECTION,
    Anchor,
    Controller,
    Feedback,
    ObjectState,
    ServoTargets,
    expected_poses,
    transform_about,
)
from unilab_chord.control.scene import FloatingWristDriver
from unilab_chord.mdp.playback import ClipPlayback, SceneParts
from unilab_chord.mdp.tracking import ObjectTracker, object_pose_error
from unilab_chord.scene.reference import Reference
from unilab_chord.scene.wrenches import GRAVITY
from unilab_core import TermContext
from unilab_core.managers import Action, FeedbackAction
from unilab_core.masks import maybe_any, select
from unilab_core.spatial import (
    quat_from_euler,
    quat_inv,
    quat_mul,
    quat_to_rotvec,
    rotate,
    rotate_inv,
)

_STABILITY_MARGIN = 0.85
"""The usable fraction of the stiffening at which a free finger would oscillate."""


class OffsetAction(Action):
    """Sets the servos to the reference's targets, anchored, corrected by feedback, and offset.

    A subclass says how the policy's action makes the offset. Tensors are (num_envs, H, ·).
    """

    stretched: Tensor
    """The last action, after any nonlinearity."""
    previous: Tensor
    """The stretched action of the step before."""
    offset: Tensor
    """The offset that the actions have built up so far."""
    targets: Tensor
    """The last targets of each wrist's pose and its motors, (num_envs, H, 7 + M)."""

    def __init__(
        self, runtime: TermContext, tracker: str | None, action_size: int, offset_size: int
    ) -> None:
        """`tracker` names a command that replaces the true object poses. Sizes are per hand."""
        self._parts = parts = runtime.command(None, SceneParts)
        self._playback = runtime.command(None, ClipPlayback)
        self._tracker = runtime.command(tracker, ObjectTracker) if tracker else None
        self._controller = Controller(parts)
        self._has_feedback = bool(self._playback.tables.feedback_gain.any())
        shape, device = (runtime.num_envs, parts.num_hands), runtime.device
        self.size = parts.num_hands * action_size
        self.stretched = self.previous = torch.zeros(*shape, action_size, device=device)
        self.offset = torch.zeros(*shape, offset_size, device=device)
        self._blank_targets = torch.zeros(7 + parts.num_motors, device=device)
        self._blank_targets[3] = 1  # the identity quaternion
        self.targets = self._blank_targets.expand(*shape, -1)
        # Feedback that acts once a step overshoots a servo that settles within one.
        kp, kd = parts.rig.spec.finger_kp, parts.rig.spec.finger_kd
        time_constants = runtime.step_dt * kp / kd if kd else math.inf
        self._max_stiffening = _STABILITY_MARGIN / math.tanh(time_constants / 2)

    @property
    def correction(self) -> Tensor:
        """The state of the plan's feedback, (num_envs, H, 7)."""
        return self._controller.correction

    @abstractmethod
    def _update_offset(self, action: Tensor) -> None:
        """Set `stretched` and `offset` from this step's action."""

    @abstractmethod
    def _add_offset(self, targets: ServoTargets) -> ServoTargets:
        """Return the final targets, given those under a zero action."""

    @abstractmethod
    def _describe_formula(self) -> dict[str, Any]:
        """Return the action's `kind` and its constants, for an export."""

    def apply(self, action: Tensor) -> None:
        playback, now = self._playback, self._playback.now
        self.previous = self.stretched
        self._update_offset(action.view_as(self.stretched))
        targets = self._add_offset(self._base_targets())
        self.targets = torch.cat(targets, -1)
        fed_forward = ~playback.settling[:, None, None] & self._parts.rig.gains.feed_velocity
        velocity = fed_forward * torch.cat([now.wrist_lin_vel_w, now.wrist_ang_vel_b], -1)
        # The slack is a disturbance, so it stays out of the targets that the policy observes.
        slackened = targets._replace(motors=targets.motors - playback.slack * now.squeeze)
        self._controller.set_targets(slackened, velocity)

    def _base_targets(self) -> ServoTargets:
        """Return the targets under a zero action, and advance the plan's feedback by a step."""
        playback, now, parts = self._playback, self._playback.now, self._parts
        targets = ServoTargets(now.drive_pos, now.drive_quat, now.drive_fingers)
        if not playback.planned:
            return targets
        anchor = Anchor(now.anchor, (self._tracker or playback).displaced, playback.pivots)
        targets = ServoTargets(*anchor.apply(targets.pos, targets.quat), targets.motors)
        if not self._has_feedback:
            return targets
        if self._tracker:
            observed, row = self._tracker.objects, self._tracker.row
        else:
            observed, row = ObjectState(parts.root_poses, parts.hinge.pos), playback.row
        feedback = Feedback(now.attended, now.feedback_gain, now.retention, now.hinge_motion)
        expected = expected_poses(anchor, feedback, playback.planned_root_poses(row))
        expected_hinge = playback.starts.hinge_pos[row]
        return self._controller.correct(targets, feedback, expected, expected_hinge, observed)

    def reset(self, mask: Tensor) -> None:
        self._controller.correction = select(mask, 0, self._controller.correction)
        self.stretched = select(mask, 0, self.stretched)
        self.offset = select(mask, 0, self.offset)
        self.targets = select(mask, self._blank_targets, self.targets)

    def describe(self) -> dict[str, Any]:
        """Describe the controller with the first clip's tables. The manual has the formulas."""
        robot, clip = self._parts.describe(), self._playback.clips[0]
        posed = "wrist_pos", "wrist_quat", "finger_pos", "object_pos", "object_quat", "hinge_pos"
        tables = clip.tables._asdict()
        del tables["support"], tables["unit_grip"]
        tables |= {f"start_{name}": getattr(clip.starts, name) for name in (*posed, "arm_pos")}
        tables["start_anchor"] = torch.tensor(clip.start_anchor, dtype=torch.float32)
        robot["gains"]["most_correction"] = list(MAX_CORRECTION)
        plan = clip.plan
        return {
            **self._describe_formula(),
            **robot,
            "reference": tables,
            "plan": plan and {"id": plan.input_digest, "shortfall": plan.failure_reason or None},
        }


class ResidualAction(OffsetAction):
    """The action of the `joints` interface: a low-pass filtered offset for each wrist and motor.

    Each hand has three blocks: metres along the world's axes, Euler angles, and the motors'
    radians. An action of ±1 gives an offset of ± its block's clip.
    """

    SCALES, CLIPS = (0.05, 0.15, 0.15), (0.2, 1.0, 1.0)
    FILTER_GAIN = 0.7

    def __init__(self, runtime: TermContext, tracker: str | None = None) -> None:
        self._blocks = [3, 3, runtime.command(None, SceneParts).num_motors]
        super().__init__(runtime, tracker, sum(self._blocks), sum(self._blocks))
        by_block = torch.tensor([self.SCALES, self.CLIPS])
        by_value = by_block.repeat_interleave(torch.tensor(self._blocks), 1)
        self._scale, self._clip = by_value.to(runtime.device)
        self._stretch = 1 - self.FILTER_GAIN * self._scale / self._clip

    def _update_offset(self, action: Tensor) -> None:
        # Small actions stay as they are, and ±1 grows to what reaches the clip in one step.
        self.stretched = action / (1 - self._stretch * action.abs())
        offset = torch.lerp(self.offset, self._scale * self.stretched, self.FILTER_GAIN)
        self.offset = offset.clamp(-self._clip, self._clip)

    def _add_offset(self, targets: ServoTargets) -> ServoTargets:
        playback = self._playback
        offset = torch.addcmul(self.offset, playback.extra_grip, playback.now.unit_grip)
        shift, turn, curl = offset.split(self._blocks, -1)
        quat = quat_mul(targets.quat, quat_from_euler(turn))
        return ServoTargets(targets.pos + shift, quat, targets.motors + curl)

    def _describe_formula(self) -> dict[str, Any]:
        return {
            "kind": "chord_residual",
            "scale": self._scale.tolist(),
            "clip": self._clip.tolist(),
            "filter_gain": self.FILTER_GAIN,
        }


class SteeringAction(OffsetAction):
    """The action of the `grasp` interface: four gains per hand that help any grasp.

    They steer the object's position, steer its orientation, stiffen the fingers, and squeeze. The
    first three do nothing at 0 or below, and the last adds that multiple of the plan's squeeze.
    The `offset` is the wrist's translation and its rotation about the object, in the world frame.
    """

    MAX_GAIN, RETENTION = 0.4, 0.97
    """The largest fraction of the error that a step adds, and that of the offset that it keeps."""
    CLIPS = 0.08, 0.9
    """The limits on the offset, in metres and radians."""

    def __init__(self, runtime: TermContext, tracker: str | None = None) -> None:
        super().__init__(runtime, tracker, action_size=4, offset_size=6)
        self._clip = torch.tensor(self.CLIPS, device=runtime.device).repeat_interleave(3)

    def _update_offset(self, action: Tensor) -> None:
        self.stretched, carrying = action, self._playback.now.carrying[..., None]
        gains = self.MAX_GAIN * action[..., :2].relu().repeat_interleave(3, -1) * carrying
        error = object_pose_error(self._parts, self._playback, self._tracker)
        self.offset = (self.RETENTION * self.offset + gains * error).clamp(-self._clip, self._clip)

    def _add_offset(self, targets: ServoTargets) -> ServoTargets:
        now, (shift, rotvec) = self._playback.now, self.offset.split(3, -1)
        stiffness = self._max_stiffening * self.stretched[..., 2:3].relu() * now.touching[..., None]
        errors = self._parts.motor_errors(now.finger_pos)
        motors = targets.motors + stiffness * errors + self.stretched[..., 3:] * now.squeeze
        return transform_about(targets._replace(motors=motors), now.held_centre, shift, rotvec)

    def _describe_formula(self) -> dict[str, Any]:
        return {
            "kind": "chord_steering",
            "steering": self.MAX_GAIN,
            "kept": self.RETENTION,
            "clip": self._clip.tolist(),
            "stiffening": self._max_stiffening,
            "moments": self._parts.moments,
        }


class WristTorque(FeedbackAction):
    """Turns floating wrists by a PD torque at each substep, as the published task does.

    It takes no part of the policy's action, and also serves backends that cannot move springs.
    """

    size = 0
    reads_only_coordinates = True

    def __init__(self, runtime: TermContext) -> None:
        wrists = runtime.command(None, SceneParts).wrists
        assert isinstance(wrists, FloatingWristDriver)
        self._wrists = wrists

    def apply(self, action: Tensor) -> None:
        """Do nothing, since the policy's own action has set the targets."""

    def before_substep(self) -> None:
        self._wrists.apply_torque()


class VirtualObjectController(FeedbackAction):
    """Pulls each object along its recording by a PD wrench, with a gain that the curriculum fades.

    It takes no part of the policy's action.
    """

    size = 0
    KP, KD = 400.0, 40.0
    MAX_FORCE, MAX_TORQUE = 200.0, 50.0

    def __init__(self, runtime: TermContext, inertia_cap: float | None) -> None:
        parts, device = runtime.command(None, SceneParts), runtime.device
        self._playback = playback = runtime.command(None, ClipPlayback)
        self._roots, self._hinge, self._num_roots = parts.root_bodies, parts.hinge, len(parts.roots)
        self._masses = playback.by_clip(lambda clip: _root_masses(clip.reference)).unsqueeze(2)
        self._inertias_b = playback.by_clip(
            lambda clip: [_capped_inertia(b.inertia, inertia_cap) for b in clip.reference.bodies]
        )[:, : self._num_roots]
        self._gravity = torch.tensor([0, 0, GRAVITY], device=device)
        self._assist = torch.ones(runtime.num_envs, 1, 1, device=device)

    def apply(self, action: Tensor) -> None:
        before, self._assist = self._assist, self._playback.assist.view(-1, 1, 1)
        self._mass = self._masses[self._playback.clip]  # (num_envs, roots, 1)
        self._inertia_b = self._inertias_b[self._playback.clip]
        if self._hinge.names:
            # The hinge gets a servo, since its damping would be unstable as an applied torque.
            self._hinge.set_ctrl(self._playback.now.hinge_pos)
            if maybe_any(changed := (before != self._assist).view(-1)):
                self._hinge.scale_gains(self._assist[:, 0], self._assist[:, 0], changed)

    def before_substep(self) -> None:
        roots, now, count = self._roots, self._playback.now, self._num_roots
        goal_pos, goal_quat, quat = (
            now.object_pos[:, :count],
            now.object_quat[:, :count],
            roots.quat_w,
        )

        lin_acc_w = self.KP * (goal_pos - roots.pos_w) - self.KD * roots.lin_vel_w + self._gravity
        force_w = self._assist * self._mass * lin_acc_w

        error_b = quat_to_rotvec(quat_mul(quat_inv(quat), goal_quat))
        ang_acc_b = self.KP * error_b - self.KD * rotate_inv(quat, roots.ang_vel_w)
        torque_w = self._assist * rotate(quat, (ang_acc_b.unsqueeze(2) * self._inertia_b).sum(3))
        roots.set_wrench_w(
            force_w.clamp(-self.MAX_FORCE, self.MAX_FORCE),
            torque_w.clamp(-self.MAX_TORQUE, self.MAX_TORQUE),
        )


def _root_masses(reference: Reference) -> list[float]:
    """Return the mass that moves with each free body."""
    masses = [body.mass for body in reference.bodies]
    return [sum(masses)] if reference.hinge else masses


def _capped_inertia(inertia: np.ndarray, cap: float | None) -> np.ndarray:
    """Return the mean inertia, capped on each axis so as not to overdrive a slender object."""
    moments, axes = np.linalg.eigh(inertia)
    return (axes * np.minimum(moments.mean(), (cap or np.inf) * moments)) @ axes.T
