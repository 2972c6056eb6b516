"""The one controller: a plan's feed-forward, moved with the objects and corrected by feedback.

*Anchoring* reads the objects once, as an episode starts. A hand near one that has not been picked
up is shifted and turned with it, along the table.

*Feedback* reads them at every step. Each hand keeps a *correction*: a translation and a rotation
vector in the world frame, about its object's origin, and an angle about the hinge. With e the error
from the object's expected pose, a step makes it `retention` × correction + `gain` × e. A positive
gain integrates the error, for a hand that holds. A negative one follows the object, for a hand that
reaches for it.

Where the objects are exactly as expected, neither changes a target by as much as a rounding error.
So the task repeats the planner's own rollout bit for bit.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from unilab_chord.control.scene import SceneViews
from unilab_core.spatial import quat_from_rotvec, quat_mul, rotate, rotation_between

MAX_CORRECTION = (0.07, 0.5, 0.5)
"""The limits on a correction's translation in metres, and its rotation and hinge in radians."""


class ServoTargets(NamedTuple):
    """The targets of the wrists in the world frame, and of the motors. Each is (..., H, ·)."""

    pos: Tensor
    quat: Tensor
    motors: Tensor


class Feedback(NamedTuple):
    """A plan's feedback in one step. Each table is (..., H, ·)."""

    attended: Tensor
    """A one-hot choice of the free body whose pose each hand reads, (..., H, roots)."""
    gain: Tensor
    """The gain on each component of the error, (..., H, 7)."""
    retention: Tensor
    """The fraction of each component of the correction that outlasts a step, (..., H, 7)."""
    hinge_motion: Tensor
    """The offset in the palm's frame that goes with 1 rad of the hinge, (..., H, 6 + M)."""


class ObjectState(NamedTuple):
    """The objects as the controller observes them."""

    root_poses: Tensor
    """The free bodies' poses, (..., roots, 7)."""
    hinge_pos: Tensor
    """The hinge's angle, (..., 1) for an articulated object and otherwise (..., 0)."""


class Anchor(NamedTuple):
    """How the hands move with objects that start away from their recorded poses."""

    weights: Tensor
    """How far each hand moves with each free body, (..., H, roots)."""
    displaced: Tensor
    """The `displacement` of each free body at the start, (..., roots, 3)."""
    pivots: Tensor
    """The free bodies' first recorded positions, (roots, 3) or (..., 1, roots, 3)."""

    def apply(self, pos: Tensor, quat: Tensor) -> tuple[Tensor, Tensor]:
        """Move a pose for each hand, (..., H, 3) and (..., H, 4)."""
        displaced, levers = self.displaced.unsqueeze(-3), pos.unsqueeze(-2) - self.pivots
        swept = rotate(_about_z(displaced[..., 2]), levers) - levers
        moves = pad(displaced[..., :2], (0, 1)) + swept
        turn = _about_z((self.weights * displaced[..., 2]).sum(-1))
        return pos + (self.weights.unsqueeze(-1) * moves).sum(-2), quat_mul(turn, quat)


class Controller:
    """Keeps each hand's feedback correction, and drives the servos."""

    correction: Tensor
    """Each hand's correction, (num_envs, H, 7). Zero it as an episode starts."""

    def __init__(self, views: SceneViews) -> None:
        self._views = views
        palms = views.palms.pos_w
        self.correction = palms.new_zeros(*palms.shape[:2], 7)
        self._limits = palms.new_tensor(MAX_CORRECTION)[[0, 0, 0, 1, 1, 1, 2]]

    def correct(
        self,
        targets: ServoTargets,
        feedback: Feedback,
        expected: Tensor,
        expected_hinge: Tensor,
        observed: ObjectState,
    ) -> ServoTargets:
        """Update the correction from this step's errors, and apply it to anchored `targets`.

        `expected` is the anchored pose of the body that each hand attends to, (num_envs, H, 7).
        """
        pos, quat = (feedback.attended @ observed.root_poses).split([3, 4], -1)
        pivot, goal = expected.split([3, 4], -1)
        hinge_error = (
            (expected_hinge - observed.hinge_pos).sum(-1)[:, None, None].expand_as(pos[..., :1])
        )
        error = torch.cat([pivot - pos, rotation_between(quat, goal), hinge_error], -1)
        correction = feedback.retention * self.correction + feedback.gain * error.nan_to_num()
        self.correction = correction.clamp(-self._limits, self._limits)
        if self._views.hinge.names:
            targets = offset_in_palm(targets, self.correction[..., 6:] * feedback.hinge_motion)
        return transform_about(targets, pivot, self.correction[..., :3], self.correction[..., 3:6])

    def set_targets(self, targets: ServoTargets, velocity: Tensor) -> None:
        """Set the servos for one control step, with the wrists' `velocity` fed forward."""
        self._views.wrists.set_targets(targets.pos, targets.quat, velocity)
        self._views.servos.set_ctrl(targets.motors.flatten(1))


def expected_poses(anchor: Anchor, feedback: Feedback, root_poses: Tensor) -> Tensor:
    """Return where each hand expects its body, (..., H, 7), from (..., roots, 7) planned poses."""
    return torch.cat(anchor.apply(*(feedback.attended @ root_poses).split([3, 4], -1)), -1)


def displacement(poses: Tensor, expected: Tensor) -> Tensor:
    """Return the x and y in metres and the yaw in radians between (..., 7) poses, (..., 3)."""
    turn = rotation_between(expected[..., 3:], poses[..., 3:])
    return torch.cat([poses[..., :2] - expected[..., :2], turn[..., 2:]], -1)


def move_wrists_with_objects(
    views: SceneViews, pos: Tensor, quat: Tensor, weights: Tensor, recorded: Tensor, mask: Tensor
) -> None:
    """Move the wrists' start with the objects, or they could start inside them.

    `weights` is (num_envs, H, roots), and `recorded` has the free bodies' planned poses.
    """
    poses = views.root_poses
    anchor = Anchor(weights, displacement(poses, recorded), recorded[:, None, :, :3])
    pos, quat = anchor.apply(pos, quat)
    rise = weights @ (poses - recorded)[..., 2:3]
    views.wrists.move(pos + pad(rise, (2, 0)), quat, mask)


def transform_about(
    targets: ServoTargets, pivot: Tensor, shift: Tensor, rotvec: Tensor
) -> ServoTargets:
    """Rotate the wrists' targets about `pivot` and translate them, in the world frame."""
    turn, lever = quat_from_rotvec(rotvec), targets.pos - pivot
    pos = targets.pos + shift + (rotate(turn, lever) - lever)
    return ServoTargets(pos, quat_mul(turn, targets.quat), targets.motors)


def offset_in_palm(targets: ServoTargets, offset: Tensor) -> ServoTargets:
    """Add a translation and a rotation vector in the palm's frame, and the motors' radians."""
    pos = targets.pos + rotate(targets.quat, offset[..., :3])
    quat = quat_mul(targets.quat, quat_from_rotvec(offset[..., 3:6]))
    return ServoTargets(pos, quat, targets.motors + offset[..., 6:])


def _about_z(angle: Tensor) -> Tensor:
    zero = torch.zeros_like(angle)
    return torch.stack([(angle / 2).cos(), zero, zero, (angle / 2).sin()], -1)
