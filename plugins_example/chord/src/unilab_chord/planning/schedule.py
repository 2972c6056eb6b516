"""Turns a candidate into the hands' targets for every frame."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from unilab_chord.limits import WRIST_LIMIT
from unilab_chord.planning import steering, turns
from unilab_chord.planning.candidates import Candidate, Manner
from unilab_chord.planning.efforts import loads, squeezes
from unilab_chord.planning.grasps import Grasp, GraspMaker
from unilab_chord.planning.holds import Hold
from unilab_chord.planning.phases import Phases, phases_of
from unilab_chord.planning.poses import blend, in_frame, in_world, ramp, unit, velocities
from unilab_chord.planning.problem import Problem

_FADING = 0.1
"""The share of steering's correction that a hand lets go in each step, once it holds nothing."""
_LEAVING_STEPS = 20
"""How long a body takes to get clear of where it lay."""
_HAND_THICKNESS, _MOST_RISE = 0.03, 0.04
_NEAR_AND_FAR = 0.05, 0.15
_MOST_DETOUR = WRIST_LIMIT - 0.06


class Schedule(NamedTuple):
    """Tables are (T, H, ...)."""

    poses: np.ndarray
    """Where the hands should be."""
    drive: np.ndarray
    """The servos' targets, which add the squeeze and the load."""
    velocity: np.ndarray
    """The wrists' linear velocities in the world, then their angular ones in their own frames."""
    anchor: np.ndarray
    """The weights that `anchoring.anchored` takes."""
    gains: np.ndarray
    """As `steering.corrected` takes them."""
    body: np.ndarray
    """The body that each hand steers."""
    wanted: np.ndarray
    """That body's pose before the step."""


def lay_out(problem: Problem, makers: Sequence[GraspMaker], candidate: Candidate) -> Schedule:
    poses = problem.free.copy()
    gains, body = np.tile([0, _FADING], (*poses.shape[:2], 1)), np.zeros(poses.shape[:2], int)
    phases = [
        phases_of(problem.frames, hold, manner)
        for hold, manner in zip(problem.holds, candidate.manners, strict=True)
    ]
    path = _raised_path(problem, candidate)
    each = zip(problem.holds, makers, candidate.grasps, candidate.manners, phases, strict=True)
    for hold, maker, grasp, manner, phase in each:
        planned = _holding(problem, path[:, hold.body], hold, maker, grasp, manner, phase)
        poses[:, hold.hand] = blend(poses[:, hold.hand], planned, phase.engaged)
        body[problem.frames >= phase.carrying.nonzero()[0][0], hold.hand] = hold.body
        gains[:, hold.hand, 0] += manner.steering * phase.carrying
        gains[(phase.reached > 0) & (problem.frames >= hold.start), hold.hand, 1] = 0
    efforts = squeezes(problem, candidate, phases) + loads(problem, phases)
    velocity = velocities(poses, problem.reference.motion.fps)
    wanted = path[np.maximum(problem.frames - 1, 0)[:, None], body]
    drive, anchor = _drive(problem, poses, efforts), _anchor(problem, phases)
    return Schedule(poses, drive, velocity, anchor, gains, body, wanted)


def with_corrections(schedule: Schedule, corrections: np.ndarray) -> Schedule:
    """A schedule that repeats blindly what steering did."""
    drive = steering.moved(schedule.drive, corrections, schedule.wanted[..., :3])
    return schedule._replace(drive=drive, gains=np.zeros_like(schedule.gains))


def _raised_path(problem: Problem, candidate: Candidate) -> np.ndarray:
    """The bodies' paths, lifted early where turning them would put a hand into the table.

    A person rolls a thin thing between the fingers as it leaves the table. A firm grasp cannot.
    """
    rise = np.zeros(problem.path.shape[:2])
    for hold, grasp in zip(problem.holds, candidate.grasps, strict=True):
        if hold.from_rest and hold.body < problem.reference.roots and hold.end > hold.start + 4:
            frames = np.arange(hold.start, min(hold.start + _LEAVING_STEPS, hold.end - 4) + 1)
            path = problem.path[frames, hold.body]
            heights = path[:, 2:3] + turns.matrix(path[:, 3:])[:, 2] @ grasp.landmarks.T
            table = (problem.surfaces[hold.body].points @ turns.matrix(path[0, 3:])[2]).min()
            lowest_safe = np.minimum(heights[0], path[0, 2] + table + _HAND_THICKNESS)
            needed = np.maximum((lowest_safe - heights).max(1), 0)
            rise[frames, hold.body] = np.maximum(rise[frames, hold.body], needed)
    path = problem.path.copy()
    path[..., 2] += 1.5 * gaussian_filter1d(np.minimum(rise, _MOST_RISE), 1.5, axis=0)
    return path


def _holding(
    problem: Problem,
    body_path: np.ndarray,
    hold: Hold,
    maker: GraspMaker,
    grasp: Grasp,
    manner: Manner,
    phase: Phases,
) -> np.ndarray:
    """The planned hand in every frame, (T, 7 + J)."""
    within = problem.frames.clip(hold.start, hold.end)
    path = body_path[within]
    if not hold.from_rest:
        path[: hold.start] = body_path[: hold.start]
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
        palm = grasp.landmarks[problem.solvers[hold.hand].knuckles].mean(0)
        away_b = unit(unit(palm - grasp.points.mean(0)) - grasp.normals.mean(0))
        away = turns.apply(path[:, 3:], away_b) + np.array([0, 0, manner.from_above])
        poses[:, :3] += manner.stand_off * (1 - phase.reached[:, None]) * unit(away)
    poses[:, 2] -= manner.dip * phase.reached * (1 - phase.carrying)
    # Waiting for its turn, the hand may not stray far from the recorded one.
    detour = poses[:, :3] - problem.recorded[:, hold.hand, :3]
    excess = np.maximum(np.linalg.norm(detour, axis=1) - _MOST_DETOUR, 0) * (1 - phase.reached)
    poses[:, :3] -= excess[:, None] * unit(detour)
    return poses


def _anchor(problem: Problem, phases: Sequence[Phases]) -> np.ndarray:
    """A hand moves with a body that it is near or makes for, until that has been picked up."""
    frames, roots = problem.frames, problem.reference.roots
    near = gaussian_filter1d(1 - ramp(problem.gaps, *_NEAR_AND_FAR), 2, axis=0, mode="nearest")
    for hold, phase in zip(problem.holds, phases, strict=True):
        near[:, hold.hand] *= 1 - phase.engaged[:, None]
        near[:, hold.hand, hold.body] += phase.engaged
    if problem.reference.hinge:
        near = near.max(2, keepdims=True)
    near /= np.maximum(near.sum(2, keepdims=True), 1)
    lying = np.outer(ramp(frames, -1, 2), problem.anchored)
    for hold in (hold for hold in problem.holds if hold.body < roots):
        lying[:, hold.body] *= 1 - ramp(frames, hold.start + 4, hold.start + _LEAVING_STEPS)
    return near * lying[:, None]


def _drive(problem: Problem, poses: np.ndarray, efforts: np.ndarray) -> np.ndarray:
    # A target holds for a whole step, at whose end the frame is judged: so aim half a step back.
    drive = blend(poses, np.concatenate([poses[:1], poses[:-1]]), 0.5)
    gains = problem.rig.gains
    if not problem.placement:  # an arm is stiff, and steering takes up what little it sags
        twist = turns.from_rotvec(efforts[..., 3:6] / gains.angular_kp)
        drive[..., :3] += efforts[..., :3] / gains.linear_kp
        drive[..., 3:7] = turns.product(drive[..., 3:7], twist)
    for hand, motors in enumerate(problem.rig.motors):
        deflection = motors.deflection(efforts[:, hand, 6:], problem.rig.spec.finger_kp)
        drive[:, hand, 7:] += deflection @ motors.spread.T
    return drive
