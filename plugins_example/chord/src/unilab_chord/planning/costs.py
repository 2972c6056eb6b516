"""Scores the steps of rollouts: by the task's own failure test, and by what leads to failures."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unilab_chord.control.failures import Tracked, failures
from unilab_chord.limits import SOLVED_PENETRATION
from unilab_chord.planning import so3
from unilab_chord.planning.poses import body_poses, point_error
from unilab_chord.planning.problem import Problem
from unilab_chord.planning.trajectory import Trajectory

LOST = 3.0
"""The severity at which a rollout is stopped. Up to it, a failure by less is still the better."""
_SEVERITIES, _COSTS = (0, 0.4, 1.2, LOST), (0, 0.4, 2, 3.5)
"""The cost is linear between these, and steepest around the limits."""
_SEVERE_MPPE, _SEVERE_SLIP, _MOST_SLIP = 0.05, 0.055, 0.1
"""Metres. The first two count as much as a failure."""
_SLIP_WEIGHT = 25.0


class Scores(NamedTuple):
    """Each is (envs, steps)."""

    severity: np.ndarray
    """The largest error as a share of its limit, so that 1 is about a failure."""
    cost: np.ndarray
    mppe: np.ndarray
    slip: np.ndarray
    """How far a hand's fingertips are from their planned places on its body, for the worst hand."""
    penetration: np.ndarray
    """Metres, as are the last two."""
    failure: np.ndarray
    """An index into `Scorer.ways`, or −1."""


class Scorer:
    ways: list[str]
    """The names of the ways to fail."""
    when_lost: Scores
    """The scores of a step that a rollout did not reach, as plain numbers."""

    def __init__(self, problem: Problem) -> None:
        motion, self._failures = problem.reference.motion, failures(problem.hinge_limit)
        self.ways = [*self._failures, "diverged"]
        worst = LOST, _COSTS[-1] + _SLIP_WEIGHT * _MOST_SLIP, LOST * _SEVERE_MPPE, _MOST_SLIP, 0.0
        self.when_lost = Scores._make(map(np.array, (*worst, len(self._failures))))
        parts = motion.wrist_pos, motion.object_pos, motion.object_quat, motion.hinge_pos
        self._recorded = Tracked._make(torch.tensor(part).float() for part in parts)
        self._recorded_poses = body_poses(motion)

    def __call__(
        self,
        frames: slice,
        planned: Trajectory,
        actual: Tracked,
        fingertips: Tensor,
        penetration: Tensor,
        diverged: Tensor,
    ) -> Scores:
        """All but `frames` are (envs, steps, ...), and describe the moments after the steps."""
        recorded = Tracked._make(part[frames] for part in self._recorded)
        each = [
            way.errors(actual, recorded).amax(-1) / way.limit for way in self._failures.values()
        ]
        shares = torch.stack([*each, diverged * 1e9], -1).nan_to_num(0).numpy()
        poses = torch.cat([actual.object_pos, actual.object_quat], -1).nan_to_num(0).numpy()
        mppe = point_error(poses, self._recorded_poses[frames]).max(-1)

        held = np.take_along_axis(poses, planned.body[..., None], 2)
        tips_b = (fingertips.nan_to_num(0).numpy() - held[..., None, :3]) @ so3.matrix(
            held[..., 3:]
        )
        slips = np.linalg.norm(tips_b - planned.tips_b, axis=-1).mean(-1)
        slips = (slips * (0.3 + 0.7 * planned.contact)).clip(max=_MOST_SLIP)

        # A wrist may well be two thirds of the way to its limit, and contacts always sink a little.
        of_wrists, of_objects, depth = 3 * shares[..., 0] - 2, shares[..., 1:], penetration.numpy()
        sinking = (2 * np.nan_to_num(depth) / SOLVED_PENETRATION - 1).clip(max=1.5)
        errors = [of_wrists, of_objects.max(-1), mppe / _SEVERE_MPPE, sinking]
        severity = np.max(errors, 0).clip(max=LOST)
        cost = np.interp(severity, _SEVERITIES, _COSTS) + _SLIP_WEIGHT * slips.mean(-1)
        # A hand that has left its grasp is trouble already, though the body may not yet show it.
        severity = np.maximum(severity, (slips.max(-1) / _SEVERE_SLIP).clip(max=0.85))
        failure = np.where(shares.max(-1) > 1, shares.argmax(-1), -1)
        return Scores(severity, cost, mppe, slips.max(-1), depth, failure)
