"""Fits a hand to a recording: within its ranges, continuous, and inside nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from unilab_chord.fitting.smoothing import smooth, smooth_poses
from unilab_chord.fitting.solver import (
    ITSELF,
    Goal,
    HandSolver,
    difference,
    hand_poses,
    moved,
    step_weights,
)
from unilab_chord.hands.models import HandModel
from unilab_chord.physics.surfaces import Collisions
from unilab_chord.reference import Motion, Reference

_SMOOTHING_SECONDS = 0.04
_JOINT_WEIGHT = 0.3
"""Beside the fingertips' 1. Hands differ in size, so not every point can be met."""
_MOST_PULL = 0.015
"""Metres. A point that is held back pulls no harder than this, or it would tunnel through."""
_TOLERATED_DEPTH = 0.001
_TRIES_TO_GET_OUT, _PARTING_STEPS = 6, 3


def fit_motion(
    reference: Reference, model: HandModel, keypoints: Mapping[str, np.ndarray]
) -> Motion:
    """`keypoints`, (T, 21, 3) by side, are what hands were retargeted from.

    A hand that has none was recorded in the robot's own joints, and changes only where it must.
    """
    motion, poses = reference.motion, hand_poses(reference.motion)
    collisions = Collisions(self_collision=True, hull_vertices=None)
    for hand, side in enumerate(motion.sides):
        solver = HandSolver(model, side, reference, collisions)
        if side in keypoints:
            poses[:, hand] = _follow_keypoints(solver, motion, poses[:, hand], keypoints[side])
        else:
            poses[:, hand] = keep_outside(solver, motion, poses[:, hand])
        motion = with_hand_poses(motion, poses)
    return motion


def with_hands_outside(solvers: Sequence[HandSolver], motion: Motion) -> Motion:
    """`keep_outside` for each hand in turn, which `solvers` has one for."""
    poses = hand_poses(motion)
    for hand, solver in enumerate(solvers):
        poses[:, hand] = keep_outside(solver, motion, poses[:, hand])
        motion = with_hand_poses(motion, poses)
    return motion


def with_hand_poses(motion: Motion, poses: np.ndarray) -> Motion:
    """`poses` is (T, H, 7 + J)."""
    wrist_pos, wrist_quat, finger_pos = np.split(poses, [3, 7], -1)
    return replace(motion, wrist_pos=wrist_pos, wrist_quat=wrist_quat, finger_pos=finger_pos)


def keep_outside(solver: HandSolver, motion: Motion, poses: np.ndarray) -> np.ndarray:
    """The nearest (T, 7 + J) poses that are in range and overlap nothing."""
    weights = step_weights(solver.size, 1.0, 0.1, 0.04)
    no_points = np.zeros((len(solver.links), 3))
    results, correction = [], np.zeros(solver.size)
    for frame, wanted in enumerate(poses):
        solver.place_scene(motion, frame)
        pose = solver.feasible(wanted)
        solver.set_pose(pose)
        if solver.contacts().depth > _TOLERATED_DEPTH:
            # Starting from the last frame's way out keeps each finger on the same side.
            goal = Goal(no_points, no_points[:, 0], wanted, weights, overlap_weight=12.0)
            pose = _get_out(solver, moved(wanted, correction), goal)
        correction = difference(pose, wanted)
        results.append(pose)
    return np.array(results)


def _get_out(solver: HandSolver, start: np.ndarray, goal: Goal) -> np.ndarray:
    """A link between two convex pieces is pushed both ways, so a stuck hand is backed off."""
    tries = []
    for _ in range(_TRIES_TO_GET_OUT):
        pose = _part_digits(solver, solver.solve(start, goal, iterations=8), goal)
        tries.append((solver.contacts().depth, pose))
        if tries[-1][0] <= 1.5 * _TOLERATED_DEPTH:
            break
        points = solver.points()
        away = points[0] - points[solver.tips].mean(0)
        start = start.copy()
        start[:3] += 0.01 * (away / np.linalg.norm(away) + [0, 0, 0.5])
    return min(tries, key=lambda tried: tried[0])[1]


def _part_digits(solver: HandSolver, pose: np.ndarray, goal: Goal) -> np.ndarray:
    """Take the shortest steps that end a hand's overlap with itself. It is left in the result.

    Two parallel links have one contact, which moves to their bases once they are apart. A solver
    that is pulled towards a goal then steps back in, and backing the wrist off would not help.
    """
    unpulled = replace(goal, point_weights=np.zeros_like(goal.point_weights))
    for _ in range(_PARTING_STEPS):
        contacts = solver.contacts()
        if contacts.gap[contacts.body == ITSELF].min(initial=0) >= -_TOLERATED_DEPTH:
            break
        pose = solver.solve(pose, replace(unpulled, pose=pose), iterations=1)
    return pose


def _follow_keypoints(
    solver: HandSolver, motion: Motion, retargeted: np.ndarray, keypoints: np.ndarray
) -> np.ndarray:
    frames = max(_SMOOTHING_SECONDS * motion.fps, 0.7)
    targets = smooth(keypoints, frames)[:, solver.keypoints]
    wrists = smooth_poses(retargeted, frames)
    weights = np.full(len(solver.links), _JOINT_WEIGHT)
    weights[solver.tips] = 1
    steadiness = step_weights(solver.size, 0.1, 0.02, 0.02) * np.sqrt(motion.fps / 30)
    poses, pose = [], keep_outside(solver, motion, wrists[:1])[0]
    for frame, wanted in enumerate(targets):
        solver.place_scene(motion, frame)
        step = difference(wrists[frame], wrists[max(frame - 1, 0)])
        step[6:] = 0
        expected = pose = moved(pose, step)
        solver.set_pose(pose)
        for _ in range(2 if frame else 8):
            distances = np.linalg.norm(wanted - solver.points(), axis=1)
            softened = weights * np.sqrt(_MOST_PULL / np.maximum(distances, _MOST_PULL))
            goal = Goal(wanted, softened, expected if frame else pose, steadiness)
            pose = solver.solve(pose, goal, iterations=2)
        if solver.contacts().depth > 3 * _TOLERATED_DEPTH:
            pose = _get_out(solver, pose, replace(goal, overlap_weight=12.0))
        poses.append(pose)
    return keep_outside(solver, motion, smooth_poses(np.array(poses), frames))
