"""A candidate is a grasp for each hold, with a manner of making it. This draws and varies them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from unilab_chord.limits import WRIST_LIMIT
from unilab_chord.physics.grip import squeeze_needed
from unilab_chord.planning import turns
from unilab_chord.planning.grasps import Grasp, GraspMaker
from unilab_chord.planning.holds import Hold
from unilab_chord.planning.problem import Problem

_MOST_NEEDED, _PINCH_SHARE = 25.0, 0.6


@dataclass(frozen=True)
class Manner:
    squeeze: float = 2.2
    """In multiples of the force that just holds the body."""
    opening: float = 0.02
    """Metres between the open fingertips and the body."""
    stand_off: float = 0.04
    """Metres of straight approach."""
    from_above: float = 0.4
    """How much that approach leans to the vertical."""
    reaching_steps: float = 7.0
    closing_steps: float = 6.0
    delay: float = 0.0
    """Control steps by which the grasp is made later than the body starts to move."""
    dip: float = 0.0
    """Metres by which the hand presses down as it closes."""
    steering: float = 0.2
    """The share of the held body's error that the wrist takes up in each step."""
    looseness: float = 0.0
    """The share of the recorded motion within the hand that is kept."""


_LEAST = Manner(0.4, 0.004, 0.0, 0.0, 3, 2, -6, -0.004, 0.05, 0)
_MOST = Manner(8.0, 0.045, 0.09, 2.0, 14, 12, 4, 0.012, 0.35, 1)
_SPREAD = Manner(1.0, 0.007, 0.015, 0.4, 2, 2, 1.5, 0.003, 0.05, 0.15)


@dataclass(frozen=True)
class Candidate:
    """Each tuple has one entry for each of the problem's holds."""

    grasps: tuple[Grasp, ...]
    manners: tuple[Manner, ...]
    needed: tuple[float, ...]
    """The pressure that just holds the body, in its weights."""
    departure: float
    """Mean metres of the wrists and fingertips from the recorded ones, while they hold."""
    cost: float
    """A guess at how badly it will do, from geometry alone."""


class Proposer:
    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self._problem, self._rng = problem, rng
        self.makers = [GraspMaker(problem, hold, rng) for hold in problem.holds]
        self._recorded = [self._recorded_points(hold) for hold in problem.holds]

    def as_recorded(self) -> list[Candidate]:
        """The recorded motion itself, then its grasps of a few frames, held rigidly."""
        ways = [(0.0, 1.0), (0.0, 0.0), (0.1, 0.0), (0.25, 0.0), (0.5, 0.0), (0.8, 0.0)]
        return [
            self._judged(
                [maker.recorded_at(share) for maker in self.makers],
                [Manner(looseness=looseness)] * len(self.makers),
            )
            for share, looseness in ways
        ]

    def fresh(self) -> Candidate:
        rng = self._rng
        grasps = [
            maker.pinch()
            if rng.random() < _PINCH_SHARE
            else maker.recorded_at(rng.random() ** 2, 1)
            for maker in self.makers
        ]
        return self._judged(grasps, [self._varied(Manner(), 0.5) for _ in grasps])

    def child(self, parent: Candidate, other: Candidate) -> Candidate:
        """A variation of `parent`. Of several holds, it may take some from `other`."""
        rng, grasps, manners = self._rng, [], []
        for index, maker in enumerate(self.makers):
            source = other if len(self.makers) > 1 and rng.random() < 0.25 else parent
            grasp, manner = source.grasps[index], source.manners[index]
            regrasp = rng.random() < 0.65
            grasps.append(maker.varied(grasp, rng.uniform(0.3, 1.2)) if regrasp else grasp)
            manners.append(self._varied(manner, 0.3 if regrasp else 0.6))
        return self._judged(grasps, manners)

    def _varied(self, manner: Manner, odds: float) -> Manner:
        changes = {}
        for name in (field.name for field in fields(Manner) if self._rng.random() < odds):
            value = self._rng.normal(getattr(manner, name), getattr(_SPREAD, name))
            changes[name] = min(max(value, getattr(_LEAST, name)), getattr(_MOST, name))
        return replace(manner, **changes)

    def _judged(self, grasps: Sequence[Grasp], manners: Sequence[Manner]) -> Candidate:
        needed, departures, cost = [], [], 0.0
        for index, (grasp, manner) in enumerate(zip(grasps, manners, strict=True)):
            apart = np.linalg.norm(
                self._recorded[index] - self._scored(index, grasp.landmarks), axis=-1
            )
            apart *= 1 - manner.looseness / 2
            needed.append(self._needed(index, grasps))
            departures.append(apart.mean())
            too_far = max(apart[:, 0].max() - (WRIST_LIMIT - 0.04), 0)
            cost += np.log(needed[-1]) + apart.mean() / 0.06 + too_far / 0.012
            cost += max(grasp.depth - 0.001, 0) / 0.002 + 10 * (len(grasp.links) == 0)
        departure = float(np.mean(departures)) if departures else 0.0
        return Candidate(tuple(grasps), tuple(manners), tuple(needed), departure, cost)

    def _needed(self, index: int, grasps: Sequence[Grasp]) -> float:
        holds, hold = self._problem.holds, self._problem.holds[index]
        middle = (hold.start + hold.end) // 2
        together = [
            grasp
            for grasp, other in zip(grasps, holds, strict=True)
            if other.body == hold.body and other.start <= middle <= other.end
        ]
        body = self._problem.reference.bodies[hold.body]
        points = np.concatenate([grasp.points for grasp in together])
        normals = np.concatenate([grasp.normals for grasp in together])
        if not len(points):
            return _MOST_NEEDED
        frames = np.linspace(hold.start, hold.end, 4).astype(int)
        ups = turns.matrix(self._problem.path[frames, hold.body, 3:])[:, 2]
        return min(squeeze_needed(points - body.com, normals, body.radius, ups), _MOST_NEEDED)

    def _recorded_points(self, hold: Hold) -> np.ndarray:
        """The recorded wrist and fingertips in the body's frame, (frames, 1 + digits, 3)."""
        held = slice(hold.start, hold.end + 1)
        path, landmarks = self._problem.path[held, hold.body], self._problem.landmarks[held]
        points = landmarks[:, hold.hand][:, [0, *self._problem.solvers[hold.hand].tips]]
        return (points - path[:, None, :3]) @ turns.matrix(path[:, 3:])

    def _scored(self, index: int, landmarks: np.ndarray) -> np.ndarray:
        return landmarks[[0, *self._problem.solvers[self._problem.holds[index].hand].tips]]
