"""The planning problem: the recording, the scene, and who holds what."""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from unilab_chord.fitting.alone import ObjectsAlone
from unilab_chord.fitting.motion import with_hands_outside
from unilab_chord.fitting.placement import mounted, place_arms
from unilab_chord.fitting.smoothing import smooth, smooth_poses
from unilab_chord.fitting.solver import HandSolver, hand_poses
from unilab_chord.limits import solved_mppe_cm
from unilab_chord.planning import so3
from unilab_chord.planning.holds import find_holds
from unilab_chord.planning.poses import blend, body_poses, point_error, ramp, still_mppe_cm
from unilab_chord.recordings.objects import sample_surface
from unilab_chord.recordings.selection import Selection
from unilab_chord.reference import RigidBody, rotations

_SMOOTHING_STEPS, _LEAVING_STEPS, _MOST_SETTLING = 1.2, 12, 0.03
_OUT_OF_REACH = 0.05
_LEAST_MPPE = 0.001
"""Metres. Contacts give way by about this much, so a lower limit cannot be met."""


class Surface:
    """Points on a body, with the normals that point into it, in its frame."""

    def __init__(self, body: RigidBody) -> None:
        self.points, self.normals = sample_surface(body.vertices, body.faces, 8000)
        self._tree = KDTree(self.points)

    def nearest(self, points: np.ndarray) -> np.ndarray:
        return self.points[self._tree.query(points)[1]]

    def distances(self, points: np.ndarray, most: float) -> np.ndarray:
        return self._tree.query(points, distance_upper_bound=most)[0].clip(max=most)


class Problem:
    """Frames are control steps. Hands' poses are laid out as `HandSolver` takes them."""

    def __init__(self, selection: Selection) -> None:
        model, rig, reference = selection.model, selection.rig, selection.reference
        self.rig, self.reference, self.hinge_limit = rig, reference, selection.hinge_limit
        self.placement = place_arms(selection) if selection.arm else None
        self.robot = mounted(selection, self.placement.bases) if self.placement else rig
        """What is simulated. `rig` floats, and is what grasps are made with."""
        motion = reference.motion
        self.frames = np.arange(len(motion))
        self.solvers = [HandSolver(model, side, reference, rig.collisions) for side in rig.sides]
        self.surfaces = [Surface(body) for body in reference.bodies]
        self.recorded = hand_poses(motion)
        """(T, H, 7 + J)."""
        self.landmarks = self.landmarks_of(self.recorded)
        """The recorded hands', (T, H, landmarks, 3)."""
        self.distances = self._distances()
        """Metres from each of those to each body, (T, H, landmarks, B)."""
        labelled = (motion.contact_body[..., None] == np.arange(len(self.surfaces))).any(2)
        self.gaps = np.where(labelled, 0, self.distances.min(2))
        """Metres from each recorded hand to each body, (T, H, B)."""
        alone = ObjectsAlone(reference, rig.collisions)
        self.supported = supported = np.array([alone.supported(f) for f in range(len(motion))])
        """Whether each body would stay up by itself, (T, B)."""
        self.starts_at_rest = supported[0, : reference.roots]
        self.start = body_poses(motion)[0, : reference.roots]
        """The free bodies' first poses, raised out of their supports, (roots, 7)."""
        self.start[:, 2] += alone.sunk(0) * self.starts_at_rest
        self.cfg, self.reads_objects = selection.cfg, selection.cfg.plan_anchor
        """Whether the plan may be anchored, and have feedback."""
        self.on_a_support = np.array([alone.touching(f) for f in range(len(motion))])
        """(T, B)."""
        self.most_mppe = solved_mppe_cm(still_mppe_cm(motion)) / 100
        """The metres of mean error up to which a plan is solved."""
        self.hardly_moves = self.most_mppe < _LEAST_MPPE
        self.recorded_frames = selection.recorded_frames
        self.holds = find_holds(self.gaps, body_poses(motion), supported)
        settled = alone.left_at(0, _LEAVING_STEPS)
        stays = point_error(settled, body_poses(motion)[0]) < _MOST_SETTLING
        untouched = self.gaps[0].min(0) > _OUT_OF_REACH
        self.topples = (supported[0] | untouched) & ~stays
        """Whether each body, held by no hand at the start, rolls or falls from there, (B,)."""
        self.path, hinge_pos = self._path(settled, supported[0] & stays)
        """Where the bodies can be: settled while they lie, and smooth once they move, (T, B, 7)."""
        self.steady = replace(
            motion,
            object_pos=self.path[..., :3],
            object_quat=self.path[..., 3:],
            hinge_pos=hinge_pos,
        )
        """The recording, with the bodies on that path."""
        self.steady = with_hands_outside(self.solvers, self.steady)
        self.free = hand_poses(self.steady)
        """The recorded hands, in range and inside nothing, (T, H, 7 + J)."""
        self.root_of = np.arange(len(reference.bodies)).clip(max=reference.roots - 1)
        """The free body that each body is, or is hinged to."""

    def landmarks_of(self, poses: np.ndarray) -> np.ndarray:
        """Where (T, H, 7 + J) poses put the hands' landmarks, (T, H, landmarks, 3)."""
        points = np.zeros((*poses.shape[:2], len(self.solvers[0].links), 3))
        for frame, hand in np.ndindex(poses.shape[:2]):
            self.solvers[hand].set_pose(poses[frame, hand])
            points[frame, hand] = self.solvers[hand].points()
        return points

    def hinge_velocities(self, frames: np.ndarray, points: np.ndarray) -> np.ndarray:
        """How (frames, n, 3) points on the hinged body move with 1 rad of its hinge."""
        return np.cross(self.hinge_axes(frames)[:, None], points - self.path[frames, 1, None, :3])

    def hinge_axes(self, frames: np.ndarray) -> np.ndarray:
        """In the world, (frames, 3)."""
        assert self.reference.hinge
        return so3.apply(self.path[frames, 1, 3:], self.reference.hinge.axis)

    def _distances(self) -> np.ndarray:
        motion, distances = self.reference.motion, []
        for body, surface in enumerate(self.surfaces):
            axes = rotations(motion.object_quat[:, body]).as_matrix()[:, None]
            points_b = (self.landmarks - motion.object_pos[:, body, None, None]) @ axes
            distances.append(surface.distances(points_b, most=0.3))
        return np.stack(distances, -1)

    def _path(self, settled: np.ndarray, lying: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        motion = self.reference.motion
        recorded = body_poses(motion)
        path = np.stack(
            [smooth_poses(poses, _SMOOTHING_STEPS) for poses in recorded.swapaxes(0, 1)], 1
        )
        hinge_pos = smooth(motion.hinge_pos, _SMOOTHING_STEPS)
        # A tracked pose is seldom one in which the object can lie: it tips or drops a little.
        for body in np.flatnonzero(lying):
            starts = [hold.start for hold in self.holds if hold.body == body]
            if starts:
                path[:, body] = _leaving(settled[body], path[:, body], starts[0])
        return path, hinge_pos


def _leaving(rest: np.ndarray, path: np.ndarray, start: int) -> np.ndarray:
    """(T, 7) poses that stay at `rest` until frame `start`, and then ease into `path`."""
    frames, from_rest = np.arange(len(path)), np.tile(rest, (len(path), 1))
    from_rest[start:, :3] += path[start:, :3] - path[start, :3]
    return blend(from_rest, path, ramp(frames, start, start + _LEAVING_STEPS))
