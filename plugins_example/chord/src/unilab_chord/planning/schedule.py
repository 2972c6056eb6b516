"""Lays a candidate out in time: approach, close, carry, open and leave."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from unilab_chord.grip import GRAVITY, squeezing_forces
from unilab_chord.limits import WRIST_LIMIT
from unilab_chord.planning import steering
from unilab_chord.planning.candidates import Candidate, Manner
from unilab_chord.planning.grasps import Grasp, GraspMaker
from unilab_chord.planning.holds import Hold
from unilab_chord.planning.poses import blend, in_frame, in_world, ramp, unit
from unilab_chord.planning.problem import Problem
from unilab_chord.reference.model import quaternions, rotations, turn_per_frame

_BLENDING_STEPS, _FADING = 16, 0.1
_LEAST_FORCE, _MOST_FORCE, _MOST_NEEDED = 2.0, 90.0, 8.0
"""Newtons, newtons, and weights."""
_MOST_DETOUR = WRIST_LIMIT - 0.04


class Schedule(NamedTuple):
    """Tables are (T, H, ...)."""

    poses: np.ndarray
    """Where the hands should be."""
    drive: np.ndarray
    """The servos' targets, which add the squeeze and the load."""
    velocity: np.ndarray
    """The wrists' linear velocities in the world, then their angular ones in their own frames."""
    gains: np.ndarray
    """As `steering.corrected` takes them."""
    body: np.ndarray
    """The body that each hand steers."""
    wanted: np.ndarray
    """That body's pose before the step."""


@dataclass(frozen=True)
class _Phases:
    """How far each part of a hold has come in each frame, from 0 to 1."""

    engaged: np.ndarray
    """From the recorded hand to the planned one."""
    reached: np.ndarray
    closed: np.ndarray
    squeezed: np.ndarray
    carrying: np.ndarray


def lay_out(problem: Problem, makers: Sequence[GraspMaker], candidate: Candidate) -> Schedule:
    poses = problem.free.copy()
    gains, body = np.tile([0, _FADING], (*poses.shape[:2], 1)), np.zeros(poses.shape[:2], int)
    phases = [
        _phases(problem.frames, hold, manner)
        for hold, manner in zip(problem.holds, candidate.manners, strict=True)
    ]
    each = zip(problem.holds, makers, candidate.grasps, candidate.manners, phases, strict=True)
    for hold, maker, grasp, manner, phase in each:
        planned = _holding(problem, hold, maker, grasp, manner, phase)
        poses[:, hold.hand] = blend(poses[:, hold.hand], planned, phase.engaged)
        body[problem.frames >= phase.carrying.nonzero()[0][0], hold.hand] = hold.body
        gains[:, hold.hand, 0] += manner.steering * phase.carrying
        gains[(phase.reached > 0) & (problem.frames >= hold.start), hold.hand, 1] = 0
    efforts = _squeezes(problem, candidate, phases) + _loads(problem, poses, phases)
    per_frame = np.gradient(poses[..., :3], axis=0), turn_per_frame(poses[..., 3:7])
    velocity = np.concatenate(per_frame, -1) * problem.reference.motion.fps
    wanted = problem.path[np.maximum(problem.frames - 1, 0)[:, None], body]
    return Schedule(poses, _drive(problem, poses, efforts), velocity, gains, body, wanted)


def with_corrections(schedule: Schedule, corrections: np.ndarray) -> Schedule:
    """A schedule that repeats blindly what steering did."""
    drive = steering.moved(schedule.drive, corrections, schedule.wanted[..., :3])
    return schedule._replace(drive=drive, gains=np.zeros_like(schedule.gains))


def _phases(frames: np.ndarray, hold: Hold, manner: Manner) -> _Phases:
    start, closing, reaching = hold.start, manner.closing_steps, manner.reaching_steps
    if hold.from_rest:
        start = min(max(start + manner.delay, 3), hold.end - 1)
        hurry = min(start / (closing + reaching + 3), 1)
        closing, reaching = hurry * closing, hurry * reaching
    ready = min(start - closing - reaching, hold.arrival)
    if hold.start == 0 and not hold.from_rest:
        start = ready = -2
    end = hold.end + 1 if hold.end < frames[-1] else np.inf
    opened = end + manner.closing_steps
    gone = max(opened + manner.reaching_steps, hold.departure)

    def between(rise: tuple[float, float], fall: tuple[float, float]) -> np.ndarray:
        return ramp(frames, *rise) - (ramp(frames, *fall) if end < np.inf else 0)

    return _Phases(
        engaged=between((ready - _BLENDING_STEPS, ready), (gone, gone + _BLENDING_STEPS)),
        reached=between(
            (start - closing - reaching, start - closing), (opened, opened + manner.reaching_steps)
        ),
        closed=between((start - closing - 1, start - 0.4 * closing), (end + 1, opened)),
        squeezed=between((start - 0.6 * closing, start), (end, (end + opened) / 2)),
        carrying=between((start - 1, start + 1), (end - 1, end + 1)),
    )


def _holding(
    problem: Problem, hold: Hold, maker: GraspMaker, grasp: Grasp, manner: Manner, phase: _Phases
) -> np.ndarray:
    """The planned hand in every frame, (T, 7 + J)."""
    within = problem.frames.clip(hold.start, hold.end)
    path = problem.path[within, hold.body]
    if not hold.from_rest:
        path[: hold.start] = problem.path[: hold.start, hold.body]
    poses_b = np.tile(grasp.pose, (len(path), 1))
    if manner.looseness:
        recorded = maker.recorded[within - hold.start]
        loose = in_world(recorded, in_frame(recorded[0], grasp.pose))
        loose[:, 7:] += recorded[:, 7:] - recorded[0, 7:]
        poses_b = blend(poses_b, loose, manner.looseness)
    poses = in_world(path, poses_b)
    if len(grasp.links):
        opening = maker.opened(grasp, manner.opening) - grasp.pose[7:]
        poses[:, 7:] += (1 - phase.closed[:, None]) * opening
        palm = grasp.landmarks[problem.solvers[hold.hand].keypoints % 4 == 1].mean(0)
        away_b = unit(unit(palm - grasp.points.mean(0)) - grasp.normals.mean(0))
        away = rotations(path[:, 3:]).apply(away_b) + np.array([0, 0, manner.from_above])
        poses[:, :3] += manner.stand_off * (1 - phase.reached[:, None]) * unit(away)
    poses[:, 2] -= manner.dip * phase.reached * (1 - phase.carrying)
    # Waiting for its turn, the hand may not stray far from the recorded one.
    detour = poses[:, :3] - problem.recorded[:, hold.hand, :3]
    excess = np.maximum(np.linalg.norm(detour, axis=1) - _MOST_DETOUR, 0) * (1 - phase.reached)
    poses[:, :3] -= excess[:, None] * unit(detour)
    return poses


def _squeezes(problem: Problem, candidate: Candidate, phases: Sequence[_Phases]) -> np.ndarray:
    """Efforts that cancel each other on each body, shared by the hands on it, (T, H, 6 + J)."""
    holds, grasps = problem.holds, candidate.grasps
    efforts = np.zeros((*problem.free.shape[:2], problem.solvers[0].size))
    for index, body in enumerate(problem.reference.bodies):
        ours = [i for i, hold in enumerate(holds) if hold.body == index and len(grasps[i].links)]
        if not ours:
            continue
        pressing = np.transpose([phases[i].squeezed > 0 for i in ours])
        for pattern in np.unique(pressing[pressing.any(1)], axis=0):
            frames, together = (pressing == pattern).all(1), np.compress(pattern, ours)
            points = np.concatenate([grasps[i].points for i in together])
            normals = np.concatenate([grasps[i].normals for i in together])
            forces = squeezing_forces(points - body.com, normals, body.radius)
            pressures = [
                candidate.manners[i].squeeze
                * (min(candidate.needed[i], _MOST_NEEDED) * body.mass * GRAVITY + _LEAST_FORCE)
                for i in together
            ]
            forces *= min(np.mean(pressures), _MOST_FORCE)
            strength = np.min([phases[i].squeezed[frames] for i in together], 0)
            shares = np.split(forces, np.cumsum([len(grasps[i].links) for i in together])[:-1])
            for i, share in zip(together, shares, strict=True):
                effort = np.outer(strength, np.einsum("cx,cxd->d", share, grasps[i].efforts))
                effort[:, :3] = rotations(problem.path[frames, index, 3:]).apply(effort[:, :3])
                efforts[frames, holds[i].hand] += effort
    return efforts


def _loads(problem: Problem, poses: np.ndarray, phases: Sequence[_Phases]) -> np.ndarray:
    """The wrists' efforts that carry the free bodies' weights, (T, H, 6 + J)."""
    efforts = np.zeros((*poses.shape[:2], problem.solvers[0].size))
    each = list(zip(problem.holds, phases, strict=True))
    for hold, phase in each:
        if hold.body < problem.reference.roots:
            carriers = sum(other.carrying for same, other in each if same.body == hold.body)
            weight = problem.reference.bodies[hold.body].mass * GRAVITY
            efforts[:, hold.hand, 2] += weight * phase.carrying / np.maximum(carriers, 1)
    return efforts


def _drive(problem: Problem, poses: np.ndarray, efforts: np.ndarray) -> np.ndarray:
    # A target holds for a whole step, at whose end the frame is judged: so aim half a step back.
    drive = blend(poses, np.concatenate([poses[:1], poses[:-1]]), 0.5)
    gains = problem.rig.gains
    turn = Rotation.from_rotvec(efforts[..., 3:6].reshape(-1, 3) / gains.angular_kp)
    twisted = rotations(drive[..., 3:7].reshape(-1, 4)) * turn
    drive[..., :3] += efforts[..., :3] / gains.linear_kp
    drive[..., 3:7] = quaternions(twisted).reshape(*drive.shape[:2], 4)
    drive[..., 7:] += efforts[..., 6:] / problem.rig.spec.finger_kp
    return drive
