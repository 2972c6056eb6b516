"""What the optimiser works on: the controller's tables, with what guides changes to them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from unilab_chord.control.plan import PlannedFeedback
from unilab_chord.planning.poses import blend, ramp, stepped, velocities
from unilab_chord.planning.problem import Problem
from unilab_chord.scene import STEP_DT

_INTEGRAL_GAIN, _FOLLOWING_GAIN, _LEAK = 0.2, 0.3, 0.015
"""Shares, per step: of its body's error that a holding hand takes up, of the way that a free hand
moves to where the body is, and of its correction that any hand lets go.
"""
_NEAR_AND_FAR = 0.05, 0.15
_ANCHOR_FADE_STEPS = 20
_MOST_DEFLECTION = 0.12, 0.4, 1.2
"""Of a servo: metres at the wrist, radians at the wrist, and radians at a finger."""


class Trajectory(NamedTuple):
    """Tables are (T, H, ...) unless they say otherwise, or several of those stacked.

    A *change* is a shift and a rotation vector in the palm's frame, then the fingers' radians.
    """

    poses: np.ndarray
    """Where the hands should be after each step, (·, ·, 7 + J)."""
    drive: np.ndarray
    """The servos' targets, which add the deflections that exert the contact forces."""
    offset: np.ndarray
    """What sampling has found: a change to `drive`, then one to `contact`, (·, ·, 7 + J)."""
    velocity: np.ndarray
    """The wrists' linear velocities in the world, then their angular ones in their own frames."""
    anchor: np.ndarray
    """The controller's `Anchor.weights`."""
    hinge_motion: np.ndarray
    """The change that goes with 1 rad of the hinge."""
    expected: np.ndarray
    """The free bodies' poses before each step, (T, roots, 7)."""
    body: np.ndarray
    """The body that each hand works on."""
    near: np.ndarray
    """How near it is to that body, from 0 to 1."""
    contact: np.ndarray
    """How firmly it is on it, likewise."""
    carried: np.ndarray
    """From 0 while that body, or the one that it is hinged to, lies still, to 1."""
    tips_b: np.ndarray
    """Where its fingertips should be, in that body's frame, (·, ·, digits, 3)."""
    squeeze: np.ndarray
    """The change that adds forces which cancel on the body."""
    press: np.ndarray
    """The change of the fingers alone that presses each digit on the body, (·, ·, J)."""
    alternatives: np.ndarray
    """Offsets that share the forces among the links in other ways, (·, ·, ways, 7 + J)."""

    def feedback(self, problem: Problem) -> PlannedFeedback:
        """A hand that carries its body integrates the error, and a free one follows the body."""
        contact = (self.contact + self.offset[..., -1]).clip(0, 1)
        following = _FOLLOWING_GAIN * (1 - contact)
        # Until a body is moved, anchoring knows where it is, and from less noisy readings.
        moved = (self.near - self.anchor.sum(-1)).clip(0)
        of_root = _INTEGRAL_GAIN * contact * self.carried - following * moved
        of_hinge = (_INTEGRAL_GAIN * contact - following * self.near) * bool(
            problem.reference.hinge
        )
        return PlannedFeedback(
            attended=np.eye(problem.reference.roots)[problem.root_of[self.body]],
            gain=np.stack([*[of_root] * 6, of_hinge], -1) * problem.reads_objects,
            retention=np.repeat(1 - following[..., None] - _LEAK, 7, -1),
            hinge_motion=self.hinge_motion,
        )

    def map(self, function: Callable[[np.ndarray], np.ndarray]) -> "Trajectory":
        """Apply `function` to each table."""
        return Trajectory._make(function(table) for table in self)

    def window(self, first: int, end: int) -> "Trajectory":
        """The steps from `first` up to `end`, as views."""
        return self.map(lambda table: table[first:end])

    def copy(self) -> "Trajectory":
        return self.map(np.copy)

    def take(self, rows: np.ndarray, steps: slice = slice(None)) -> "Trajectory":
        """Choose among stacked windows, of which a table may have one row for all."""
        return self.map(lambda table: table[rows.clip(max=len(table) - 1), steps])

    def paste(self, first: int, window: "Trajectory") -> None:
        """Overwrite the steps from `first` on."""
        for table, part in zip(self, window, strict=True):
            table[first : first + len(part)] = part


def stacked(windows: Sequence[Trajectory]) -> Trajectory:
    """Put windows of one length side by side, for a batch of rollouts."""
    return Trajectory._make(map(np.stack, zip(*windows, strict=True)))


def deflections(problem: Problem, efforts: np.ndarray) -> np.ndarray:
    """How far the servos must aim past their positions to exert (T, H, 6 + J) efforts."""
    rig, steps = problem.rig, np.zeros_like(efforts)
    if not problem.placement:  # an arm is stiff, and feedback takes up what little it sags
        steps[..., :6] = efforts[..., :6] / np.repeat(
            [rig.gains.linear_kp, rig.gains.angular_kp], 3
        )
    for hand, motors in enumerate(rig.motors):
        torques = efforts[:, hand, 6:]
        within_limits = torques / np.maximum(motors.strain(torques), 1)[:, None]
        steps[:, hand, 6:] = motors.deflection(within_limits, rig.spec.finger_kp) @ motors.spread.T
    most = np.repeat(_MOST_DEFLECTION, [3, 3, efforts.shape[2] - 6])
    return steps.clip(-most, most)


def servo_targets(
    problem: Problem, poses: np.ndarray, steps: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return `drive` and `velocity` for hands that move along `poses`, deflected by `steps`."""
    # A target holds for a whole step, at whose end the frame is judged: so aim half a step back.
    drive = stepped(blend(poses, np.concatenate([poses[:1], poses[:-1]]), 0.5), steps)
    lag = problem.rig.spec.finger_kd / problem.rig.spec.finger_kp
    drive[..., 7:] += lag * np.gradient(poses[..., 7:], STEP_DT, axis=0)
    return drive, velocities(poses, 1 / STEP_DT)


def nearness(problem: Problem) -> np.ndarray:
    """From 1 for a hand at a free body or its lid, to 0 for one far from it, (T, H, roots)."""
    gaps = problem.gaps.min(2, keepdims=True) if problem.reference.hinge else problem.gaps
    return gaussian_filter1d(1 - ramp(gaps, *_NEAR_AND_FAR), 2, axis=0, mode="nearest")


def start_anchor(problem: Problem) -> np.ndarray:
    """How far each hand starts moved with each free body, (H, roots)."""
    # A plan that reads nothing still starts with a held object in the hand.
    near = nearness(problem)[0] * (problem.reads_objects | ~problem.starts_at_rest)
    return near / np.maximum(near.sum(1, keepdims=True), 1)


def unmoved(problem: Problem, carried: np.ndarray) -> np.ndarray:
    """From 1 while a free body lies where it started, to 0 soon after it is picked up.

    `carried` says when each is in the hands, (T, roots), and so is the result shaped.
    """
    lifted = np.vstack([carried > 0.5, np.ones(carried.shape[1], bool)]).argmax(0)
    lifted = np.where(lifted < len(carried), lifted, np.inf)
    fading = ramp(problem.frames[:, None] - lifted, 4, _ANCHOR_FADE_STEPS)
    return (1 - fading) * problem.starts_at_rest * problem.reads_objects
