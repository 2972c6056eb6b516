"""The trajectory that is optimised, and the random mutations that are tried on it.

A *change* is a translation and a rotation vector in the palm's frame, followed by the joints'
radians. A hand has too many joints for independent noise on all of them to find much. So a mutation
is one thing that one hand or digit does differently for a while, and a candidate adds up a few.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from unilab_chord.control.plan import PlannedFeedback
from unilab_chord.planning.problem import Problem
from unilab_chord.scene.building import STEP_DT
from unilab_chord.scene.geometry import (
    add_steps,
    blend_poses,
    pose_to_local,
    pose_velocities,
    quat_to_matrix,
    quat_to_rotvec,
    smoothstep,
    steps_to_local,
)

_INTEGRAL_GAIN, _FOLLOWING_GAIN, _LEAK = 0.2, 0.3, 0.015
"""The gains per step of a hand that holds, of one that follows, and of the correction's leak."""
_MAX_DEFLECTION = 0.12, 0.4, 1.2
"""A servo's largest error: metres at the wrist, radians at the wrist, and at a finger."""
_SHIFT_STD, _TURN_STD, _TIP_SHIFT_STD, _JOINT_STD, _HINGE_STD = 0.011, 0.14, 0.014, 0.1, 0.15
"""The standard deviations of the mutations, in metres and radians."""
_RISE_STEPS = 5
_DECAY_DISTANCE = 0.04
"""A change decays to 1/e as the fingertips travel this many metres over their body."""
_MUTATION_WEIGHTS = {
    "shift": 3,  # the wrist
    "turn": 1.5,  # the wrist, about the fingertips
    "tip": 4,  # a fingertip, or all the fingers', in any direction
    "digit": 1,  # the joints of such digits
    "joints": 1,  # every joint a little
    "press": 4,  # how hard such digits press
    "squeeze": 1,  # the whole hand's internal forces
    "freeze": 1.5,  # keep the grasp that it has, where the person shifts theirs
    "anticipate": 1,  # take up a later grasp sooner
    "hinge": 0.7,  # lead or trail the lid
    "feedback": 1.5,  # follow the body more, or steer it more
    "style": 3,  # share the forces in another way
    "undo": 0.5,  # what earlier repairs did
}


class Trajectory(NamedTuple):
    """The controller's tables, with those that guide mutations.

    Each is (T, H, ...) unless it says otherwise. Stacked windows have a batch axis before that.
    """

    poses: np.ndarray
    """The intended hand poses after each step, (T, H, 7 + J)."""
    drive: np.ndarray
    """The servo targets, which add the deflections that exert the contact forces."""
    offset: np.ndarray
    """The optimised variables: a change to `drive`, then one to `contact`, (T, H, 7 + J)."""
    velocity: np.ndarray
    """The wrists' linear velocities in the world frame, then the angular ones in their own."""
    anchor: np.ndarray
    """The controller's `Anchor.weights`."""
    hinge_motion: np.ndarray
    """The change that goes with 1 rad of the hinge, (T, H, 6 + J)."""
    expected: np.ndarray
    """The free bodies' poses before each step, (T, roots, 7)."""
    body: np.ndarray
    """The index of the body that each hand works on."""
    near: np.ndarray
    """How near each hand is to that body, from 0 to 1."""
    contact: np.ndarray
    """How firmly each hand touches that body, from 0 to 1."""
    carried: np.ndarray
    """How far that body's root is being carried, from 0 at rest to 1."""
    tips_b: np.ndarray
    """The intended fingertip positions in that body's frame, (T, H, digits, 3)."""
    squeeze: np.ndarray
    """The change that adds internal forces, which cancel on the body."""
    press: np.ndarray
    """The change of the joints alone that presses each digit on the body, (T, H, J)."""
    alternatives: np.ndarray
    """The offsets for other distributions of the contact forces, (T, H, styles, 7 + J)."""

    def feedback(self, problem: Problem) -> PlannedFeedback:
        """Return the gains: a hand that carries integrates the error, and a free one follows."""
        contact = (self.contact + self.offset[..., -1]).clip(0, 1)
        following = _FOLLOWING_GAIN * (1 - contact)
        # Until a body is moved, anchoring knows where it is, and from less noisy readings.
        moved = (self.near - self.anchor.sum(-1)).clip(0)
        of_root = _INTEGRAL_GAIN * contact * self.carried - following * moved
        has_hinge = problem.reference.hinge is not None
        of_hinge = (_INTEGRAL_GAIN * contact - following * self.near) * has_hinge
        return PlannedFeedback(
            attended=np.eye(problem.reference.roots)[problem.root_of[self.body]],
            gain=np.stack([*[of_root] * 6, of_hinge], -1) * problem.observes_objects,
            retention=np.repeat(1 - following[..., None] - _LEAK, 7, -1),
            hinge_motion=self.hinge_motion,
        )

    def map(self, function: Callable[[np.ndarray], np.ndarray]) -> "Trajectory":
        """Apply `function` to each table."""
        return Trajectory._make(function(table) for table in self)

    def window(self, first: int, end: int) -> "Trajectory":
        """Return the steps from `first` up to `end`, as views."""
        return self.map(lambda table: table[first:end])

    def copy(self) -> "Trajectory":
        return self.map(np.copy)

    def take(self, rows: np.ndarray, steps: slice = slice(None)) -> "Trajectory":
        """Select among stacked windows. A table with one row serves all of them."""
        return self.map(lambda table: table[rows.clip(max=len(table) - 1), steps])

    def paste(self, first: int, window: "Trajectory") -> None:
        """Overwrite the steps from `first` on."""
        for table, part in zip(self, window, strict=True):
            table[first : first + len(part)] = part


def stack_windows(windows: Sequence[Trajectory]) -> Trajectory:
    """Stack windows of one length, for a batch of rollouts."""
    return Trajectory._make(map(np.stack, zip(*windows, strict=True)))


def servo_deflections(problem: Problem, efforts: np.ndarray) -> np.ndarray:
    """Return the servo errors that exert (T, H, 6 + J) efforts, as steps."""
    rig, steps = problem.rig, np.zeros_like(efforts)
    if not problem.placement:  # An arm is stiff, and feedback takes up what little it sags.
        stiffness = np.repeat([rig.gains.linear_kp, rig.gains.angular_kp], 3)
        steps[..., :6] = efforts[..., :6] / stiffness
    for hand, transmission in enumerate(rig.transmissions):
        torques = efforts[:, hand, 6:]
        within_limits = torques / np.maximum(transmission.saturation(torques), 1)[:, None]
        deflection = transmission.deflection(within_limits, rig.spec.finger_kp)
        steps[:, hand, 6:] = deflection @ transmission.coupling.T
    limits = np.repeat(_MAX_DEFLECTION, [3, 3, efforts.shape[2] - 6])
    return steps.clip(-limits, limits)


def servo_targets(
    problem: Problem, poses: np.ndarray, steps: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return `drive` and `velocity` for hands that move along `poses`, deflected by `steps`."""
    # A target holds for a whole step, at whose end the frame is judged: so aim half a step back.
    drive = add_steps(blend_poses(poses, np.concatenate([poses[:1], poses[:-1]]), 0.5), steps)
    lag = problem.rig.spec.finger_kd / problem.rig.spec.finger_kp
    drive[..., 7:] += lag * np.gradient(poses[..., 7:], STEP_DT, axis=0)
    return drive, pose_velocities(poses, 1 / STEP_DT)


class MutationSampler:
    """Samples changes to `Trajectory.offset` for the steps from `first` up to `end`."""

    def __init__(
        self,
        problem: Problem,
        trajectory: Trajectory,
        first: int,
        violation: int,
        end: int,
        rng: np.random.Generator,
    ) -> None:
        """`violation` is the step by which a change must have begun to be of use."""
        self._problem, self._rng = problem, rng
        self._window = window = trajectory.window(first, end)
        self._first, self._lead_up = first, violation - first
        self._steps = np.arange(end - first)
        solver = problem.solvers[0]
        self._digits = solver.moves[solver.links[solver.tips]].copy()
        """A mask of each digit's own joints, (digits, 6 + J)."""
        self._digits[:, :6] = 0
        weights = np.exp(-problem.gaps[first:end].min((0, 2)) / 0.03) + 0.02
        self._hand_weights = weights / weights.sum()
        self._kinds = [
            kind for kind in _MUTATION_WEIGHTS if kind != "hinge" or problem.reference.hinge
        ]
        weights = np.array([_MUTATION_WEIGHTS[kind] for kind in self._kinds])
        self._kind_weights = weights / weights.sum()
        self._tip_kinematics = [
            self._tip_steps(hand, violation) for hand in range(len(problem.solvers))
        ]
        bodies = problem.path[first:end][self._steps[:, None], window.body[self._lead_up]]
        self._held = pose_to_local(bodies, window.drive)
        """The servo targets, in the frames of the bodies that the hands work on."""

    def sample(self, scale: float) -> np.ndarray:
        """Return one mutation, (steps, H, 7 + J)."""
        rng, window = self._rng, self._window
        scale *= np.exp(rng.uniform(-1, 0.2))
        hand = rng.choice(len(self._hand_weights), p=self._hand_weights)
        kind = self._kinds[rng.choice(len(self._kinds), p=self._kind_weights)]
        onset = max(rng.uniform(-0.6, 1) * (self._lead_up - 2), 0)
        envelope = smoothstep(self._steps, onset - 1, onset + _RISE_STEPS)
        if rng.random() < 0.3:
            release = rng.uniform(onset + _RISE_STEPS, len(self._steps) + _RISE_STEPS)
            envelope = envelope - smoothstep(self._steps, release - _RISE_STEPS, release + 2)
        change = np.zeros_like(window.offset)
        if kind == "feedback":
            change[:, hand, -1] = envelope * rng.uniform(-1, 0.5)
        elif kind == "style":
            hands = [hand] if rng.random() < 0.5 else slice(None)
            other = window.alternatives[:, hands, rng.integers(window.alternatives.shape[2])]
            change[:, hands] = envelope[:, None, None] * other * rng.uniform(0.5, 1.1)
        elif kind == "undo":
            change[:, hand] = -envelope[:, None] * window.offset[:, hand] * rng.uniform(0.3, 1)
        else:
            direction = self._direction(kind, hand, round(onset), scale)
            change[:, hand, :-1] = envelope[:, None] * direction
        return change

    def _direction(self, kind: str, hand: int, onset: int, scale: float) -> np.ndarray:
        """Return a change that is constant, (6 + J,), or that varies, (steps, 6 + J)."""
        rng, window = self._rng, self._window
        centre_b, tip_steps = self._tip_kinematics[hand]
        # The thumb alone opposes all the others.
        digit = max(int(rng.integers(-1, len(self._digits))), 0)
        chosen = [digit] if digit == 0 or rng.random() < 0.6 else [*range(1, len(self._digits))]
        mask, change = self._digits[chosen].max(0), np.zeros(self._digits.shape[1])
        match kind:
            case "shift":
                change[:3] = scale * rng.normal(0, _SHIFT_STD, 3)
            case "turn":
                change[3:6] = scale * rng.normal(0, _TURN_STD, 3)
                change[:3] = np.cross(centre_b, change[3:6])
            case "tip":
                change = tip_steps[chosen].sum(0) @ (scale * rng.normal(0, _TIP_SHIFT_STD, 3))
            case "joints":
                change[6:] = scale * rng.normal(0, _JOINT_STD, len(change) - 6)
            case "digit":
                change = mask * scale * rng.normal(0, 2 * _JOINT_STD, len(change))
            case "press":
                press = np.pad(window.press[:, hand], ((0, 0), (6, 0)))
                return mask * press * scale * rng.normal(0.2, 0.9)
            case "squeeze":
                return window.squeeze[:, hand] * scale * rng.normal(0.4, 0.8)
            case "hinge":
                return window.hinge_motion[:, hand] * scale * rng.normal(0, _HINGE_STD)
            case "freeze" | "anticipate":
                if kind == "freeze":
                    towards = self._towards(hand, onset) * (self._steps > onset)[:, None]
                else:
                    later = int(rng.integers(self._lead_up, len(self._steps)))
                    towards = self._towards(hand, later) * (self._steps < later)[:, None]
                return towards * rng.uniform(0.4, 1) * (mask if rng.random() < 0.4 else 1)
        return change

    def _towards(self, hand: int, step: int) -> np.ndarray:
        """Return the changes that keep a hand on its body as it is at `step`, (steps, 6 + J)."""
        held = self._held[:, hand]
        seen = pose_to_local(held, held[step])
        return np.hstack([seen[:, :3], quat_to_rotvec(seen[:, 3:7]), held[step, 7:] - held[:, 7:]])

    def _tip_steps(self, hand: int, frame: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the fingertips' centre in the palm's frame, and the changes that move each tip.

        The changes are damped inverse Jacobians, (digits, 6 + J, 3).
        """
        solver, pose = self._problem.solvers[hand], self._window.poses[frame - self._first, hand]
        solver.set_pose(pose)
        tips, count = solver.points()[solver.tips], len(solver.tips)
        axes = np.tile(quat_to_matrix(pose[3:7]).T, (count, 1))
        rows = solver.jacobian(solver.links[solver.tips].repeat(3), tips.repeat(3, 0), axes)
        rows = rows.reshape(count, 3, -1) * self._digits[:, None]
        inverses = np.linalg.solve(rows @ rows.swapaxes(1, 2) + 0.015**2 * np.eye(3), rows)
        return steps_to_local(pose, tips.mean(0) - pose[:3]), inverses.swapaxes(1, 2)

    def apply(self, change: np.ndarray, trajectory: Trajectory) -> None:
        """Add a change. Past the window it lasts until the hand lets go, or moves on its body."""
        end = self._first + len(self._steps)
        trajectory.offset[self._first : end] += change
        tips = trajectory.tips_b[end - 1 :]
        same_body = np.diff(trajectory.body[end - 1 :], axis=0) == 0
        travel = np.linalg.norm(np.diff(tips, axis=0), axis=-1).mean(-1) * same_body
        kept = np.exp(-travel / _DECAY_DISTANCE) * (0.85 + 0.15 * trajectory.contact[end:])
        tail = change[-1] * kept.cumprod(0)[..., None]
        tail[..., -1] *= (
            0.8 ** np.arange(len(tail))[:, None]
        )  # The feedback soon returns to normal.
        trajectory.offset[end:] += tail
