"""Samples grasps: hand poses that touch a body, solved for where the body is picked up."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial.transform import Rotation

from unilab_chord.planning.problem import Hold, Problem
from unilab_chord.retargeting.solver import CONTACT_MARGIN, IkGoal, integrate_step, step_weights
from unilab_chord.scene.geometry import (
    as_quat,
    normalize,
    pose_to_local,
    pose_to_world,
    quat_from_rotvec,
    quat_mul,
    quat_to_matrix,
    rotate,
)

_TOUCHING, _WITHIN_REACH, _FINGER_SPACING = 0.004, 0.035, 0.022
_MAX_PINCH_WIDTH, _MAX_SPAN_WIDTH = 0.12, 0.19
"""The widest pinch, in metres. The second is tried only on a body with nothing narrower."""
_PINCH_CONE, _PINCH_SAMPLES = np.cos(0.5), 900
_UP = np.array([0, 0, 1.0])


@dataclass(frozen=True)
class GraspCandidate:
    """A hand pose with its contacts, all in the frame of the body that it holds."""

    pose: np.ndarray
    """The hand's pose, (7 + J,)."""
    digits: np.ndarray
    """Whether each digit's tip is drawn to the body, thumb first."""
    links: np.ndarray
    """The link that makes each contact."""
    points: np.ndarray
    normals: np.ndarray
    """The contacts' normals, which point into the body."""
    efforts: np.ndarray
    """The efforts that exert 1 N along each axis at each contact, (contacts, 3, 6 + J)."""
    landmarks: np.ndarray
    depth: float
    """The penetration that could not be removed, in metres."""


class GraspSampler:
    """Samples the grasps of one hold, in the world frame with the body where the hold starts."""

    def __init__(self, problem: Problem, hold: Hold, rng: np.random.Generator) -> None:
        self._problem, self._hold, self._rng = problem, hold, rng
        self._solver, self._surface = problem.solvers[hold.hand], problem.surfaces[hold.body]
        self._body = problem.path[hold.start, hold.body]
        self._axes = quat_to_matrix(self._body[3:])
        self._center = self._to_world(problem.reference.bodies[hold.body].com)
        held = slice(hold.start, hold.end + 1)
        self.recorded = pose_to_local(
            problem.path[held, hold.body], problem.feasible[held, hold.hand]
        )
        """The recorded hand poses during the hold, in the body's frame."""

    def recorded_at(self, share: float, noise: float = 0.0) -> GraspCandidate:
        """Close the recorded hand onto the body, from `share` of the way through the hold."""
        pose = self._recorded_pose(share)
        self._solver.set_pose(pose)
        tips = self._solver.points()[self._solver.tips]
        digits = np.linalg.norm(tips - self._nearest(tips), axis=1) < _WITHIN_REACH
        digits[:2] |= digits.sum() < 3
        pose[:3] += noise * self._rng.uniform(0, 0.5) * (self._center - tips[digits].mean(0))
        return self._close_on_body(self._perturb(pose, noise), digits)

    def perturbed(self, grasp: GraspCandidate, noise: float) -> GraspCandidate:
        digits = grasp.digits.copy()
        digits[2:] ^= self._rng.random(len(digits[2:])) < 0.15 * noise
        return self._close_on_body(
            self._perturb(pose_to_world(self._body, grasp.pose), noise), digits
        )

    def pinch(self) -> GraspCandidate:
        """Sample an antipodal grasp of the thumb against the fingers."""
        solver, rng = self._solver, self._rng
        pairs, weights = self._antipodal_pairs
        if not len(pairs) or len(solver.tips) < 2:
            return self.recorded_at(rng.random(), 1.0)
        thumb, opposite = pairs[rng.choice(len(pairs), p=weights)]
        fingers = int(rng.integers(min(2, len(solver.tips) - 1), len(solver.tips)))
        digits, across = np.arange(len(solver.tips)) <= fingers, normalize(opposite - thumb)
        pose = self._align_pinch(self._recorded_pose(rng.random() ** 2), thumb, opposite)
        solver.set_pose(pose)
        knuckles = solver.points()[solver.knuckles[1:]]
        along = normalize(_reject(knuckles[-1] - knuckles[0], across))
        spacing = np.linalg.norm(knuckles[-1] - knuckles[0]) / max(len(knuckles) - 1, 1)
        offsets = max(spacing, _FINGER_SPACING) * (np.arange(fingers) - (fingers - 1) / 2)
        touched = np.vstack([thumb, self._nearest(opposite + offsets[:, None] * along)])
        outward = np.vstack([-across, np.tile(across, (fingers, 1))])
        weights = step_weights(solver.size, 0.05, 0.01, 0.008)
        # Free of contacts at first, so that the fingers arrive around the body and not upon it.
        for gap, overlap_weight in ((0.012, 0.0), (0.0, 6.0)):
            goal = self._fingertip_goal(
                touched + gap * outward, digits, pose, weights, overlap_weight
            )
            pose = solver.solve(pose, goal, iterations=4)
        return self._close_on_body(pose, digits)

    def opened(self, grasp: GraspCandidate, gap: float) -> np.ndarray:
        """Return the joint angles, (J,), that put each fingertip `gap` metres off the body."""
        solver, pose = self._solver, pose_to_world(self._body, grasp.pose)
        solver.set_scene(self._problem.feasible_motion, self._hold.start)
        solver.set_pose(pose)
        tips = solver.points()[solver.tips]
        outward = normalize(tips - self._to_world(grasp.points.mean(0)))
        for digit, link in enumerate(solver.links[solver.tips]):
            if link in grasp.links:
                outward[digit] = -self._axes @ grasp.normals[grasp.links == link][0]
        weights = step_weights(solver.size, 30, 5, 0.01)
        all_digits = np.ones(len(tips), bool)
        goal = self._fingertip_goal(
            tips + gap * outward, all_digits, pose, weights, 1.5, CONTACT_MARGIN
        )
        return solver.solve(pose, goal, iterations=4)[7:]

    def _recorded_pose(self, share: float) -> np.ndarray:
        self._solver.set_scene(self._problem.feasible_motion, self._hold.start)
        return pose_to_world(self._body, self.recorded[round(share * (len(self.recorded) - 1))])

    def _perturb(self, pose: np.ndarray, noise: float) -> np.ndarray:
        """Add noise to a pose, rotating about the fingertips so that they stay near the body."""
        solver = self._solver
        step = noise * self._rng.normal(0, step_weights(solver.size, 0.007, 0.15, 0.1))
        solver.set_pose(pose)
        turn = quat_from_rotvec(rotate(pose[3:7], step[3:6]))
        reach = solver.points()[solver.tips].mean(0) - pose[:3]
        step[:3] += reach - rotate(turn, reach)
        return integrate_step(pose, step)

    def _align_pinch(self, pose: np.ndarray, thumb: np.ndarray, opposite: np.ndarray) -> np.ndarray:
        """Move the hand rigidly to close along the line between two points, more from above."""
        solver, across = self._solver, normalize(opposite - thumb)
        solver.set_pose(pose)
        points = solver.points()
        tips = points[solver.tips]
        fingers = tips[1:3].mean(0)
        closing, between = normalize(fingers - tips[0]), (fingers + tips[0]) / 2
        wrist = points[0] - between
        raised = self._rng.uniform(0, 1.5) * _UP * self._hold.from_rest
        wanted = normalize(wrist) + raised + self._rng.normal(0, 0.25, 3)
        turn = Rotation.from_matrix(_frame_along(across, wanted).T @ _frame_along(closing, wrist))
        quat = quat_mul(as_quat(turn), pose[3:7])
        origin = (thumb + opposite) / 2 + turn.apply(pose[:3] - between)
        return np.concatenate([origin, quat, pose[7:]])

    @cached_property
    def _antipodal_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of points for the thumb and the fingers, (n, 2, 3), and their probabilities."""
        points, normals = self._to_world(self._surface.points), self._surface.normals @ self._axes.T
        lowest = points[:, 2].min() if self._hold.from_rest else -np.inf
        reachable = np.flatnonzero(points[:, 2] - 0.012 * normals[:, 2] > lowest + 0.002)
        # Upright faces count for more, since a flat thing on a table has little of them.
        shares = np.where(abs(normals[reachable, 2]) < 0.5, 1, 0.25)
        chosen = self._rng.choice(reachable, _PINCH_SAMPLES, p=shares / shares.sum())
        points, normals = points[chosen], normals[chosen]
        lines = points - points[:, None]
        widths = np.linalg.norm(lines, axis=-1)
        facing = np.einsum("ijx,ix->ij", lines, normals) > _PINCH_CONE * widths
        opposed = facing & facing.T
        comfortable = opposed & (widths < _MAX_PINCH_WIDTH)
        stretched = opposed & (widths < _MAX_SPAN_WIDTH)
        first, second = np.nonzero(comfortable if comfortable.any() else stretched)
        pairs = np.stack([points[first], points[second]], 1)
        if not len(pairs):
            return pairs, np.zeros(0)
        self._solver.set_pose(self._recorded_pose(0.1))
        tips = self._solver.points()[self._solver.tips]
        middles, across = pairs.mean(1), normalize(pairs[:, 1] - pairs[:, 0])
        cost = (
            np.linalg.norm(middles - self._center, axis=1) / 0.02
            + np.linalg.norm(middles - tips[:3].mean(0), axis=1) / 0.06
            - 1.2 * across @ normalize(tips[1:3].mean(0) - tips[0])
        )
        # Without this, broad faces would outnumber the rest by the square of their area.
        weights = np.exp(cost.min() - cost) / np.bincount(first)[first]
        return pairs, weights / weights.sum()

    def _close_on_body(self, pose: np.ndarray, digits: np.ndarray) -> GraspCandidate:
        solver = self._solver
        solver.set_scene(self._problem.feasible_motion, self._hold.start)
        solver.set_pose(pose)
        weights, start = step_weights(solver.size, 0.25, 0.04, 0.012), pose
        for _ in range(2):
            targets = self._nearest(solver.points()[solver.tips[digits]])
            pose = solver.solve(
                pose, self._fingertip_goal(targets, digits, start, weights), iterations=2
            )
        contacts = solver.contacts()
        closest_first = np.argsort(contacts.gap)
        touching = closest_first[
            ((contacts.body == self._hold.body) & (contacts.gap < _TOUCHING))[closest_first]
        ]
        one_each = touching[np.unique(contacts.link[touching], return_index=True)[1]]
        links, points = contacts.link[one_each], contacts.pos[one_each]
        along = np.tile(self._axes.T, (len(links), 1))
        efforts = solver.jacobian(links.repeat(3), points.repeat(3, 0), along)
        efforts[:, :3] = efforts[:, :3] @ self._axes
        return GraspCandidate(
            pose=pose_to_local(self._body, pose),
            digits=digits,
            links=links,
            points=self._to_body(points),
            normals=contacts.normal[one_each] @ self._axes,
            efforts=efforts.reshape(len(links), 3, solver.size),
            landmarks=self._to_body(solver.points()),
            depth=contacts.depth,
        )

    def _fingertip_goal(
        self,
        targets: np.ndarray,
        digits: np.ndarray,
        pose: np.ndarray,
        pose_weights: np.ndarray,
        overlap_weight: float = 6.0,
        clearance: float = 0.0,
    ) -> IkGoal:
        points, weights = np.zeros((len(self._solver.links), 3)), np.zeros(len(self._solver.links))
        points[self._solver.tips[digits]], weights[self._solver.tips[digits]] = targets, 1
        return IkGoal(points, weights, pose, pose_weights, overlap_weight, clearance)

    def _nearest(self, points: np.ndarray) -> np.ndarray:
        return self._to_world(self._surface.nearest(self._to_body(points)))

    def _to_world(self, points: np.ndarray) -> np.ndarray:
        return self._body[:3] + points @ self._axes.T

    def _to_body(self, points: np.ndarray) -> np.ndarray:
        return (points - self._body[:3]) @ self._axes


def _reject(vector: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """Remove a vector's component along a unit `direction`."""
    return vector - (vector @ direction) * direction


def _frame_along(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the rows of a frame whose x is the unit vector `first`, with y towards `second`."""
    upright = normalize(_reject(second, first))
    return np.array([first, upright, np.cross(first, upright)])
