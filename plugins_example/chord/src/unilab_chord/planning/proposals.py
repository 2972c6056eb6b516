"""Proposals: firm grasps in place of the recorded fingers, for the whole of some holds.

The hand leaves the recording, approaches in a straight line, closes, and carries its grasp rigidly
or with some of the recorded motion. It squeezes with forces that cancel on the body.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from unilab_chord.limits import WRIST_LIMIT
from unilab_chord.physics.grip import GRAVITY, squeeze_needed, squeezing_forces
from unilab_chord.planning import so3
from unilab_chord.planning.grasps import Grasp, GraspSampler
from unilab_chord.planning.holds import Hold
from unilab_chord.planning.poses import blend, in_frame, in_palm, in_world, ramp, unit
from unilab_chord.planning.problem import Problem
from unilab_chord.planning.trajectory import (
    Trajectory,
    deflections,
    servo_targets,
)

_PINCH_SHARE = 0.6
_MOST_NEEDED, _MOST_WEIGHTS = 25.0, 8.0
"""Pressures, in the body's weights: that which stands for a hopeless grasp, and the most used."""
_LEAST_FORCE, _MOST_FORCE = 1.5, 90.0
"""Newtons."""
_BLENDING_STEPS, _LEAVING_STEPS = 16, 20
"""How long a hand takes to leave the recording, and a body to get clear of where it lay."""
_HAND_THICKNESS, _MOST_RISE = 0.03, 0.04
_MOST_DETOUR = WRIST_LIMIT - 0.06


@dataclass(frozen=True)
class GraspParameters:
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
    looseness: float = 0.0
    """The share of the recorded motion within the hand that is kept."""


_LEAST = GraspParameters(0.4, 0.004, 0.0, 0.0, 3, 2, -6, -0.004, 0)
_MOST = GraspParameters(8.0, 0.045, 0.09, 2.0, 14, 12, 4, 0.012, 1)
_SPREAD = GraspParameters(1.0, 0.007, 0.015, 0.4, 2, 2, 1.5, 0.003, 0.15)


@dataclass(frozen=True)
class Proposal:
    """Each tuple has one entry for each of its proposer's holds."""

    grasps: tuple[Grasp, ...]
    parameters: tuple[GraspParameters, ...]
    needed: float
    """The pressure that just holds the body, in its weights."""
    departure: float
    """Mean metres of the wrists and fingertips from the recorded ones, while they hold."""
    prior_cost: float
    """A guess at how badly it will do, from geometry alone."""


class _Phases(NamedTuple):
    """How far each part of a hold has come in each frame, from 0 to 1."""

    engaged: np.ndarray
    """From the recorded hand to the proposed one."""
    reached: np.ndarray
    closed: np.ndarray
    squeezed: np.ndarray
    carrying: np.ndarray


class Proposer:
    """Draws and varies proposals for `holds` of one body, each by another hand."""

    first: int
    end: int
    """The steps that its proposals may change are from `first` up to `end`."""

    def __init__(
        self, problem: Problem, holds: Sequence[Hold], rng: np.random.Generator, stride: int
    ) -> None:
        """`first` is a multiple of `stride`."""
        self._problem, self._holds, self._rng = problem, holds, rng
        self._body = problem.reference.bodies[holds[0].body]
        self._samplers = [GraspSampler(problem, hold, rng) for hold in holds]
        self._recorded = [self._recorded_points(hold) for hold in holds]
        travel = round(_MOST.closing_steps + _MOST.reaching_steps)
        first = min(min(hold.start - travel, hold.arrival) for hold in holds) - _BLENDING_STEPS
        end = max(max(hold.end + travel, hold.departure) for hold in holds) + _BLENDING_STEPS
        self.first, self.end = max(first, 0) // stride * stride, min(end, len(problem.frames))
        self.released = max(hold.end for hold in holds)
        """The step after which no hand need hold on."""
        self._frames = problem.frames[self.first : self.end]

    def as_recorded(self) -> list[Proposal]:
        """The recorded grasps of a few frames, held rigidly."""
        return [
            self._proposal(
                [sampler.recorded_at(share) for sampler in self._samplers],
                [GraspParameters()] * len(self._holds),
            )
            for share in (0.0, 0.1, 0.25, 0.5, 0.8)
        ]

    def fresh(self) -> Proposal:
        rng = self._rng
        grasps = [
            each.pinch() if rng.random() < _PINCH_SHARE else each.recorded_at(rng.random() ** 2, 1)
            for each in self._samplers
        ]
        return self._proposal(grasps, [self._varied(GraspParameters(), 0.5) for _ in grasps])

    def child(self, parent: Proposal) -> Proposal:
        rng, grasps, parameters = self._rng, [], []
        for sampler, grasp, own in zip(
            self._samplers, parent.grasps, parent.parameters, strict=True
        ):
            regrasp = rng.random() < 0.65
            grasps.append(sampler.varied(grasp, rng.uniform(0.3, 1.2)) if regrasp else grasp)
            parameters.append(self._varied(own, 0.3 if regrasp else 0.6))
        return self._proposal(grasps, parameters)

    def applied(self, proposal: Proposal, trajectory: Trajectory) -> Trajectory:
        """The window from `first` to `end` of `trajectory`, with the proposal in it."""
        problem, frames, body = self._problem, self._frames, self._holds[0].body
        window = trajectory.window(self.first, self.end).copy()
        phases = [
            self._phases(*each) for each in zip(self._holds, proposal.parameters, strict=True)
        ]
        path = problem.path[:, body].copy()
        path[frames, 2] += self._rise(proposal)
        if not problem.reference.hinge:
            window.expected[1:, body] = path[frames[:-1]]
        for index, (hold, phase) in enumerate(zip(self._holds, phases, strict=True)):
            holding = self._holding(index, proposal, path, phase)
            window.poses[:, hold.hand] = blend(window.poses[:, hold.hand], holding, phase.engaged)

        squeeze = deflections(problem, self._squeeze(proposal, phases))
        load = deflections(problem, self._load(window, phases))
        drive, velocity = servo_targets(problem, window.poses, squeeze + load)
        squeeze, turning = in_palm(window.poses, squeeze), self._turning_with_lid(window.poses)
        attended = np.eye(problem.reference.roots)[problem.root_of[body]]
        for hold, grasp, phase in zip(self._holds, proposal.grasps, phases, strict=True):
            hand = hold.hand
            tips = grasp.landmarks[problem.solvers[hand].tips]
            proposed = {
                "offset": 0,
                "velocity": velocity[:, hand],
                "anchor": attended * window.anchor.max(1),
                "near": 1,
                "alternatives": 0,
                "hinge_motion": turning[:, hand],
                "contact": phase.squeezed,
                "squeeze": squeeze[:, hand],
                "press": squeeze[:, hand, 6:],
            }
            for name, values in proposed.items():
                table = getattr(window, name)[:, hand]
                table += ((values - table).T * phase.engaged).T
            window.drive[:, hand] = blend(window.drive[:, hand], drive[:, hand], phase.engaged)
            ours = phase.engaged > 0.5
            window.body[ours, hand] = body
            if body < problem.reference.roots:
                window.carried[ours, hand] = phase.carrying[ours]
            window.tips_b[ours, hand] = tips
        return window

    def _varied(self, parameters: GraspParameters, odds: float) -> GraspParameters:
        changes = {}
        for name in (field.name for field in fields(parameters) if self._rng.random() < odds):
            value = self._rng.normal(getattr(parameters, name), getattr(_SPREAD, name))
            changes[name] = min(max(value, getattr(_LEAST, name)), getattr(_MOST, name))
        return replace(parameters, **changes)

    def _proposal(self, grasps: Sequence[Grasp], parameters: Sequence[GraspParameters]) -> Proposal:
        needed, departures = self._needed(grasps), []
        cost = np.log(needed)
        for hold, recorded, grasp, own in zip(
            self._holds, self._recorded, grasps, parameters, strict=True
        ):
            scored = grasp.landmarks[[0, *self._problem.solvers[hold.hand].tips]]
            apart = np.linalg.norm(recorded - scored, axis=-1) * (1 - own.looseness / 2)
            departures.append(apart.mean())
            too_far = max(apart[:, 0].max() - (WRIST_LIMIT - 0.04), 0)
            cost += apart.mean() / 0.06 + too_far / 0.012
            cost += max(grasp.depth - 0.001, 0) / 0.002 + 10 * (len(grasp.links) == 0)
        return Proposal(tuple(grasps), tuple(parameters), needed, float(np.mean(departures)), cost)

    def _needed(self, grasps: Sequence[Grasp]) -> float:
        hold, body = self._holds[0], self._body
        points = np.concatenate([grasp.points for grasp in grasps])
        normals = np.concatenate([grasp.normals for grasp in grasps])
        if not len(points):
            return _MOST_NEEDED
        frames = np.linspace(hold.start, hold.end, 4).astype(int)
        ups = so3.matrix(self._problem.path[frames, hold.body, 3:])[:, 2]
        return min(squeeze_needed(points - body.com, normals, body.radius, ups), _MOST_NEEDED)

    def _recorded_points(self, hold: Hold) -> np.ndarray:
        """The recorded wrist and fingertips in the body's frame, (frames, 1 + digits, 3)."""
        held = slice(hold.start, hold.end + 1)
        path, landmarks = self._problem.path[held, hold.body], self._problem.landmarks[held]
        points = landmarks[:, hold.hand][:, [0, *self._problem.solvers[hold.hand].tips]]
        return (points - path[:, None, :3]) @ so3.matrix(path[:, 3:])

    def _phases(self, hold: Hold, parameters: GraspParameters) -> _Phases:
        frames, start = self._frames, float(hold.start)
        closing, reaching = parameters.closing_steps, parameters.reaching_steps
        if hold.from_rest:
            start = min(max(start + parameters.delay, 3), hold.end - 1)
            hurry = min(start / (closing + reaching + 3), 1)
            closing, reaching = hurry * closing, hurry * reaching
        ready = min(start - closing - reaching, hold.arrival)
        if hold.start == 0 and not hold.from_rest:  # all of it is over before the first frame
            start = ready = -2
        end = hold.end + 1 if hold.end < self._problem.frames[-1] else np.inf
        opened = end + parameters.closing_steps
        left = opened + parameters.reaching_steps
        gone = max(left, hold.departure)

        def between(rise: tuple[float, float], fall: tuple[float, float]) -> np.ndarray:
            return ramp(frames, *rise) - (ramp(frames, *fall) if end < np.inf else 0)

        return _Phases(
            engaged=between((ready - _BLENDING_STEPS, ready), (gone, gone + _BLENDING_STEPS)),
            reached=between((start - closing - reaching, start - closing), (opened, left)),
            closed=between((start - closing - 1, start - 0.4 * closing), (end + 1, opened)),
            squeezed=between((start - 0.6 * closing, start), (end, (end + opened) / 2)),
            carrying=between((start - 1, start + 1), (end - 1, end + 1)),
        )

    def _rise(self, proposal: Proposal) -> np.ndarray:
        """Metres by which the body is lifted early, lest turning it put a hand into the table.

        A person rolls a thin thing between the fingers as it leaves the table. A firm grasp cannot.
        """
        problem, rise = self._problem, np.zeros(len(self._frames))
        for hold, grasp in zip(self._holds, proposal.grasps, strict=True):
            if hold.from_rest and not problem.reference.hinge and hold.end > hold.start + 4:
                frames = np.arange(hold.start, min(hold.start + _LEAVING_STEPS, hold.end - 4) + 1)
                path = problem.path[frames, hold.body]
                heights = path[:, 2:3] + so3.matrix(path[:, 3:])[:, 2] @ grasp.landmarks.T
                table = (problem.surfaces[hold.body].points @ so3.matrix(path[0, 3:])[2]).min()
                lowest_safe = np.minimum(heights[0], path[0, 2] + table + _HAND_THICKNESS)
                needed = np.maximum((lowest_safe - heights).max(1), 0)
                rise[frames - self.first] = np.maximum(rise[frames - self.first], needed)
        return 1.5 * gaussian_filter1d(np.minimum(rise, _MOST_RISE), 1.5)

    def _holding(
        self, index: int, proposal: Proposal, body_path: np.ndarray, phase: _Phases
    ) -> np.ndarray:
        """One proposed hand in each of the window's frames, (frames, 7 + J)."""
        problem, frames = self._problem, self._frames
        hold, sampler = self._holds[index], self._samplers[index]
        grasp, parameters = proposal.grasps[index], proposal.parameters[index]
        within = frames.clip(hold.start, hold.end)
        # Outside its hold, a body that is not at rest moves with some other hand.
        path = body_path[np.where(problem.on_a_support[within, hold.body], within, frames)]
        poses_b = np.tile(grasp.pose, (len(path), 1))
        if parameters.looseness:
            recorded = sampler.recorded[within - hold.start]
            loose = in_world(recorded, in_frame(sampler.recorded[0], grasp.pose))
            loose[:, 7:] += recorded[:, 7:] - sampler.recorded[0, 7:]
            poses_b = blend(poses_b, loose, parameters.looseness)
        poses = in_world(path, poses_b)
        if len(grasp.links):
            opening = sampler.opened(grasp, parameters.opening) - grasp.pose[7:]
            poses[:, 7:] += (1 - phase.closed[:, None]) * opening
            palm = grasp.landmarks[problem.solvers[hold.hand].knuckles].mean(0)
            away_b = unit(unit(palm - grasp.points.mean(0)) - grasp.normals.mean(0))
            away = so3.apply(path[:, 3:], away_b) + np.array([0, 0, parameters.from_above])
            poses[:, :3] += parameters.stand_off * (1 - phase.reached[:, None]) * unit(away)
        poses[:, 2] -= parameters.dip * phase.reached * (1 - phase.carrying)
        # Waiting for its turn, the hand may not stray far from the recorded one.
        detour = poses[:, :3] - problem.recorded[frames, hold.hand, :3]
        excess = np.maximum(np.linalg.norm(detour, axis=1) - _MOST_DETOUR, 0) * (1 - phase.reached)
        poses[:, :3] -= excess[:, None] * unit(detour)
        return poses

    def _squeeze(self, proposal: Proposal, phases: Sequence[_Phases]) -> np.ndarray:
        """Efforts that cancel each other on the body, shared by the hands on it."""
        problem, body, holds, grasps = self._problem, self._body, self._holds, proposal.grasps
        efforts = self._no_efforts()
        pressing = np.transpose([phase.squeezed > 0 for phase in phases])
        pressing &= [len(grasp.links) > 0 for grasp in grasps]
        needed = min(proposal.needed, _MOST_WEIGHTS) * body.mass * GRAVITY / body.friction
        for pattern in np.unique(pressing[pressing.any(1)], axis=0):
            rows, together = (pressing == pattern).all(1), np.flatnonzero(pattern).tolist()
            points = np.concatenate([grasps[i].points for i in together])
            normals = np.concatenate([grasps[i].normals for i in together])
            margin = np.mean([proposal.parameters[i].squeeze for i in together])
            forces = squeezing_forces(points - body.com, normals, body.radius)
            forces *= min(margin * (needed + _LEAST_FORCE), _MOST_FORCE)
            strength = np.min([phases[i].squeezed[rows] for i in together], 0)
            shares = np.split(forces, np.cumsum([len(grasps[i].links) for i in together])[:-1])
            wanted = {
                holds[i].hand: np.einsum("cx,cxd->d", share, grasps[i].efforts)
                for i, share in zip(together, shares, strict=True)
            }
            # A motor at its limit would unbalance the forces, so all of them give way together.
            strength /= max(1, *(problem.rig.motors[h].strain(wanted[h][6:]) for h in wanted))
            quat = problem.path[self._frames[rows], holds[0].body, 3:]
            for hand, unit_effort in wanted.items():
                effort = np.outer(strength, unit_effort)
                effort[:, :3] = so3.apply(quat, effort[:, :3])
                efforts[rows, hand] += effort
        return efforts

    def _load(self, window: Trajectory, phases: Sequence[_Phases]) -> np.ndarray:
        """The wrists' efforts that bear their shares of a free body's weight."""
        problem, body, efforts = self._problem, self._holds[0].body, self._no_efforts()
        if body < problem.reference.roots:
            carrying = window.contact * (window.body == body)
            for hold, phase in zip(self._holds, phases, strict=True):
                carrying[:, hold.hand] = phase.carrying
            shares = carrying / np.maximum(carrying.sum(1, keepdims=True), 1)
            efforts[..., 2] = self._body.mass * GRAVITY * shares
        return efforts

    def _turning_with_lid(self, poses: np.ndarray) -> np.ndarray:
        """The `hinge_motion` of hands that hold this body."""
        problem, steps = self._problem, self._no_efforts()
        if self._holds[0].body >= problem.reference.roots:
            axes = problem.hinge_axes(self._frames)[:, None]
            steps[..., :3] = problem.hinge_velocities(self._frames, poses[..., :3])
            steps[..., 3:6] = so3.apply(so3.inverse(poses[..., 3:7]), axes)
        return in_palm(poses, steps)

    def _no_efforts(self) -> np.ndarray:
        solvers = self._problem.solvers
        return np.zeros((len(self._frames), len(solvers), solvers[0].size))
