"""Collision-aware inverse kinematics for one hand, and its use to refine a whole motion.

Poses, (7 + J,), and steps, (6 + J,), are laid out as in `scene.geometry`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import mujoco
import numpy as np
from scipy.linalg import block_diag

from unilab_chord.hands.arms import Forearm
from unilab_chord.hands.kinematics import HandKinematics, find_landmarks, is_fingertip
from unilab_chord.hands.models import HandModel
from unilab_chord.hands.rig import Rig
from unilab_chord.scene.building import Collisions, add_objects, add_stage, body_name, pose_objects
from unilab_chord.scene.geometry import smooth, smooth_poses
from unilab_chord.scene.reference import Motion, Reference

CONTACT_MARGIN = 0.01
"""Surfaces within this many metres of the hand make contacts."""
OBSTACLE, OWN_LINK = -1, -2
"""These stand for a contact's body if it is the stage or the other hand, or the hand itself."""

_MAX_SHIFT, _MAX_TURN, _TOLERANCE = 0.02, 0.25, 1e-3
_ACTIVE_SET_ROUNDS = 3
_OTHER_HAND = "other/"
_LEVI_CIVITA = np.cross(np.eye(3)[:, None], np.eye(3)).reshape(9, 3)
_SMOOTHING_SECONDS = 0.04
_JOINT_WEIGHT = 0.3
"""The weight of other keypoints beside a fingertip's 1. Hands differ, so not all can be met."""
_MAX_PULL = 0.015
"""A keypoint's pull saturates at this many metres, or a link would tunnel through an object."""
_TOLERATED_DEPTH = 0.001
_ESCAPE_ATTEMPTS, _SEPARATION_STEPS = 6, 3


@dataclass(frozen=True)
class HandContacts:
    """The hand's contacts within the margin, with one row for each."""

    link: np.ndarray
    body: np.ndarray
    """The index of the object's body, or `OBSTACLE` or `OWN_LINK`."""
    other_link: np.ndarray
    """The link that is touched, if it is the hand's own, and otherwise the world body."""
    pos: np.ndarray
    normal: np.ndarray
    """The unit normal, from the hand into what it touches."""
    gap: np.ndarray
    """The signed distance, in metres, which is negative for an overlap."""

    @property
    def depth(self) -> float:
        """The deepest penetration, in metres, or 0."""
        return -float(self.gap.min(initial=0))


@dataclass(frozen=True)
class IkGoal:
    """The weighted errors whose squares the solver minimises."""

    points: np.ndarray
    """The landmarks' target positions, (landmarks, 3)."""
    point_weights: np.ndarray
    pose: np.ndarray
    pose_weights: np.ndarray
    """The weights on the distance from `pose`, laid out as a step."""
    overlap_weight: float = 6.0
    clearance: float = 0.0
    """The distance to keep from the objects, in metres, up to `CONTACT_MARGIN`."""


class HandSolver:
    """Inverse kinematics that keeps a hand out of itself, the other hand, objects and supports."""

    def __init__(
        self,
        model: HandModel,
        side: str,
        reference: Reference,
        collisions: Collisions,
        forearms: Mapping[str, Forearm] | None = None,
    ) -> None:
        """Any `forearms`, by side, are kept out of the supports and out of each other."""
        collisions = replace(collisions, solid_supports=True, exact_object_hulls=True)
        rigs = {s: Rig(model, (s,), collisions=collisions) for s in reference.motion.sides}
        rig = rigs.pop(side)
        scene = _compile_scene(rig, list(rigs.values()), reference, forearms or {})
        self.hand = hand = HandKinematics(rig, scene)
        self._others = {s: _pose_addresses(hand.model, other) for s, other in rigs.items()}
        self._model, self._data = hand.model, hand.data
        (self._transmission,) = rig.transmissions
        self.size = 6 + len(model.spec.joints)
        self._to_step = block_diag(np.eye(6), self._transmission.coupling)
        """The map from a motion of the wrist and the motors to a step, (6 + J, 6 + M)."""
        half_open = self._transmission.to_joints([0.7, 0.3] @ self._transmission.limits)
        self.set_pose(np.concatenate([[0, 0, 0, 1, 0, 0, 0], half_open]))
        self.keypoints, self.links, self._points_b = find_landmarks(hand)
        """Each landmark's human keypoint, its link, and its position in that link."""
        self.tips = np.flatnonzero(is_fingertip(self.keypoints))
        """The indices of the landmarks that are fingertips, thumb first."""
        self.knuckles = np.append(self.tips[1:], len(self.links)) - 1
        """The index of each digit's landmark that is nearest to the palm."""
        (self._dofs,) = hand.dofs
        self.moves = _ancestry(hand.model)[:, hand.model.dof_bodyid[self._dofs]].astype(float)
        """Whether each component of a step moves each link, as 1 or 0, (links, 6 + J)."""
        self._root = hand.model.body_rootid[self.links[0]]
        self._body_of_geom = np.full(hand.model.ngeom, OBSTACLE)
        for index in range(len(reference.bodies)):
            owned = hand.model.geom_bodyid == hand.model.body(body_name(index)).id
            self._body_of_geom[owned] = index
        self._on_hand = hand.model.body_rootid[hand.model.geom_bodyid] == self._root
        self._body_of_geom[self._on_hand] = OWN_LINK
        variables = self._to_step.shape[1]
        self._scratch = np.zeros((variables, variables + 7))
        self._max_step = np.repeat([_MAX_SHIFT, _MAX_TURN], [3, variables - 3])

    def set_scene(self, motion: Motion, frame: int) -> None:
        """Pose the objects and the other hand. It takes effect at the next `set_pose`."""
        pose_objects(self._data, motion, frame)
        for side, addresses in self._others.items():
            at = frame, motion.sides.index(side)
            parts = motion.wrist_pos[at], motion.wrist_quat[at], motion.finger_pos[at]
            self._data.qpos[addresses] = np.concatenate(parts)

    def set_contact_margin(self, gap: float) -> None:
        """Make contacts of all that is within `gap` metres, in place of `CONTACT_MARGIN`."""
        self._model.geom_margin[self._on_hand] = gap
        self._model.body_margin[self._model.geom_bodyid[self._on_hand]] = gap

    def set_pose(self, pose: np.ndarray) -> None:
        self.hand.set_pose(pose[:3], pose[3:7], pose[7:])

    def feasible(self, pose: np.ndarray) -> np.ndarray:
        """Return the pose with its joints within their ranges and their couplings."""
        return np.concatenate([pose[:7], self._transmission.project(pose[7:])])

    def points(self) -> np.ndarray:
        """Return the landmarks' current world positions, (landmarks, 3)."""
        return self.hand.points_w(self.links, self._points_b)

    def contacts(self) -> HandContacts:
        mujoco.mj_collision(self._model, self._data)
        found = self._data.contact
        first, second = found.geom.T
        hand_first = self._on_hand[first]
        touched = np.where(hand_first, second, first)
        return HandContacts(
            link=self._model.geom_bodyid[np.where(hand_first, first, second)],
            body=self._body_of_geom[touched],
            other_link=self._model.geom_bodyid[touched] * self._on_hand[touched],
            pos=found.pos.copy(),
            normal=found.frame[:, :3] * np.where(hand_first, 1.0, -1.0)[:, None],
            gap=found.dist.copy(),
        )

    def jacobian(
        self, links: np.ndarray, points: np.ndarray, along: np.ndarray, base: np.ndarray | int = 0
    ) -> np.ndarray:
        """Return the motion of (n, 3) points on `links` `along` directions per step, (n, 6 + J).

        It is relative to the `base` links, by default the world. With forces for directions, the
        rows are the efforts that exert them.
        """
        levers = points - self._data.subtree_com[self._root]
        moments = (levers[:, :, None] * along[:, None]).reshape(-1, 9) @ _LEVI_CIVITA
        wrenches = np.concatenate([moments, along], 1)
        return wrenches @ self._data.cdof[self._dofs].T * (self.moves[links] - self.moves[base])

    def solve(self, start: np.ndarray, goal: IkGoal, iterations: int) -> np.ndarray:
        """Run Gauss-Newton from `start`, within the joints' ranges, and leave the hand there."""
        pose = self.feasible(start)
        used = np.flatnonzero(goal.point_weights)
        links = self.links[used].repeat(3)
        axes = (goal.point_weights[used, None, None] * np.eye(3)).reshape(-1, 3)
        stiffness = goal.pose_weights**2
        springs = np.diag(stiffness)
        weights, wanted = goal.point_weights[used, None], goal.points[used]
        self.set_pose(pose)
        for _ in range(iterations):
            points = self.points()[used]
            rows = self.jacobian(links, points.repeat(3, 0), axes)
            errors = (weights * (points - wanted)).ravel()
            hessian = rows.T @ rows + springs
            gradient = rows.T @ errors + stiffness * step_between(pose, goal.pose)
            step = self._constrained_step(pose, goal, hessian, gradient)
            pose = integrate_step(pose, step)
            self.set_pose(pose)
            if max(10 * np.abs(step[:3]).max(), np.abs(step[3:]).max()) < _TOLERANCE:
                break
        return pose

    def _constrained_step(
        self, pose: np.ndarray, goal: IkGoal, hessian: np.ndarray, gradient: np.ndarray
    ) -> np.ndarray:
        """Return the best step, penalising just those contacts that would overlap after it."""
        contacts = self.contacts()
        closing = self.jacobian(contacts.link, contacts.pos, contacts.normal, contacts.other_link)
        rows = goal.overlap_weight * closing
        overlaps = goal.overlap_weight * (goal.clearance * (contacts.body >= 0) - contacts.gap)
        to_step, transmission = self._to_step, self._transmission
        rows, hessian, gradient = rows @ to_step, to_step.T @ hessian @ to_step, gradient @ to_step
        lower, upper, step = -self._max_step, self._max_step.copy(), np.zeros(len(gradient))
        to_limits = transmission.limits - transmission.to_motors(pose[7:])
        lower[6:], upper[6:] = to_limits.clip(-_MAX_TURN, _MAX_TURN)
        active = overlaps > 0
        for _ in range(_ACTIVE_SET_ROUNDS):
            # MuJoCo's stopping rule is absolute, and squared millimetres are small numbers.
            pushing = rows[active]
            quadratic = 1e6 * (hessian + pushing.T @ pushing)
            linear = 1e6 * (gradient + overlaps[active] @ pushing)
            mujoco.mju_boxQP(step, self._scratch, None, quadratic, linear, lower, upper)
            entering = (overlaps + rows @ step > 0) & ~active
            if not entering.any():
                break
            active |= entering
        return to_step @ step


def step_weights(size: int, shift: float, turn: float, fingers: float) -> np.ndarray:
    """Lay out one weight each for the translation, the rotation and the joints as a step."""
    return np.repeat([shift, turn, fingers], [3, 3, size - 6])


def integrate_step(pose: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Add one step to one pose. For a single pose, MuJoCo is faster than `add_steps`."""
    quat = pose[3:7].copy()
    mujoco.mju_quatIntegrate(quat, step[3:6], 1)
    return np.concatenate([pose[:3] + step[:3], quat, pose[7:] + step[6:]])


def step_between(pose: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return the step that leads from `other` to `pose`."""
    turn = np.zeros(3)
    mujoco.mju_subQuat(turn, pose[3:7], other[3:7])
    return np.concatenate([pose[:3] - other[:3], turn, pose[7:] - other[7:]])


def _compile_scene(
    rig: Rig, others: list[Rig], reference: Reference, forearms: Mapping[str, Forearm]
) -> mujoco.MjModel:
    """Compile a scene in which everything collides with the hand, and with nothing else."""
    scene = rig.mjspec.copy()
    own = [geom for geom in scene.geoms if geom.contype]
    for other in others:
        scene.attach(other.mjspec.copy(), frame=scene.worldbody.add_frame(), prefix=_OTHER_HAND)
    add_objects(scene, reference, rig.collisions, visual_meshes=False)
    add_stage(scene, reference.supports, rig.collisions)
    for geom in scene.geoms:
        geom.contype, geom.conaffinity = 0, int(geom.contype != 0)
    for geom in own:
        geom.contype, geom.conaffinity = 1, int(rig.collisions.self_collision)
        geom.margin = CONTACT_MARGIN
    for side, forearm in forearms.items():
        is_own = side in rig.sides
        palm = scene.body(f"{'' if is_own else _OTHER_HAND}{side}_{rig.spec.palm}")
        cylinder = palm.add_geom(type=mujoco.mjtGeom.mjGEOM_CYLINDER, fromto=forearm.ends.ravel())
        cylinder.size, cylinder.mass = [forearm.radius, 0, 0], 0
        cylinder.contype, cylinder.conaffinity = (2, 0) if is_own else (0, 2)
        cylinder.margin = CONTACT_MARGIN * is_own
    for geom in scene.worldbody.geoms:
        geom.conaffinity |= 2
    scene.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_MULTICCD
    return scene.compile()


def _pose_addresses(model: mujoco.MjModel, other: Rig) -> np.ndarray:
    """Return the addresses of the other hand's pose in `qpos`, (7 + J,)."""
    slides, balls, fingers = (
        np.array([model.joint(_OTHER_HAND + name).qposadr[0] for name in names])
        for names in (other.slides, other.balls, other.fingers)
    )
    return np.concatenate([slides, balls + np.arange(4), fingers])


def _ancestry(model: mujoco.MjModel) -> np.ndarray:
    """Return whether the body of each column is, or carries, the body of each row."""
    carried = np.eye(model.nbody, dtype=bool)
    for body in range(1, model.nbody):
        carried[body] |= carried[model.body_parentid[body]]
    return carried


def refine_motion(
    reference: Reference, model: HandModel, keypoints: Mapping[str, np.ndarray]
) -> Motion:
    """Make a retargeted motion smooth, within the joints' ranges and free of penetration.

    `keypoints` has the (T, 21, 3) keypoints of each side that was retargeted. A hand with none was
    recorded in the robot's own joints, and changes only where it must.
    """
    motion, poses = reference.motion, reference.motion.hand_poses()
    collisions = Collisions(self_collision=True, hull_vertices=None)
    for hand, side in enumerate(motion.sides):
        solver = HandSolver(model, side, reference, collisions)
        if side in keypoints:
            poses[:, hand] = _follow_keypoints(solver, motion, poses[:, hand], keypoints[side])
        else:
            poses[:, hand] = _nearest_free_poses(solver, motion, poses[:, hand])
        motion = motion.with_hand_poses(poses)
    return motion


def resolve_penetration(solvers: Sequence[HandSolver], motion: Motion) -> Motion:
    """Move each hand as little as possible to be in range and free of penetration."""
    poses = motion.hand_poses()
    for hand, solver in enumerate(solvers):
        poses[:, hand] = _nearest_free_poses(solver, motion, poses[:, hand])
        motion = motion.with_hand_poses(poses)
    return motion


def _nearest_free_poses(solver: HandSolver, motion: Motion, poses: np.ndarray) -> np.ndarray:
    """Return the nearest (T, 7 + J) poses that are in range and overlap nothing."""
    weights = step_weights(solver.size, 1.0, 0.1, 0.04)
    no_points = np.zeros((len(solver.links), 3))
    results, correction = [], np.zeros(solver.size)
    for frame, wanted in enumerate(poses):
        solver.set_scene(motion, frame)
        pose = solver.feasible(wanted)
        solver.set_pose(pose)
        if solver.contacts().depth > _TOLERATED_DEPTH:
            # Starting from the last frame's way out keeps each finger on the same side.
            goal = IkGoal(no_points, no_points[:, 0], wanted, weights, overlap_weight=12.0)
            pose = _escape(solver, integrate_step(wanted, correction), goal)
        correction = step_between(pose, wanted)
        results.append(pose)
    return np.array(results)


def _escape(solver: HandSolver, start: np.ndarray, goal: IkGoal) -> np.ndarray:
    """Solve for a free pose, backing off a hand that is stuck between two convex pieces."""
    tries = []
    for _ in range(_ESCAPE_ATTEMPTS):
        pose = _separate_digits(solver, solver.solve(start, goal, iterations=8), goal)
        tries.append((solver.contacts().depth, pose))
        if tries[-1][0] <= 1.5 * _TOLERATED_DEPTH:
            break
        points = solver.points()
        away = points[0] - points[solver.tips].mean(0)
        start = start.copy()
        start[:3] += 0.01 * (away / np.linalg.norm(away) + [0, 0, 0.5])
    return min(tries, key=lambda tried: tried[0])[1]


def _separate_digits(solver: HandSolver, pose: np.ndarray, goal: IkGoal) -> np.ndarray:
    """Take the shortest steps that end a hand's overlap with itself, and leave it there.

    Two parallel links have one contact, which moves to their bases once they are apart. A solver
    that is pulled towards a goal then steps back in, and backing the wrist off would not help.
    """
    unpulled = replace(goal, point_weights=np.zeros_like(goal.point_weights))
    for _ in range(_SEPARATION_STEPS):
        contacts = solver.contacts()
        if contacts.gap[contacts.body == OWN_LINK].min(initial=0) >= -_TOLERATED_DEPTH:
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
    regularization = step_weights(solver.size, 0.1, 0.02, 0.02) * np.sqrt(motion.fps / 30)
    poses, pose = [], _nearest_free_poses(solver, motion, wrists[:1])[0]
    for frame, wanted in enumerate(targets):
        solver.set_scene(motion, frame)
        step = step_between(wrists[frame], wrists[max(frame - 1, 0)])
        step[6:] = 0
        expected = pose = integrate_step(pose, step)
        solver.set_pose(pose)
        for _ in range(2 if frame else 8):
            distances = np.linalg.norm(wanted - solver.points(), axis=1)
            softened = weights * np.sqrt(_MAX_PULL / np.maximum(distances, _MAX_PULL))
            goal = IkGoal(wanted, softened, expected if frame else pose, regularization)
            pose = solver.solve(pose, goal, iterations=2)
        if solver.contacts().depth > 3 * _TOLERATED_DEPTH:
            pose = _escape(solver, pose, replace(goal, overlap_weight=12.0))
        poses.append(pose)
    return _nearest_free_poses(solver, motion, smooth_poses(np.array(poses), frames))
