"""The `relative` interface, in which the policy sees and corrects departures from the plan.

A plan holds in the nominal env, so every observation here is an error from that rollout, and near
zero while all goes well. The action is a few changes that mean something to a grasp. Both are far
smaller than the joints' own, so a learner needs tens of thousands of steps and not millions.

H is the number of hands, D a hand's digits and M its motors. Shapes leave out the env.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vector_norm
from torch.nn.functional import leaky_relu

from unilab_chord.control.controller import ServoTargets, offset_in_palm
from unilab_chord.hands.kinematics import HandKinematics
from unilab_chord.hands.rig import Rig
from unilab_chord.mdp.actions import OffsetAction
from unilab_chord.mdp.playback import ClipPlayback, SceneParts
from unilab_chord.mdp.tables import concatenate_tables
from unilab_chord.mdp.tracking import root_velocity_error
from unilab_chord.scene.reference import Motion
from unilab_core import TermContext
from unilab_core.managers import Command
from unilab_core.spatial import (
    cross,
    quat_inv,
    quat_mul,
    quat_to_rotvec,
    rotate,
    rotate_inv,
    rotation_between,
)

_IK_DAMPING = 0.015
"""The damping of a digit's inverse Jacobian, in metres, for where the digit is straight."""
_LENGTH_SCALE, _ANGLE_SCALE, _FINE_SCALE = 0.01, 0.1, 0.005
"""Observations are linear up to about these metres and radians, and logarithmic beyond."""
_DRIFT_SECONDS = 0.1
_SLIP_SCALE, _SLIP_WEIGHT_WHEN_FREE = 0.015, 0.3
_PHASE_FEATURES = 16


class FingertipTables(NamedTuple):
    """The plan's fingertips. The first axis is the frame."""

    tips: Tensor
    """Their positions in the world frame, (H, D, 3)."""
    grasp_centre: Tensor
    """Their mean in the palm's frame, (H, 3)."""
    press: Tensor
    """The motors' radians that move each tip 1 m towards the opposing tips, (H, D, M)."""


def _fingertip_tables(hands: HandKinematics, motion: Motion) -> FingertipTables:
    rig = hands.rig
    links, points_b = hands.body_ids(*rig.spec.fingertips), rig.points[:, 1:]
    couplings = np.array([transmission.coupling for transmission in rig.transmissions])
    tips, jacobians = [], []
    for frame in range(len(motion)):
        hands.set_frame(motion, frame)
        tips.append(hands.points_w(links, points_b))
        jacobians.append(hands.finger_jacobians(links, tips[-1]) @ couplings[:, None])
    tips_w, jacobian = torch.tensor(np.array(tips)), torch.tensor(np.array(jacobians))

    # The thumb opposes the mean of the fingers, and each finger opposes the thumb.
    opposing = tips_w[:, :, :1].expand_as(tips_w).clone()
    opposing[:, :, 0] = tips_w[:, :, 1:].mean(2)
    inward = torch.nn.functional.normalize(opposing - tips_w, dim=-1)
    damped = jacobian @ jacobian.mT + _IK_DAMPING**2 * torch.eye(3)
    press = jacobian.mT @ torch.linalg.solve(damped, inward.unsqueeze(-1))

    wrist_pos, wrist_quat = torch.tensor(motion.wrist_pos), torch.tensor(motion.wrist_quat)
    centre = rotate_inv(wrist_quat, tips_w.mean(2) - wrist_pos)
    return FingertipTables(tips_w.float(), centre.float(), press.squeeze(-1).float())


class PlanErrors(Command):
    """Compares each hand, and the body that it works on, with the plan's nominal rollout."""

    def __init__(
        self, runtime: TermContext, parts: SceneParts, playback: ClipPlayback, rig: Rig
    ) -> None:
        """`rig` has the hands without any arms."""
        self._parts, self._playback, hands = parts, playback, HandKinematics(rig)
        each_clip = [_fingertip_tables(hands, clip.goal_motion) for clip in playback.clips]
        self.tables = concatenate_tables(each_clip, runtime.device)

    def body_poses(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return each hand's body's planned and actual positions, and its turn from the plan."""
        objects, starts = self._parts.objects, self._playback.starts
        held = self._playback.tables.held[rows]
        turn = quat_mul(held @ objects.quat_w, quat_inv(held @ starts.object_quat[rows]))
        return held @ starts.object_pos[rows], held @ objects.pos_w, turn

    def fingertips(self, rows: Tensor) -> Tensor:
        """Return the vectors from the tips to their planned places on the body, (H, D, 3)."""
        planned, actual, turn = (pose.unsqueeze(2) for pose in self.body_poses(rows))
        goals = actual + rotate(turn, self.tables.tips[rows] - planned)
        return goals - self._parts.fingertips(*self._parts.distal_poses)


class RelativeAction(OffsetAction):
    """Each hand's 9 + D values: a wrist offset, a press for each digit, and three gains.

    The wrist shifts in the palm's frame and turns about the fingertips. The gains scale the plan's
    squeeze, the fingers' stiffness and the wrist's. The last two multiply errors from the plan, so
    exploring them leaves an undisturbed episode alone. The `offset` is the filtered action.
    """

    SHIFT, TURN, PRESS = 0.012, 0.12, 0.012
    """What an action of 1 gives, in metres, radians and metres."""
    LOAD_GAIN = 0.6
    """The largest fraction of its extra deflection that a wrist's target adds."""
    SOFTENING = 0.25
    """The fingers' stiffness falls by this fraction of what it can rise by."""
    FILTER_GAIN = 0.5

    def __init__(self, runtime: TermContext, tracker: str | None = None) -> None:
        self._fingertips = runtime.command(None, PlanErrors).tables
        self._blocks = [3, 3, self._fingertips.press.shape[2], 1, 1, 1]
        super().__init__(runtime, tracker, sum(self._blocks), sum(self._blocks))

    @property
    def extra_deflection(self) -> Tensor:
        """How much farther each wrist is from its target than in the plan, in metres, (H, 3)."""
        playback = self._playback
        last_targets = playback.tables.drive_pos[(playback.row - 1).clamp_min(0)]
        planned = last_targets - playback.now.wrist_pos
        actual = self.targets[..., :3] - self._parts.palms.pos_w
        return (playback.age > 0)[:, None, None] * (actual - planned)

    def _update_offset(self, action: Tensor) -> None:
        self.stretched, self.offset = action, torch.lerp(self.offset, action, self.FILTER_GAIN)

    def _add_offset(self, targets: ServoTargets) -> ServoTargets:
        now, row = self._playback.now, self._playback.row
        shift, turn, press, squeeze, stiffen, bear = self.offset.split(self._blocks, -1)

        stiffness = self._max_stiffening * leaky_relu(stiffen, self.SOFTENING)
        motors = stiffness * now.touching[..., None] * self._parts.motor_errors(now.finger_pos)
        motors = motors + squeeze * now.squeeze
        motors = motors + self.PRESS * (press.unsqueeze(-1) * self._fingertips.press[row]).sum(2)

        rotvec = self.TURN * turn
        translation = self.SHIFT * shift + cross(self._fingertips.grasp_centre[row], rotvec)
        loaded = targets._replace(pos=targets.pos + self.LOAD_GAIN * bear * self.extra_deflection)
        return offset_in_palm(loaded, torch.cat([translation, rotvec, motors], -1))

    def _describe_formula(self) -> dict[str, Any]:
        frames = len(self._playback.clips[0].tables.held)
        return {
            "kind": "chord_relative",
            "shift": self.SHIFT,
            "turn": self.TURN,
            "press": self.PRESS,
            "load_gain": self.LOAD_GAIN,
            "stiffening": self._max_stiffening,
            "softening": self.SOFTENING,
            "filter_gain": self.FILTER_GAIN,
            "moments": self._parts.moments,
            "grasp_centre": self._fingertips.grasp_centre[:frames],
            "press_directions": self._fingertips.press[:frames],
        }


def fingertip_slip(runtime: TermContext, playback: ClipPlayback, errors: PlanErrors) -> Tensor:
    """Measure how far the fingertips are from their planned places on their body, from 0 to 1."""
    rows = playback.first_row + (playback.frame + 1).minimum(playback.last_frame)  # after the step
    slip = 1 - (vector_norm(errors.fingertips(rows), dim=-1) / -_SLIP_SCALE).exp()
    weights = torch.where(playback.tables.touching[rows], 1, _SLIP_WEIGHT_WHEN_FREE)
    return (weights * slip.mean(2)).mean(1)


# The actor's observations. Vectors are in the palm's frame.


def fingertip_error(
    runtime: TermContext, parts: SceneParts, playback: ClipPlayback, errors: PlanErrors
) -> Tensor:
    """The vectors from the fingertips to their planned places on the body, (H, D, 3)."""
    return (_in_palm(parts, errors.fingertips(playback.row)) / _FINE_SCALE).asinh()


def palm_error(
    runtime: TermContext, parts: SceneParts, playback: ClipPlayback, errors: PlanErrors
) -> Tensor:
    """Each palm's error from its planned pose on the body, (H, 2, 3)."""
    (planned, actual, turn), now, palms = errors.body_poses(playback.row), playback.now, parts.palms
    shift = actual + rotate(turn, now.wrist_pos - planned) - palms.pos_w
    rotvec = rotation_between(palms.quat_w, quat_mul(turn, now.wrist_quat))
    return _scaled_twist(parts, shift, rotvec)


def body_error(
    runtime: TermContext, parts: SceneParts, playback: ClipPlayback, errors: PlanErrors
) -> Tensor:
    """The error of each hand's body from its planned pose, (H, 2, 3)."""
    planned, actual, turn = errors.body_poses(playback.row)
    return _scaled_twist(parts, planned - actual, -quat_to_rotvec(turn))


def body_drift(runtime: TermContext, parts: SceneParts, playback: ClipPlayback) -> Tensor:
    """How far each hand's free body would leave the plan's motion in 0.1 s, (H, 2, 3)."""
    drift = _DRIFT_SECONDS * playback.now.attended @ root_velocity_error(parts, playback)
    return _scaled_twist(parts, *drift.split(3, -1))


def hinge_error(runtime: TermContext, parts: SceneParts, playback: ClipPlayback) -> Tensor:
    """The hinge's error from its planned angle, and that in 0.1 s of its speed, (2,)."""
    starts, row = playback.starts, playback.row
    drift = _DRIFT_SECONDS * (starts.hinge_vel[row] - parts.hinge.vel)
    return (
        2 * torch.cat([starts.hinge_pos[row] - parts.hinge.pos, drift], 1) / _ANGLE_SCALE
    ).asinh()


def wrist_load(runtime: TermContext, parts: SceneParts, residual: RelativeAction) -> Tensor:
    """Each wrist's deflection beyond the plan's, which tells a heavier object, (H, 1, 3)."""
    return (_in_palm(parts, residual.extra_deflection.unsqueeze(2)) / _FINE_SCALE).asinh()


def digit_give(
    runtime: TermContext, parts: SceneParts, playback: ClipPlayback, errors: PlanErrors
) -> Tensor:
    """How far each digit is held open beyond the plan, along its pressing direction, (H, D)."""
    press, behind = errors.tables.press[playback.row], parts.motor_errors(playback.now.finger_pos)
    metres = (press * behind.unsqueeze(2)).sum(-1) / press.square().sum(-1).clamp_min(1e-3)
    return (metres / _FINE_SCALE).asinh()


def link_forces(runtime: TermContext, parts: SceneParts) -> Tensor:
    """The log of 1 + each link's contact force in N, (H × links,)."""
    return vector_norm(parts.contacts.force_w, dim=-1).sum(2).log1p()


def plan_correction(runtime: TermContext, residual: OffsetAction) -> Tensor:
    """The correction that the plan's own feedback has built up, in the world frame, (H, 7)."""
    shift, angles = residual.correction.split([3, 4], -1)
    return torch.cat([shift / _LENGTH_SCALE, angles / _ANGLE_SCALE], -1).asinh()


def phase(runtime: TermContext, playback: ClipPlayback) -> Tensor:
    """The place in the clip, as Gaussian bumps at even steps along it, (16,)."""
    place = (_PHASE_FEATURES - 1) * playback.frame / playback.last_frame
    knots = torch.arange(_PHASE_FEATURES, device=runtime.device)
    return (-(place.unsqueeze(1) - knots).square()).exp()


def dynamics(runtime: TermContext, playback: ClipPlayback) -> Tensor:
    """For the critic: the logs of the factors on mass and friction, and of their ratio, (3,)."""
    logs = playback.mass_and_friction.log()
    return torch.cat([logs, logs[:, :1] - logs[:, 1:]], 1)


def _in_palm(parts: SceneParts, vectors_w: Tensor) -> Tensor:
    return rotate_inv(parts.palms.quat_w.unsqueeze(2), vectors_w)


def _scaled_twist(parts: SceneParts, shift_w: Tensor, rotvec_w: Tensor) -> Tensor:
    scaled = torch.stack([shift_w / _LENGTH_SCALE, rotvec_w / _ANGLE_SCALE], 2)
    return _in_palm(parts, scaled).asinh()
