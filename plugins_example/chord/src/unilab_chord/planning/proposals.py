"""Grasp proposals: firm grasps that replace the recorded fingers for the whole of some holds.

The hand leaves the recording, approaches in a straight line, closes, and carries its grasp rigidly
or with some of the recorded motion. It squeezes with forces that cancel on the body.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from unilab_chord.control.criteria import WRIST_LIMIT
from unilab_chord.planning.grasps import GraspCandidate, GraspSampler
from unilab_chord.planning.problem import Hold, Problem
from unilab_chord.planning.trajectory import Trajectory, servo_deflections, servo_targets
from unilab_chord.scene.geometry import (
    blend_poses,
    normalize,
    points_to_local,
    pose_to_local,
    pose_to_world,
    quat_inv,
    quat_to_matrix,
    rotate,
    smoothstep,
    steps_to_local,
)
from unilab_chord.scene.wrenches import GRAVITY, internal_forces, required_grip

_PINCH_SHARE = 0.6
_HOPELESS_GRIP, _MAX_GRIP = 25.0, 8.0
"""The grip that stands for a hopeless grasp, and the most that is used, in object weights."""
_MIN_FORCE, _MAX_FORCE = 1.5, 90.0
"""The bounds on a grasp's total force, in N."""
_BLENDING_STEPS, _LEAVING_STEPS = 16, 20
"""A hand takes these steps to leave the recording, and a body to clear where it lay."""
_HAND_THICKNESS, _MAX_RISE = 0.03, 0.04
_MAX_DETOUR = WRIST_LIMIT - 0.06


@dataclass(frozen=True)
class GraspParameters:
    """How a grasp is approached, closed and held."""

    squeeze: float = 2.2
    """The grip, in multiples of the force that just holds the body."""
    opening: float = 0.02
    """The distance between the open fingertips and the body, in metres."""
    stand_off: float = 0.04
    """The length of the straight approach, in metres."""
    from_above: float = 0.4
    """How much the approach leans towards the vertical."""
    reaching_steps: float = 7.0
    closing_steps: float = 6.0
    delay: float = 0.0
    """The control steps from the start of the body's motion until the grasp is made."""
    dip: float = 0.0
    """The distance by which the hand presses down as it closes, in metres."""
    looseness: float = 0.0
    """The fraction of the recorded in-hand motion that is kept."""


_LOWER_BOUNDS = GraspParameters(0.4, 0.004, 0.0, 0.0, 3, 2, -6, -0.004, 0)
_UPPER_BOUNDS = GraspParameters(8.0, 0.045, 0.09, 2.0, 14, 12, 4, 0.012, 1)
_STDS = GraspParameters(1.0, 0.007, 0.015, 0.4, 2, 2, 1.5, 0.003, 0.15)


@dataclass(frozen=True)
class GraspProposal:
    """A grasp and its parameters for each of a proposer's holds."""

    grasps: tuple[GraspCandidate, ...]
    parameters: tuple[GraspParameters, ...]
    required: float
    """The total normal force that just holds the body, in object weights."""
    departure: float
    """The mean distance of the wrists and fingertips from the recorded ones, in metres."""
    prior_cost: float
    """An estimate of the proposal's cost from geometry alone."""


class _Phases(NamedTuple):
    """The progress of each phase of a hold in each frame, from 0 to 1."""

    engaged: np.ndarray
    """The blend from the recorded hand to the proposed one."""
    reached: np.ndarray
    closed: np.ndarray
    squeezed: np.ndarray
    carrying: np.ndarray


class GraspProposer:
    """Samples and mutates proposals for `holds` of one body, each by a different hand."""

    first: int
    end: int
    """The steps that its proposals may change are from `first` up to `end`."""

    def __init__(
        self, problem: Problem, holds: Sequence[Hold], rng: np.random.Generator, stride: int
    ) -> None:
        """`first` will be a multiple of `stride`."""
        self._problem, self._holds, self._rng = problem, holds, rng
        self._body = problem.reference.bodies[holds[0].body]
        self._samplers = [GraspSampler(problem, hold, rng) for hold in holds]
        self._recorded = [self._recorded_points(hold) for hold in holds]
        travel = round(_UPPER_BOUNDS.closing_steps + _UPPER_BOUNDS.reaching_steps)
        first = min(min(hold.start - travel, hold.arrival) for hold in holds) - _BLENDING_STEPS
        end = max(max(hold.end + travel, hold.departure) for hold in holds) + _BLENDING_STEPS
        self.first, self.end = max(first, 0) // stride * stride, min(end, len(problem.frames))
        self.released = max(hold.end for hold in holds)
        """The step after which no hand need hold on."""
        self._frames = problem.frames[self.first : self.end]

    def as_recorded(self) -> list[GraspProposal]:
        """Return the recorded grasps of a few frames, held rigidly."""
        return [
            self._proposal(
                [sampler.recorded_at(share) for sampler in self._samplers],
                [GraspParameters()] * len(self._holds),
            )
            for share in (0.0, 0.1, 0.25, 0.5, 0.8)
        ]

    def sample(self) -> GraspProposal:
        rng = self._rng
        grasps = [
            each.pinch() if rng.random() < _PINCH_SHARE else each.recorded_at(rng.random() ** 2, 1)
            for each in self._samplers
        ]
        return self._proposal(grasps, [self._perturb(GraspParameters(), 0.5) for _ in grasps])

    def mutate(self, parent: GraspProposal) -> GraspProposal:
        rng, grasps, parameters = self._rng, [], []
        for sampler, grasp, own in zip(
            self._samplers, parent.grasps, parent.parameters, strict=True
        ):
            regrasp = rng.random() < 0.65
            grasps.append(sampler.perturbed(grasp, rng.uniform(0.3, 1.2)) if regrasp else grasp)
            parameters.append(self._perturb(own, 0.3 if regrasp else 0.6))
        return self._proposal(grasps, parameters)

    def apply(self, proposal: GraspProposal, trajectory: Trajectory) -> Trajectory:
        """Return the window from `first` to `end` of `trajectory`, with the proposal in it."""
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
            holding = self._hand_poses(index, proposal, path, phase)
            window.poses[:, hold.hand] = blend_poses(
                window.poses[:, hold.hand], holding, phase.engaged
            )

        squeeze = servo_deflections(problem, self._squeeze(proposal, phases))
        load = servo_deflections(problem, self._load(window, phases))
        drive, velocity = servo_targets(problem, window.poses, squeeze + load)
        squeeze, turning = steps_to_local(window.poses, squeeze), self._hinge_motion(window.poses)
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
            window.drive[:, hand] = blend_poses(
                window.drive[:, hand], drive[:, hand], phase.engaged
            )
            ours = phase.engaged > 0.5
            window.body[ours, hand] = body
            if body < problem.reference.roots:
                window.carried[ours, hand] = phase.carrying[ours]
            window.tips_b[ours, hand] = tips
        return window

    def _perturb(self, parameters: GraspParameters, probability: float) -> GraspParameters:
        changes = {}
        for name in (
            field.name for field in fields(parameters) if self._rng.random() < probability
        ):
            value = self._rng.normal(getattr(parameters, name), getattr(_STDS, name))
            changes[name] = min(
                max(value, getattr(_LOWER_BOUNDS, name)), getattr(_UPPER_BOUNDS, name)
            )
        return replace(parameters, **changes)

    def _proposal(
        self, grasps: Sequence[GraspCandidate], parameters: Sequence[GraspParameters]
    ) -> GraspProposal:
        required, departures = self._required_grip(grasps), []
        cost = np.log(required)
        for hold, recorded, grasp, own in zip(
            self._holds, self._recorded, grasps, parameters, strict=True
        ):
            scored = grasp.landmarks[[0, *self._problem.solvers[hold.hand].tips]]
            distances = np.linalg.norm(recorded - scored, axis=-1) * (1 - own.looseness / 2)
            departures.append(distances.mean())
            too_far = max(distances[:, 0].max() - (WRIST_LIMIT - 0.04), 0)
            cost += distances.mean() / 0.06 + too_far / 0.012
            cost += max(grasp.depth - 0.001, 0) / 0.002 + 10 * (len(grasp.links) == 0)
        return GraspProposal(
            tuple(grasps), tuple(parameters), required, float(np.mean(departures)), cost
        )

    def _required_grip(self, grasps: Sequence[GraspCandidate]) -> float:
        hold, body = self._holds[0], self._body
        points = np.concatenate([grasp.points for grasp in grasps])
        normals = np.concatenate([grasp.normals for grasp in grasps])
        if not len(points):
            return _HOPELESS_GRIP
        frames = np.linspace(hold.start, hold.end, 4).astype(int)
        ups = quat_to_matrix(self._problem.path[frames, hold.body, 3:])[:, 2]
        return min(required_grip(points - body.com, normals, body.radius, ups), _HOPELESS_GRIP)

    def _recorded_points(self, hold: Hold) -> np.ndarray:
        """Return the recorded wrist and fingertips in the body's frame, (frames, 1 + digits, 3)."""
        held = slice(hold.start, hold.end + 1)
        path, landmarks = self._problem.path[held, hold.body], self._problem.landmarks[held]
        points = landmarks[:, hold.hand][:, [0, *self._problem.solvers[hold.hand].tips]]
        return points_to_local(path, points)

    def _phases(self, hold: Hold, parameters: GraspParameters) -> _Phases:
        frames, start = self._frames, float(hold.start)
        closing, reaching = parameters.closing_steps, parameters.reaching_steps
        if hold.from_rest:
            start = min(max(start + parameters.delay, 3), hold.end - 1)
            hurry = min(start / (closing + reaching + 3), 1)
            closing, reaching = hurry * closing, hurry * reaching
        ready = min(start - closing - reaching, hold.arrival)
        if hold.start == 0 and not hold.from_rest:  # The grasp is made before the first frame.
            start = ready = -2
        end = hold.end + 1 if hold.end < self._problem.frames[-1] else np.inf
        opened = end + parameters.closing_steps
        left = opened + parameters.reaching_steps
        gone = max(left, hold.departure)

        def between(rise: tuple[float, float], fall: tuple[float, float]) -> np.ndarray:
            return smoothstep(frames, *rise) - (smoothstep(frames, *fall) if end < np.inf else 0)

        return _Phases(
            engaged=between((ready - _BLENDING_STEPS, ready), (gone, gone + _BLENDING_STEPS)),
            reached=between((start - closing - reaching, start - closing), (opened, left)),
            closed=between((start - closing - 1, start - 0.4 * closing), (end + 1, opened)),
            squeezed=between((start - 0.6 * closing, start), (end, (end + opened) / 2)),
            carrying=between((start - 1, start + 1), (end - 1, end + 1)),
        )

    def _rise(self, proposal: GraspProposal) -> np.ndarray:
        """Return the metres by which the body rises early, so that no hand meets the table.

        A person rolls a thin object between the fingers as it leaves the table. A firm grasp
        cannot.
        """
        problem, rise = self._problem, np.zeros(len(self._frames))
        for hold, grasp in zip(self._holds, proposal.grasps, strict=True):
            if hold.from_rest and not problem.reference.hinge and hold.end > hold.start + 4:
                frames = np.arange(hold.start, min(hold.start + _LEAVING_STEPS, hold.end - 4) + 1)
                path = problem.path[frames, hold.body]
                heights = path[:, 2:3] + quat_to_matrix(path[:, 3:])[:, 2] @ grasp.landmarks.T
                table = (problem.surfaces[hold.body].points @ quat_to_matrix(path[0, 3:])[2]).min()
                lowest_safe = np.minimum(heights[0], path[0, 2] + table + _HAND_THICKNESS)
                required = np.maximum((lowest_safe - heights).max(1), 0)
                rise[frames - self.first] = np.maximum(rise[frames - self.first], required)
        return 1.5 * gaussian_filter1d(np.minimum(rise, _MAX_RISE), 1.5)

    def _hand_poses(
        self, index: int, proposal: GraspProposal, body_path: np.ndarray, phase: _Phases
    ) -> np.ndarray:
        """Return one proposed hand's poses throughout the window, (frames, 7 + J)."""
        problem, frames = self._problem, self._frames
        hold, sampler = self._holds[index], self._samplers[index]
        grasp, parameters = proposal.grasps[index], proposal.parameters[index]
        within = frames.clip(hold.start, hold.end)
        # Outside its hold, a body that is not at rest moves with some other hand.
        path = body_path[np.where(problem.on_support[within, hold.body], within, frames)]
        poses_b = np.tile(grasp.pose, (len(path), 1))
        if parameters.looseness:
            recorded = sampler.recorded[within - hold.start]
            loose = pose_to_world(recorded, pose_to_local(sampler.recorded[0], grasp.pose))
            loose[:, 7:] += recorded[:, 7:] - sampler.recorded[0, 7:]
            poses_b = blend_poses(poses_b, loose, parameters.looseness)
        poses = pose_to_world(path, poses_b)
        if len(grasp.links):
            opening = sampler.opened(grasp, parameters.opening) - grasp.pose[7:]
            poses[:, 7:] += (1 - phase.closed[:, None]) * opening
            palm = grasp.landmarks[problem.solvers[hold.hand].knuckles].mean(0)
            away_b = normalize(normalize(palm - grasp.points.mean(0)) - grasp.normals.mean(0))
            away = rotate(path[:, 3:], away_b) + np.array([0, 0, parameters.from_above])
            poses[:, :3] += parameters.stand_off * (1 - phase.reached[:, None]) * normalize(away)
        poses[:, 2] -= parameters.dip * phase.reached * (1 - phase.carrying)
        # Waiting for its turn, the hand may not stray far from the recorded one.
        detour = poses[:, :3] - problem.recorded[frames, hold.hand, :3]
        excess = np.maximum(np.linalg.norm(detour, axis=1) - _MAX_DETOUR, 0) * (1 - phase.reached)
        poses[:, :3] -= excess[:, None] * normalize(detour)
        return poses

    def _squeeze(self, proposal: GraspProposal, phases: Sequence[_Phases]) -> np.ndarray:
        """Return the efforts of internal forces, shared by the hands that are on the body."""
        problem, body, holds, grasps = self._problem, self._body, self._holds, proposal.grasps
        efforts = self._zero_efforts()
        pressing = np.transpose([phase.squeezed > 0 for phase in phases])
        pressing &= [len(grasp.links) > 0 for grasp in grasps]
        required = min(proposal.required, _MAX_GRIP) * body.mass * GRAVITY / body.friction
        for pattern in np.unique(pressing[pressing.any(1)], axis=0):
            rows, together = (pressing == pattern).all(1), np.flatnonzero(pattern).tolist()
            points = np.concatenate([grasps[i].points for i in together])
            normals = np.concatenate([grasps[i].normals for i in together])
            margin = np.mean([proposal.parameters[i].squeeze for i in together])
            forces = internal_forces(points - body.com, normals, body.radius)
            forces *= min(margin * (required + _MIN_FORCE), _MAX_FORCE)
            activation = np.min([phases[i].squeezed[rows] for i in together], 0)
            shares = np.split(forces, np.cumsum([len(grasps[i].links) for i in together])[:-1])
            wanted = {
                holds[i].hand: np.einsum("cx,cxd->d", share, grasps[i].efforts)
                for i, share in zip(together, shares, strict=True)
            }
            # A motor at its limit would unbalance the forces, so all of them give way together.
            transmissions = problem.rig.transmissions
            activation /= max(1, *(transmissions[h].saturation(wanted[h][6:]) for h in wanted))
            quat = problem.path[self._frames[rows], holds[0].body, 3:]
            for hand, unit_effort in wanted.items():
                effort = np.outer(activation, unit_effort)
                effort[:, :3] = rotate(quat, effort[:, :3])
                efforts[rows, hand] += effort
        return efforts

    def _load(self, window: Trajectory, phases: Sequence[_Phases]) -> np.ndarray:
        """Return the wrists' efforts that bear their shares of a free body's weight."""
        problem, body, efforts = self._problem, self._holds[0].body, self._zero_efforts()
        if body < problem.reference.roots:
            carrying = window.contact * (window.body == body)
            for hold, phase in zip(self._holds, phases, strict=True):
                carrying[:, hold.hand] = phase.carrying
            shares = carrying / np.maximum(carrying.sum(1, keepdims=True), 1)
            efforts[..., 2] = self._body.mass * GRAVITY * shares
        return efforts

    def _hinge_motion(self, poses: np.ndarray) -> np.ndarray:
        """Return `Trajectory.hinge_motion` for hands that hold this body."""
        problem, steps = self._problem, self._zero_efforts()
        if self._holds[0].body >= problem.reference.roots:
            axes = problem.hinge_axes(self._frames)[:, None]
            steps[..., :3] = problem.hinge_velocities(self._frames, poses[..., :3])
            steps[..., 3:6] = rotate(quat_inv(poses[..., 3:7]), axes)
        return steps_to_local(poses, steps)

    def _zero_efforts(self) -> np.ndarray:
        solvers = self._problem.solvers
        return np.zeros((len(self._frames), len(solvers), solvers[0].size))
