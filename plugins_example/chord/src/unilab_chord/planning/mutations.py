"""Random changes to a window of a trajectory, each of which means something to a grasp.

A hand has too many joints for noise on all of them to find much. So a mutation is one thing that
one hand or digit does differently for a while, and a sample adds up a few.
"""

import numpy as np

from unilab_chord.planning import so3
from unilab_chord.planning.poses import in_frame, in_palm, ramp
from unilab_chord.planning.problem import Problem
from unilab_chord.planning.trajectory import Trajectory

_SHIFT, _TURN, _DIGIT_SHIFT, _JOINT_TURN, _HINGE_LEAD = 0.011, 0.14, 0.014, 0.1, 0.15
"""Standard deviations, in metres and radians."""
_RISE_STEPS = 5
_FORGETTING_TRAVEL = 0.04
"""Metres of a fingertip's planned travel over its body, in which a change fades to 1/e."""
_ODDS = {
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


class Mutations:
    """Draws changes to `Trajectory.offset` for the steps from `first` up to `end`."""

    def __init__(
        self,
        problem: Problem,
        trajectory: Trajectory,
        first: int,
        trouble: int,
        end: int,
        rng: np.random.Generator,
    ) -> None:
        """`trouble` is the step by which a change must have begun to be of use."""
        self._problem, self._rng = problem, rng
        self._window = window = trajectory.window(first, end)
        self._first, self._lead_up = first, trouble - first
        self._steps = np.arange(end - first)
        solver = problem.solvers[0]
        self._digits = solver.moves[solver.links[solver.tips]].copy()
        """1 for each digit's own joints, (digits, 6 + J)."""
        self._digits[:, :6] = 0
        odds = np.exp(-problem.gaps[first:end].min((0, 2)) / 0.03) + 0.02
        self._hand_odds = odds / odds.sum()
        self._kinds = [kind for kind in _ODDS if kind != "hinge" or problem.reference.hinge]
        odds = np.array([_ODDS[kind] for kind in self._kinds])
        self._kind_odds = odds / odds.sum()
        self._reaches = [self._tip_steps(hand, trouble) for hand in range(len(problem.solvers))]
        bodies = problem.path[first:end][self._steps[:, None], window.body[self._lead_up]]
        self._held = in_frame(bodies, window.drive)
        """The targets in the frames of the bodies that the hands work on."""

    def draw(self, scale: float) -> np.ndarray:
        """One mutation, (steps, H, 7 + J)."""
        rng, window = self._rng, self._window
        scale *= np.exp(rng.uniform(-1, 0.2))
        hand = rng.choice(len(self._hand_odds), p=self._hand_odds)
        kind = self._kinds[rng.choice(len(self._kinds), p=self._kind_odds)]
        onset = max(rng.uniform(-0.6, 1) * (self._lead_up - 2), 0)
        envelope = ramp(self._steps, onset - 1, onset + _RISE_STEPS)
        if rng.random() < 0.3:
            release = rng.uniform(onset + _RISE_STEPS, len(self._steps) + _RISE_STEPS)
            envelope = envelope - ramp(self._steps, release - _RISE_STEPS, release + 2)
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
        """A change for all steps, (6 + J,), or for each."""
        rng, window = self._rng, self._window
        centre_b, tip_steps = self._reaches[hand]
        # The thumb alone opposes all the others.
        digit = max(int(rng.integers(-1, len(self._digits))), 0)
        chosen = [digit] if digit == 0 or rng.random() < 0.6 else [*range(1, len(self._digits))]
        mask, change = self._digits[chosen].max(0), np.zeros(self._digits.shape[1])
        match kind:
            case "shift":
                change[:3] = scale * rng.normal(0, _SHIFT, 3)
            case "turn":
                change[3:6] = scale * rng.normal(0, _TURN, 3)
                change[:3] = np.cross(centre_b, change[3:6])
            case "tip":
                change = tip_steps[chosen].sum(0) @ (scale * rng.normal(0, _DIGIT_SHIFT, 3))
            case "joints":
                change[6:] = scale * rng.normal(0, _JOINT_TURN, len(change) - 6)
            case "digit":
                change = mask * scale * rng.normal(0, 2 * _JOINT_TURN, len(change))
            case "press":
                press = np.pad(window.press[:, hand], ((0, 0), (6, 0)))
                return mask * press * scale * rng.normal(0.2, 0.9)
            case "squeeze":
                return window.squeeze[:, hand] * scale * rng.normal(0.4, 0.8)
            case "hinge":
                return window.hinge_motion[:, hand] * scale * rng.normal(0, _HINGE_LEAD)
            case "freeze" | "anticipate":
                if kind == "freeze":
                    towards = self._towards(hand, onset) * (self._steps > onset)[:, None]
                else:
                    later = int(rng.integers(self._lead_up, len(self._steps)))
                    towards = self._towards(hand, later) * (self._steps < later)[:, None]
                return towards * rng.uniform(0.4, 1) * (mask if rng.random() < 0.4 else 1)
        return change

    def _towards(self, hand: int, step: int) -> np.ndarray:
        """The changes that would hold the hand on its body as it is at `step`, (steps, 6 + J)."""
        held = self._held[:, hand]
        seen = in_frame(held, held[step])
        return np.hstack([seen[:, :3], so3.to_rotvec(seen[:, 3:7]), held[step, 7:] - held[:, 7:]])

    def _tip_steps(self, hand: int, frame: int) -> tuple[np.ndarray, np.ndarray]:
        """In the palm's frame, the fingertips' centre, and the changes that move each by 1 m.

        Those are (digits, 6 + J, 3), and damped where a digit is straight.
        """
        solver, pose = self._problem.solvers[hand], self._window.poses[frame - self._first, hand]
        solver.set_pose(pose)
        tips, count = solver.points()[solver.tips], len(solver.tips)
        axes = np.tile(so3.matrix(pose[3:7]).T, (count, 1))
        rows = solver.jacobian(solver.links[solver.tips].repeat(3), tips.repeat(3, 0), axes)
        rows = rows.reshape(count, 3, -1) * self._digits[:, None]
        inverses = np.linalg.solve(rows @ rows.swapaxes(1, 2) + 0.015**2 * np.eye(3), rows)
        return in_palm(pose, tips.mean(0) - pose[:3]), inverses.swapaxes(1, 2)

    def apply(self, change: np.ndarray, trajectory: Trajectory) -> None:
        """Add a change. Past the window it lasts until the hand lets go, or moves on its body."""
        end = self._first + len(self._steps)
        trajectory.offset[self._first : end] += change
        tips = trajectory.tips_b[end - 1 :]
        same_body = np.diff(trajectory.body[end - 1 :], axis=0) == 0
        travel = np.linalg.norm(np.diff(tips, axis=0), axis=-1).mean(-1) * same_body
        kept = np.exp(-travel / _FORGETTING_TRAVEL) * (0.85 + 0.15 * trajectory.contact[end:])
        tail = change[-1] * kept.cumprod(0)[..., None]
        tail[..., -1] *= 0.8 ** np.arange(len(tail))[:, None]  # feedback soon returns to normal
        trajectory.offset[end:] += tail
