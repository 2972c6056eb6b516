"""The planning problem: the recording, the scene, and when each hand holds which body."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import binary_closing, gaussian_filter1d
from scipy.spatial import KDTree

from unilab_chord.control.criteria import mppe_between, solved_mppe_cm, still_mppe_cm
from unilab_chord.control.limits import JointLimits
from unilab_chord.hands.arms import ArmRig
from unilab_chord.recordings.clips import ReferenceClip
from unilab_chord.recordings.meshes import sample_surface
from unilab_chord.retargeting.arm_placement import ArmPlacement, build_arm_rig
from unilab_chord.retargeting.solver import HandSolver, resolve_penetration
from unilab_chord.scene.building import PassiveObjects
from unilab_chord.scene.geometry import (
    as_rotation,
    blend_poses,
    rotate,
    smooth,
    smooth_poses,
    smoothstep,
)
from unilab_chord.scene.reference import RigidBody, true_spans

_HOLDING_DISTANCE, _MAX_LAPSE_STEPS, _MIN_HOLD_STEPS = 0.035, 12, 5
_MOVED_DISTANCE, _NOISE_DISTANCE, _MAX_ONSET_STEPS = 0.012, 0.003, 8
_SMOOTHING_STEPS, _LEAVING_STEPS, _MAX_SETTLING = 1.2, 12, 0.03
_OUT_OF_REACH, _NEAR_AND_FAR = 0.05, (0.05, 0.15)
_MIN_MPPE = 0.001
"""Contacts give way by about this many metres, so a lower limit cannot be met."""


@dataclass(frozen=True)
class Hold:
    """A span in which a hand moves a body, with `arrival` ≤ `start` < `end` ≤ `departure`."""

    hand: int
    body: int
    arrival: int
    """The step at which the recorded hand comes near the body."""
    start: int
    """The step at which the body starts to move."""
    end: int
    departure: int
    from_rest: bool
    """Whether the body lies on a support at `start`."""


def find_holds(gaps: np.ndarray, poses: np.ndarray, supported: np.ndarray) -> list[Hold]:
    """Return the holds in order of their starts. No hand has two at once.

    `gaps` are the metres from each hand to each body, (T, H, B), `poses` are the bodies' poses, (T,
    B, 7), and `supported` says whether a body would stay up by itself, (T, B).
    """
    # What is in the air is in some hand, however far off the tracker has put it.
    nearest = gaps == gaps.min(1, keepdims=True)
    near = gaps < _HOLDING_DISTANCE
    near |= nearest & (~supported & ~near.any(1))[:, None]
    found = []
    for hand, body in np.ndindex(gaps.shape[1:]):
        for first, last in _bridged_spans(near[:, hand, body]):
            start, end = first, last
            if supported[first, body]:
                start += _frames_at_rest(poses[first : last + 1, body])
            if supported[last, body] and (last < len(gaps) - 1 or _ends_still(poses[:, body])):
                end -= _frames_at_rest(poses[first : last + 1, body][::-1])
            if end - start >= min(_MIN_HOLD_STEPS, len(gaps) - 1):
                found.append(Hold(hand, body, first, start, end, last, supported[start, body]))
    return _without_overlaps(found, gaps)


def _bridged_spans(flags: np.ndarray) -> list[list[int]]:
    """Return the first and last frame of each run of true flags, with short lapses bridged."""
    bridged = flags | binary_closing(flags, np.ones(_MAX_LAPSE_STEPS + 1))
    return true_spans(bridged).tolist()


def _frames_at_rest(poses: np.ndarray) -> int:
    """Return for how many frames a body stays in its first pose, apart from tracking noise."""
    errors = mppe_between(poses[0], poses)
    if errors.max() < _MOVED_DISTANCE:
        return len(poses)
    moved = int((errors >= _MOVED_DISTANCE).argmax())
    return max(int(np.flatnonzero(errors[:moved] < _NOISE_DISTANCE)[-1]), moved - _MAX_ONSET_STEPS)


def _ends_still(poses: np.ndarray) -> bool:
    return _frames_at_rest(poses[::-1]) >= _MIN_HOLD_STEPS


def _without_overlaps(holds: list[Hold], gaps: np.ndarray) -> list[Hold]:
    """Of two bodies that move near one hand, keep the one that it is closer to for longer."""

    def closeness(hold: Hold) -> float:
        return np.exp(-gaps[hold.start : hold.end, hold.hand, hold.body] / 0.01).sum()

    kept: list[Hold] = []
    for hold in sorted(holds, key=closeness, reverse=True):
        others = [other for other in kept if other.hand == hold.hand]
        if all(hold.end < other.start or other.end < hold.start for other in others):
            after = max((other.departure for other in others if other.end < hold.start), default=0)
            kept.append(replace(hold, arrival=min(max(hold.arrival, after), hold.start)))
    return sorted(kept, key=lambda hold: (hold.start, hold.hand))


class SampledSurface:
    """Points on a body, with the normals that point into it, in the body's frame."""

    def __init__(self, body: RigidBody) -> None:
        self.points, self.normals = sample_surface(body.vertices, body.faces, 8000)
        self._tree = KDTree(self.points)

    def nearest(self, points: np.ndarray) -> np.ndarray:
        return self.points[self._tree.query(points)[1]]

    def distances(self, points: np.ndarray, limit: float) -> np.ndarray:
        return self._tree.query(points, distance_upper_bound=limit)[0].clip(max=limit)


class Problem:
    """All that the planner knows of a clip before it simulates the hands."""

    def __init__(self, clip: ReferenceClip, placement: ArmPlacement | None) -> None:
        model, rig, reference = clip.model, clip.rig, clip.reference
        self.rig, self.reference, self.hinge_limit = rig, reference, clip.hinge_limit
        self.placement = placement
        self.robot = build_arm_rig(clip, self.placement.bases) if self.placement else rig
        """The simulated rig, which may have arms. Grasps are made with the floating `rig`."""
        self.limits = JointLimits.of(self.robot, clip.cfg)
        motion = reference.motion
        self.frames = np.arange(len(motion))
        forearms = self.robot.forearms if isinstance(self.robot, ArmRig) else {}
        self.solvers = [
            HandSolver(model, side, reference, rig.collisions, forearms) for side in rig.sides
        ]
        self.surfaces = [SampledSurface(body) for body in reference.bodies]
        self.recorded = motion.hand_poses()
        """The recorded hand poses, (T, H, 7 + J)."""
        self.landmarks = self.landmarks_of(self.recorded)
        """The recorded hands' landmarks in the world frame, (T, H, landmarks, 3)."""
        self.distances = self._distances()
        """The metres from each of those landmarks to each body, (T, H, landmarks, B)."""
        self.gaps = np.where(motion.touched_bodies, 0, self.distances.min(2))
        """The metres from each recorded hand to each body, (T, H, B)."""
        passive = PassiveObjects(reference, rig.collisions)
        self.supported = supported = np.array([passive.supported(f) for f in range(len(motion))])
        """Whether each body would stay up by itself, (T, B)."""
        self.starts_at_rest = supported[0, : reference.roots]
        self.start = motion.object_poses()[0, : reference.roots]
        """The free bodies' first poses, raised out of their supports, (roots, 7)."""
        self.start[:, 2] += passive.stage_penetration(0) * self.starts_at_rest
        self.cfg = clip.cfg
        self.observes_objects = clip.cfg.plan_anchor
        """Whether the plan may read the objects' poses, for anchoring and feedback."""
        self.on_support = np.array([passive.touching_stage(f) for f in range(len(motion))])
        """Whether each body touches a support or the ground, (T, B)."""
        self.max_mppe = solved_mppe_cm(still_mppe_cm(motion)) / 100
        """The largest MPPE of a plan that solves the clip, in metres."""
        self.hardly_moves = self.max_mppe < _MIN_MPPE
        self.recorded_frames = clip.recorded_frames
        self.holds = find_holds(self.gaps, motion.object_poses(), supported)
        settled = passive.release(0, _LEAVING_STEPS)
        stays = mppe_between(settled, motion.object_poses()[0]) < _MAX_SETTLING
        untouched = self.gaps[0].min(0) > _OUT_OF_REACH
        self.topples = (supported[0] | untouched) & ~stays
        """Whether each body, held by no hand at the start, rolls or falls from there, (B,)."""
        self.path, hinge_pos = self._feasible_path(settled, supported[0] & stays)
        """The bodies' feasible poses, settled at rest and smoothed in motion, (T, B, 7)."""
        on_path = replace(
            motion,
            object_pos=self.path[..., :3],
            object_quat=self.path[..., 3:],
            hinge_pos=hinge_pos,
        )
        self.feasible_motion = resolve_penetration(self.solvers, on_path)
        """The motion with the bodies on that path, and with the hands outside them."""
        self.feasible = self.feasible_motion.hand_poses()
        """The nearest hand poses that are in range and free of penetration, (T, H, 7 + J)."""
        self.root_of = np.arange(len(reference.bodies)).clip(max=reference.roots - 1)
        """The free body that each body is, or is hinged to, (B,)."""

    def landmarks_of(self, poses: np.ndarray) -> np.ndarray:
        """Return the landmarks of (T, H, 7 + J) hand poses, (T, H, landmarks, 3)."""
        points = np.zeros((*poses.shape[:2], len(self.solvers[0].links), 3))
        for frame, hand in np.ndindex(poses.shape[:2]):
            self.solvers[hand].set_pose(poses[frame, hand])
            points[frame, hand] = self.solvers[hand].points()
        return points

    def hinge_velocities(self, frames: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return the velocities of (frames, n, 3) points on the lid, per rad/s of its hinge."""
        return np.cross(self.hinge_axes(frames)[:, None], points - self.path[frames, 1, None, :3])

    def hinge_axes(self, frames: np.ndarray) -> np.ndarray:
        """Return the hinge's axis in the world frame, (frames, 3)."""
        assert self.reference.hinge
        return rotate(self.path[frames, 1, 3:], self.reference.hinge.axis)

    def nearness(self) -> np.ndarray:
        """Return 1 for a hand at a free body or its lid, down to 0 far away, (T, H, roots)."""
        gaps = self.gaps.min(2, keepdims=True) if self.reference.hinge else self.gaps
        return gaussian_filter1d(1 - smoothstep(gaps, *_NEAR_AND_FAR), 2, axis=0, mode="nearest")

    def start_anchor(self) -> np.ndarray:
        """Return how far each hand's start moves with each free body, (H, roots)."""
        # Even a blind plan must start with a held object in the hand.
        near = self.nearness()[0] * (self.observes_objects | ~self.starts_at_rest)
        return near / np.maximum(near.sum(1, keepdims=True), 1)

    def _distances(self) -> np.ndarray:
        motion, distances = self.reference.motion, []
        for body, surface in enumerate(self.surfaces):
            axes = as_rotation(motion.object_quat[:, body]).as_matrix()[:, None]
            points_b = (self.landmarks - motion.object_pos[:, body, None, None]) @ axes
            distances.append(surface.distances(points_b, limit=0.3))
        return np.stack(distances, -1)

    def _feasible_path(
        self, settled: np.ndarray, lying: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        motion = self.reference.motion
        recorded = motion.object_poses()
        path = np.stack(
            [smooth_poses(poses, _SMOOTHING_STEPS) for poses in recorded.swapaxes(0, 1)], 1
        )
        hinge_pos = smooth(motion.hinge_pos, _SMOOTHING_STEPS)
        # A tracked pose is seldom one in which the object can lie: it tips or drops a little.
        for body in np.flatnonzero(lying):
            starts = [hold.start for hold in self.holds if hold.body == body]
            if starts:
                path[:, body] = _ease_from_rest(settled[body], path[:, body], starts[0])
        return path, hinge_pos


def _ease_from_rest(rest: np.ndarray, path: np.ndarray, start: int) -> np.ndarray:
    """Return (T, 7) poses that stay at `rest` until frame `start`, and then ease into `path`."""
    frames, from_rest = np.arange(len(path)), np.tile(rest, (len(path), 1))
    from_rest[start:, :3] += path[start:, :3] - path[start, :3]
    return blend_poses(from_rest, path, smoothstep(frames, start, start + _LEAVING_STEPS))
