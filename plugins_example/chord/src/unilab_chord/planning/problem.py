"""What a plan is searched for: the recording, the scene, and who holds what."""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from unilab_chord.fitting.motion import keep_outside
from unilab_chord.fitting.smoothing import smooth, smooth_poses
from unilab_chord.fitting.solver import HandSolver, hand_poses
from unilab_chord.hands.models import HandModel
from unilab_chord.hands.rig import Rig
from unilab_chord.planning.holds import find_holds
from unilab_chord.planning.poses import blend, body_poses, point_error, ramp
from unilab_chord.planning.resting import ObjectsAlone
from unilab_chord.reference.model import Reference, RigidBody, rotations
from unilab_chord.reference.objects import sample_surface

_SMOOTHING_STEPS, _LEAVING_STEPS, _MOST_SETTLING = 1.2, 12, 0.03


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
    """`reference` is at the control rate. Poses of hands are laid out as `HandSolver` takes them."""

    def __init__(
        self, model: HandModel, rig: Rig, reference: Reference, hinge_limit: float | None
    ) -> None:
        self.rig, self.reference, self.hinge_limit = rig, reference, hinge_limit
        motion, hull_vertices = reference.motion, rig.collisions.hull_vertices
        self.frames = np.arange(len(motion))
        self.solvers = [HandSolver(model, side, reference, hull_vertices) for side in rig.sides]
        self.surfaces = [Surface(body) for body in reference.bodies]
        self.recorded = hand_poses(motion)
        """(T, H, 7 + J)."""
        self.landmarks = np.stack([self._landmarks(hand) for hand in range(len(rig.sides))], 1)
        """The recorded hands', (T, H, landmarks, 3)."""
        self.gaps = self._gaps()
        """Metres from each recorded hand to each body, (T, H, B)."""
        alone = ObjectsAlone(reference, rig.collisions)
        supported = np.array([alone.supported(frame) for frame in self.frames])
        self.starts_at_rest = supported[0, : reference.roots]
        self.holds = find_holds(self.gaps, body_poses(motion), supported)
        self.path, hinge_pos = self._path(alone, supported[0])
        """Where the bodies can be: settled while they lie, and smooth once they move, (T, B, 7)."""
        self.steady = replace(
            motion,
            object_pos=self.path[..., :3],
            object_quat=self.path[..., 3:],
            hinge_pos=hinge_pos,
        )
        """The recording, with the bodies on that path."""
        each = zip(self.solvers, self.recorded.swapaxes(0, 1), strict=True)
        self.free = np.stack(
            [keep_outside(solver, self.steady, poses) for solver, poses in each], 1
        )
        """The recorded hands, in range and outside the bodies and supports, (T, H, 7 + J)."""

    def _landmarks(self, hand: int) -> np.ndarray:
        solver, points = self.solvers[hand], []
        for pose in self.recorded[:, hand]:
            solver.set_pose(pose)
            points.append(solver.points())
        return np.array(points)

    def _gaps(self) -> np.ndarray:
        motion, gaps = self.reference.motion, []
        for body, surface in enumerate(self.surfaces):
            axes = rotations(motion.object_quat[:, body]).as_matrix()[:, None]
            points_b = (self.landmarks - motion.object_pos[:, body, None, None]) @ axes
            labelled = (motion.contact_body == body).any(-1)
            gaps.append(np.where(labelled, 0, surface.distances(points_b, most=0.3).min(-1)))
        return np.stack(gaps, -1)

    def _path(self, alone: ObjectsAlone, lying: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        motion = self.reference.motion
        recorded = body_poses(motion)
        path = np.stack(
            [smooth_poses(poses, _SMOOTHING_STEPS) for poses in recorded.swapaxes(0, 1)], 1
        )
        hinge_pos = smooth(motion.hinge_pos, _SMOOTHING_STEPS)
        # A tracked pose is seldom one in which the object can lie: it tips or drops a little.
        settled = alone.left_at(0, _LEAVING_STEPS)[-1, :, :7]
        for body in np.flatnonzero(lying & (point_error(settled, recorded[0]) < _MOST_SETTLING)):
            starts = [hold.start for hold in self.holds if hold.body == body]
            if starts:
                moving = ramp(self.frames, starts[0], starts[0] + _LEAVING_STEPS)
                lifted = path[:, body].copy()
                waited = np.maximum(self.frames, starts[0])
                offset = lifted[waited, :3] - lifted[starts[0], :3]
                from_rest = np.hstack(
                    [settled[body, :3] + offset, np.tile(settled[body, 3:], (len(path), 1))]
                )
                path[:, body] = blend(from_rest, lifted, moving)
        return path, hinge_pos
