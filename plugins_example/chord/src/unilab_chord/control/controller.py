"""The one controller: a plan's feed-forward, moved with the objects and corrected by feedback.

*Anchoring* reads the objects once, as an episode starts. A hand near one that has not been picked
up is shifted and turned with it, along the table.

*Feedback* reads them at every step. Each hand keeps a *correction*: a shift and a rotation vector
in the world, about its object's origin, and an angle about the hinge. With e the error from the
object's expected pose, a step makes it `retention` × correction + `gain` × e. A positive gain
integrates the error, for a hand that holds. A negative one follows the object, for a hand that
reaches for it.

Where the objects are exactly as expected, neither changes a target by as much as a rounding error.
So the task repeats the planner's own rollout bit for bit.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from unilab_chord.control.views import SceneViews
from unilab_core.spatial import quat_from_rotvec, quat_mul, rotate, rotation_between

MOST_CORRECTION = (0.07, 0.5, 0.5)
"""Of each value: the metres of its shift, the radians of its turn, and those about the hinge."""


class Targets(NamedTuple):
    """Of the servos, (..., hands, ·)."""

    pos: Tensor
    quat: Tensor
    motors: Tensor


class Feedback(NamedTuple):
    """A plan's feedback in one step, (..., hands, ·)."""

    attended: Tensor
    """1 for the free body whose pose each hand reads, and 0 for the others, (·, ·, roots)."""
    gain: Tensor
    """Laid out as a correction, (·, ·, 7)."""
    retention: Tensor
    hinge_motion: Tensor
    """How the targets move with 1 rad of the hinge, (·, ·, 6 + motors).

    That is a shift and a rotation vector in the palm's frame, then the motors' radians.
    """


class ObjectState(NamedTuple):
    root_poses: Tensor
    """(..., roots, 7)."""
    hinge_pos: Tensor
    """(..., 1) for an articulated object, and otherwise (..., 0)."""


class Anchor(NamedTuple):
    weights: Tensor
    """How far each hand moves with each free body, (..., hands, roots)."""
    displaced: Tensor
    """How each lay at the start, as `displacement` gives it, (..., roots, 3)."""
    pivots: Tensor
    """Where they were first recorded, (roots, 3) or (..., 1, roots, 3)."""

    def moved(self, pos: Tensor, quat: Tensor) -> tuple[Tensor, Tensor]:
        """Move poses that belong to the hands, (..., hands, 3) and (..., hands, 4)."""
        displaced, levers = self.displaced.unsqueeze(-3), pos.unsqueeze(-2) - self.pivots
        swept = rotate(_about_z(displaced[..., 2]), levers) - levers
        moves = pad(displaced[..., :2], (0, 1)) + swept
        turn = _about_z((self.weights * displaced[..., 2]).sum(-1))
        return pos + (self.weights.unsqueeze(-1) * moves).sum(-2), quat_mul(turn, quat)


class Controller:
    correction: Tensor
    """(num_envs, hands, 7). Zero it as an episode starts."""

    def __init__(self, views: SceneViews) -> None:
        self._views = views
        palms = views.palms.pos_w
        self.correction = palms.new_zeros(*palms.shape[:2], 7)
        self._most = palms.new_tensor(MOST_CORRECTION)[[0, 0, 0, 1, 1, 1, 2]]

    def correct(
        self,
        targets: Targets,
        feedback: Feedback,
        expected: Tensor,
        expected_hinge: Tensor,
        seen: ObjectState,
    ) -> Targets:
        """Take in this step's errors, and move anchored `targets` by the new correction.

        `expected` is the anchored pose of the body that each hand attends, (num_envs, hands, 7).
        """
        pos, quat = (feedback.attended @ seen.root_poses).split([3, 4], -1)
        pivot, goal = expected.split([3, 4], -1)
        of_hinge = (expected_hinge - seen.hinge_pos).sum(-1)[:, None, None].expand_as(pos[..., :1])
        error = torch.cat([pivot - pos, rotation_between(quat, goal), of_hinge], -1)
        correction = feedback.retention * self.correction + feedback.gain * error.nan_to_num()
        self.correction = correction.clamp(-self._most, self._most)
        if self._views.hinge.names:
            targets = offset_in_palm(targets, self.correction[..., 6:] * feedback.hinge_motion)
        return moved_about(targets, pivot, self.correction[..., :3], self.correction[..., 3:6])

    def drive(self, targets: Targets, velocity: Tensor) -> None:
        """Set the servos for one control step, with the wrists' `velocity` fed forward."""
        self._views.wrists.aim(targets.pos, targets.quat, velocity)
        self._views.servos.set_ctrl(targets.motors.flatten(1))


def expected_poses(anchor: Anchor, feedback: Feedback, root_poses: Tensor) -> Tensor:
    """Where each hand expects its body, (..., hands, 7), from the plan's (..., roots, 7) poses."""
    return torch.cat(anchor.moved(*(feedback.attended @ root_poses).split([3, 4], -1)), -1)


def displacement(poses: Tensor, expected: Tensor) -> Tensor:
    """Metres along x and y, and radians about z, (..., 3), between (..., 7) poses."""
    turn = rotation_between(expected[..., 3:], poses[..., 3:])
    return torch.cat([poses[..., :2] - expected[..., :2], turn[..., 2:]], -1)


def start_beside_objects(
    views: SceneViews, pos: Tensor, quat: Tensor, weights: Tensor, recorded: Tensor, mask: Tensor
) -> None:
    """Move wrists from their planned start with the objects, or they could start inside them.

    `weights` is (num_envs, hands, roots), and `recorded` the free bodies' planned poses.
    """
    poses = views.root_poses
    anchor = Anchor(weights, displacement(poses, recorded), recorded[:, None, :, :3])
    pos, quat = anchor.moved(pos, quat)
    rise = weights @ (poses - recorded)[..., 2:3]
    views.wrists.move(pos + pad(rise, (2, 0)), quat, mask)


def moved_about(targets: Targets, pivot: Tensor, shift: Tensor, rotvec: Tensor) -> Targets:
    """Turn the wrists about `pivot`, and shift them, in the world."""
    turn, lever = quat_from_rotvec(rotvec), targets.pos - pivot
    pos = targets.pos + shift + (rotate(turn, lever) - lever)
    return Targets(pos, quat_mul(turn, targets.quat), targets.motors)


def offset_in_palm(targets: Targets, offset: Tensor) -> Targets:
    """Add a shift and a rotation vector in the palm's frame, and motors' radians."""
    pos = targets.pos + rotate(targets.quat, offset[..., :3])
    quat = quat_mul(targets.quat, quat_from_rotvec(offset[..., 3:6]))
    return Targets(pos, quat, targets.motors + offset[..., 6:])


def _about_z(angle: Tensor) -> Tensor:
    zero = torch.zeros_like(angle)
    return torch.stack([(angle / 2).cos(), zero, zero, (angle / 2).sin()], -1)
