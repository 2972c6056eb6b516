"""Inverse kinematics for one hand that keeps out of itself, the other hand, objects and table.

A *pose* is the wrist's position and quaternion in the world, then the fingers' angles, (7 + J,).
A *step* is the wrist's shift in the world, its turn in its own frame, then the fingers', (6 + J,).
"""

from dataclasses import dataclass, replace

import mujoco
import numpy as np
from scipy.linalg import block_diag

from unilab_chord.hands.kinematics import PosedHands
from unilab_chord.hands.models import HandModel
from unilab_chord.hands.retargeting import landmarks
from unilab_chord.hands.rig import Rig
from unilab_chord.physics.surfaces import Collisions
from unilab_chord.reference import Motion, Reference
from unilab_chord.scene import HINGE, add_objects, add_stage, body_name

SENSED_GAP = 0.01
"""Metres. Surfaces that are farther from the hand than this make no contact."""
OBSTACLE, ITSELF = -1, -2
"""What a hand touches if not an object: a support, the ground or the other hand; its own link."""

_MOST_SHIFT, _MOST_TURN, _SETTLED = 0.02, 0.25, 1e-3
_ACTIVE_SET_ROUNDS = 3
_OTHER = "other/"
_PERMUTATION_SIGN = np.cross(np.eye(3)[:, None], np.eye(3)).reshape(9, 3)


@dataclass(frozen=True)
class Contacts:
    """The hand's shapes that are in or near something, one row for each pair of points."""

    link: np.ndarray
    body: np.ndarray
    """The index of the object's body, or `OBSTACLE` or `ITSELF`."""
    other_link: np.ndarray
    """The link that is touched, where that is the hand's own, and otherwise the world body."""
    pos: np.ndarray
    normal: np.ndarray
    """From the hand into what it touches."""
    gap: np.ndarray
    """Metres; negative where they overlap."""

    @property
    def depth(self) -> float:
        return -float(self.gap.min(initial=0))


@dataclass(frozen=True)
class Goal:
    """Weighted errors, whose squares are summed."""

    points: np.ndarray
    """Where the landmarks should be, (landmarks, 3)."""
    point_weights: np.ndarray
    pose: np.ndarray
    pose_weights: np.ndarray
    """Laid out as a step."""
    overlap_weight: float = 6.0
    clearance: float = 0.0
    """Metres to keep from the objects, at most `SENSED_GAP`."""


class HandSolver:
    def __init__(
        self, model: HandModel, side: str, reference: Reference, collisions: Collisions
    ) -> None:
        collisions = replace(collisions, solid_supports=True, whole_objects=True)
        rigs = {s: Rig(model, (s,), collisions=collisions) for s in reference.motion.sides}
        rig = rigs.pop(side)
        self.hand = hand = PosedHands(rig, _scene(rig, list(rigs.values()), reference))
        self._others = {s: _pose_addresses(hand.model, other) for s, other in rigs.items()}
        self._model, self._data, self._reference = hand.model, hand.data, reference
        (self.motors,) = rig.motors
        self.size = 6 + len(model.spec.joints)
        self._to_step = block_diag(np.eye(6), self.motors.spread)
        """From a move of the wrist and the motors, to a step."""
        half_open = self.motors.angles([0.7, 0.3] @ self.motors.limits)
        self.set_pose(np.concatenate([[0, 0, 0, 1, 0, 0, 0], half_open]))
        self.keypoints, self.links, self._points_b = landmarks(hand)
        """Which human keypoint each landmark stands for, and the link that carries it."""
        self.tips = np.flatnonzero((self.keypoints % 4 == 0) & (self.keypoints > 0))
        """The landmarks that are fingertips, thumb first."""
        self.knuckles = np.append(self.tips[1:], len(self.links)) - 1
        """Of each digit's landmarks, the one nearest the palm."""
        first_dofs = hand.model.jnt_dofadr
        self._dofs = np.concatenate(
            [
                first_dofs[hand.slides[0]],
                first_dofs[hand.balls[0]] + np.arange(3),
                first_dofs[hand.fingers[0]],
            ]
        )
        self.moves = _ancestry(hand.model)[:, hand.model.dof_bodyid[self._dofs]].astype(float)
        """1 where a part of a step moves a link, and otherwise 0, (links, 6 + J)."""
        self._root = hand.model.body_rootid[self.links[0]]
        self._body_of_geom = np.full(hand.model.ngeom, OBSTACLE)
        for index in range(len(reference.bodies)):
            owned = hand.model.geom_bodyid == hand.model.body(body_name(index)).id
            self._body_of_geom[owned] = index
        self._on_hand = hand.model.body_rootid[hand.model.geom_bodyid] == self._root
        self._body_of_geom[self._on_hand] = ITSELF
        freedoms = self._to_step.shape[1]
        self._scratch = np.zeros((freedoms, freedoms + 7))
        self._longest_step = np.repeat([_MOST_SHIFT, _MOST_TURN], [3, freedoms - 3])

    def place_scene(self, motion: Motion, frame: int) -> None:
        """Pose the objects and the other hand. It takes effect at the next `set_pose`."""
        for root in range(self._reference.roots):
            pose = motion.object_pos[frame, root], motion.object_quat[frame, root]
            self._data.joint(body_name(root)).qpos = np.concatenate(pose)
        if self._reference.hinge:
            self._data.joint(HINGE).qpos = motion.hinge_pos[frame]
        for side, addresses in self._others.items():
            at = frame, motion.sides.index(side)
            parts = motion.wrist_pos[at], motion.wrist_quat[at], motion.finger_pos[at]
            self._data.qpos[addresses] = np.concatenate(parts)

    def sense_within(self, gap: float) -> None:
        """Make contacts of all that is within `gap` metres, in place of `SENSED_GAP`."""
        self._model.geom_margin[self._on_hand] = gap
        self._model.body_margin[self._model.geom_bodyid[self._on_hand]] = gap

    def set_pose(self, pose: np.ndarray) -> None:
        self.hand.pose(pose[:3], pose[3:7], pose[7:])

    def feasible(self, pose: np.ndarray) -> np.ndarray:
        """With the fingers within their ranges, and as their couplings have them."""
        return np.concatenate([pose[:7], self.motors.feasible(pose[7:])])

    def points(self) -> np.ndarray:
        """Where the landmarks are now, (landmarks, 3)."""
        return self.hand.points_w(self.links, self._points_b)

    def contacts(self) -> Contacts:
        mujoco.mj_collision(self._model, self._data)
        found = self._data.contact
        first, second = found.geom.T
        hand_first = self._on_hand[first]
        touched = np.where(hand_first, second, first)
        return Contacts(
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
        """How far (n, 3) points on `links` move `along` directions for a step, (n, 6 + J).

        The motion is relative to the `base` links, by default the world. With forces for
        directions, these are the efforts that exert them.
        """
        levers = points - self._data.subtree_com[self._root]
        moments = (levers[:, :, None] * along[:, None]).reshape(-1, 9) @ _PERMUTATION_SIGN
        wrenches = np.concatenate([moments, along], 1)
        return wrenches @ self._data.cdof[self._dofs].T * (self.moves[links] - self.moves[base])

    def solve(self, start: np.ndarray, goal: Goal, iterations: int) -> np.ndarray:
        """Gauss-Newton from `start`, within the joints' ranges. The hand is left in the result."""
        pose = self.feasible(start)
        used = np.flatnonzero(goal.point_weights)
        links = self.links[used].repeat(3)
        axes = (goal.point_weights[used, None, None] * np.eye(3)).reshape(-1, 3)
        stiffness = goal.pose_weights**2
        springs, weights, wanted = (
            np.diag(stiffness),
            goal.point_weights[used, None],
            goal.points[used],
        )
        self.set_pose(pose)
        for _ in range(iterations):
            points = self.points()[used]
            rows = self.jacobian(links, points.repeat(3, 0), axes)
            errors = (weights * (points - wanted)).ravel()
            curvature = rows.T @ rows + springs
            slope = rows.T @ errors + stiffness * difference(pose, goal.pose)
            step = self._step_outside(pose, goal, curvature, slope)
            pose = moved(pose, step)
            self.set_pose(pose)
            if max(10 * np.abs(step[:3]).max(), np.abs(step[3:]).max()) < _SETTLED:
                break
        return pose

    def _step_outside(
        self, pose: np.ndarray, goal: Goal, curvature: np.ndarray, slope: np.ndarray
    ) -> np.ndarray:
        """The best step, with a penalty on just those contacts that would overlap after it."""
        contacts = self.contacts()
        closing = self.jacobian(contacts.link, contacts.pos, contacts.normal, contacts.other_link)
        rows = goal.overlap_weight * closing
        overlaps = goal.overlap_weight * (goal.clearance * (contacts.body >= 0) - contacts.gap)
        to_step, motors = self._to_step, self.motors
        rows, curvature, slope = rows @ to_step, to_step.T @ curvature @ to_step, slope @ to_step
        lower, upper, step = -self._longest_step, self._longest_step.copy(), np.zeros(len(slope))
        room = motors.limits - motors.positions(pose[7:])
        lower[6:], upper[6:] = room.clip(-_MOST_TURN, _MOST_TURN)
        active = overlaps > 0
        for _ in range(_ACTIVE_SET_ROUNDS):
            # MuJoCo's stopping rule is absolute, and squared millimetres are small numbers.
            pushing = rows[active]
            hessian = 1e6 * (curvature + pushing.T @ pushing)
            gradient = 1e6 * (slope + overlaps[active] @ pushing)
            mujoco.mju_boxQP(step, self._scratch, None, hessian, gradient, lower, upper)
            entering = (overlaps + rows @ step > 0) & ~active
            if not entering.any():
                break
            active |= entering
        return to_step @ step


def step_weights(size: int, shift: float, turn: float, fingers: float) -> np.ndarray:
    return np.repeat([shift, turn, fingers], [3, 3, size - 6])


def moved(pose: np.ndarray, step: np.ndarray) -> np.ndarray:
    quat = pose[3:7].copy()
    mujoco.mju_quatIntegrate(quat, step[3:6], 1)
    return np.concatenate([pose[:3] + step[:3], quat, pose[7:] + step[6:]])


def difference(pose: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The step that leads from `other` to `pose`."""
    turn = np.zeros(3)
    mujoco.mju_subQuat(turn, pose[3:7], other[3:7])
    return np.concatenate([pose[:3] - other[:3], turn, pose[7:] - other[7:]])


def hand_poses(motion: Motion) -> np.ndarray:
    """(T, H, 7 + J)."""
    return np.concatenate([motion.wrist_pos, motion.wrist_quat, motion.finger_pos], -1)


def _scene(rig: Rig, others: list[Rig], reference: Reference) -> mujoco.MjModel:
    """The hand among all else, which touches it and nothing but it."""
    scene = rig.mjspec.copy()
    own = [geom for geom in scene.geoms if geom.contype]
    for other in others:
        scene.attach(other.mjspec.copy(), frame=scene.worldbody.add_frame(), prefix=_OTHER)
    add_objects(scene, reference, rig.collisions, detailed=False)
    add_stage(scene, reference.supports, rig.collisions)
    for geom in scene.geoms:
        geom.contype, geom.conaffinity = 0, int(geom.contype != 0)
    for geom in own:
        geom.contype, geom.conaffinity = 1, int(rig.collisions.self_collision)
        geom.margin = SENSED_GAP
    scene.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_MULTICCD
    return scene.compile()


def _pose_addresses(model: mujoco.MjModel, other: Rig) -> np.ndarray:
    """Where the other hand's pose is among the scene's coordinates, (7 + J,)."""
    slides, balls, fingers = (
        np.array([model.joint(_OTHER + name).qposadr[0] for name in names])
        for names in (other.slides, other.balls, other.fingers)
    )
    return np.concatenate([slides, balls + np.arange(4), fingers])


def _ancestry(model: mujoco.MjModel) -> np.ndarray:
    """Whether the body of each column is the body of each row, or carries it."""
    carried = np.eye(model.nbody, dtype=bool)
    for body in range(1, model.nbody):
        carried[body] |= carried[model.body_parentid[body]]
    return carried
