"""Forward and inverse kinematics of floating hands in plain MuJoCo, ignoring collisions."""

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from unilab_chord.hands.morphology import MIN_JOINT_SPACING
from unilab_chord.hands.rig import Rig
from unilab_chord.scene.geometry import as_quat
from unilab_chord.scene.reference import Motion

_JOINT_WEIGHT = 0.1
"""The weight of other keypoints beside a fingertip's 1. Hands differ, so not all can be met."""
_DAMPING, _MAX_STEP, _TOLERANCE, _MAX_ITERATIONS = 1e-6, 0.3, 1e-4, 100


class HandKinematics:
    """A compiled rig that can be posed. `slides`, `balls` and `fingers` are joint IDs, (H, ·)."""

    def __init__(self, rig: Rig, model: mujoco.MjModel | None = None) -> None:
        """`model` is a scene that holds the rig. By default the rig is compiled alone."""
        self.rig = rig
        self.model = model or rig.mjspec.copy().compile()
        self.data = mujoco.MjData(self.model)
        self.slides, self.balls, self.fingers = (
            np.array([self.model.joint(name).id for name in names]).reshape(len(rig.sides), -1)
            for names in (rig.slides, rig.balls, rig.fingers)
        )
        qpos, dof = self.model.jnt_qposadr, self.model.jnt_dofadr
        self._addresses = qpos[self.slides], qpos[self.balls] + np.arange(4), qpos[self.fingers]
        self.dofs = np.hstack([dof[self.slides], dof[self.balls] + np.arange(3), dof[self.fingers]])
        """The degrees of freedom of each wrist and its joints, (H, 6 + J)."""

    @property
    def finger_pos(self) -> np.ndarray:
        """The joints' current angles, (H, J)."""
        return self.data.qpos[self._addresses[2]]

    def body_ids(self, *names: str) -> np.ndarray:
        """Return the IDs of links that the spec names, (H, names)."""
        ids = [self.model.body(name).id for name in self.rig.named(*names)]
        return np.reshape(ids, (-1, len(names)))

    def set_pose(self, wrist_pos: np.ndarray, wrist_quat: np.ndarray, angles: np.ndarray) -> None:
        qpos, (slides, balls, fingers) = self.data.qpos, self._addresses
        qpos[slides], qpos[balls], qpos[fingers] = wrist_pos, wrist_quat, angles
        mujoco.mj_kinematics(self.model, self.data)
        mujoco.mj_comPos(self.model, self.data)

    def set_frame(self, motion: Motion, frame: int) -> None:
        self.set_pose(motion.wrist_pos[frame], motion.wrist_quat[frame], motion.finger_pos[frame])

    def points_w(self, bodies: np.ndarray, points_b: np.ndarray) -> np.ndarray:
        """Return the world positions of (..., 3) points that are fixed in their (...) bodies."""
        axes = self.data.xmat.reshape(-1, 3, 3)[bodies]
        return self.data.xpos[bodies] + (axes @ points_b[..., None])[..., 0]

    def finger_jacobians(self, bodies: np.ndarray, points_w: np.ndarray) -> np.ndarray:
        """Return how points on (H, n) `bodies` move with their hand's joints, (H, n, 3, J)."""
        whole = np.zeros((*bodies.shape, 3, self.model.nv))
        for index in np.ndindex(bodies.shape):
            mujoco.mj_jac(self.model, self.data, whole[index], None, points_w[index], bodies[index])
        return np.take_along_axis(whole, self.dofs[:, None, None, 6:], -1)

    def slot_bodies(self, motion: Motion, frame: int) -> np.ndarray:
        """Return the link of each contact slot, (H, S): the one it names, or else the nearest."""
        names = self.rig.spec.contact_links
        links = self.body_ids(*names)
        if set(motion.slot_links) <= set(names):
            return links[:, [names.index(name) for name in motion.slot_links]]
        offsets = motion.contact_pos[frame][:, :, None] - self.data.xipos[links][:, None]
        return np.take_along_axis(links, np.linalg.norm(offsets, axis=-1).argmin(-1), 1)


def find_landmarks(hand: HandKinematics) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the *landmarks* of a one-handed rig: its points that match human keypoints.

    They are the wrist, and each digit's tip and last three distinct joints. The results are their
    keypoint indices, their bodies, and their positions in those bodies.
    """
    model, spec = hand.model, hand.rig.spec

    def are_distinct(body: int, other: int) -> bool:
        first, second = hand.data.xanchor[model.body_jntadr[[body, other]]]
        return bool(np.linalg.norm(first - second) > MIN_JOINT_SPACING)

    palm = hand.body_ids(spec.palm).item()
    wrist, *tips = hand.rig.points[0]
    found = [(0, palm, wrist)]
    for digit, (link, tip) in enumerate(zip(spec.fingertips, tips, strict=True)):
        body = hand.body_ids(link).item()
        chain = [(body, tip)]
        while body != palm and len(chain) < 4:
            if model.body_jntnum[body] and (len(chain) == 1 or are_distinct(body, chain[-1][0])):
                chain.append((body, model.jnt_pos[model.body_jntadr[body]]))
            body = model.body_parentid[body]
        found += [(4 * digit + 4 - from_tip, *place) for from_tip, place in enumerate(chain)]
    keypoints, bodies, points_b = map(np.array, zip(*found, strict=True))
    return keypoints, bodies, points_b


def is_fingertip(keypoints: np.ndarray) -> np.ndarray:
    """Return whether each of some keypoint indices is a fingertip's."""
    return (keypoints % 4 == 0) & (keypoints > 0)


def solve_ik(
    hand: HandKinematics,
    bodies: np.ndarray,
    points_b: np.ndarray,
    targets_w: np.ndarray,
    weights: np.ndarray,
    move_wrist: bool = False,
) -> None:
    """Move a one-handed rig, within its limits, until points on its `bodies` meet the targets."""
    model, data = hand.model, hand.data
    (transmission,) = hand.rig.transmissions
    size = 6 + len(transmission.motors)
    to_dofs = np.eye(model.nv, size)  # The wrist's six come first.
    to_dofs[hand.dofs[0, 6:], 6:] = transmission.coupling
    max_step = np.full(size, _MAX_STEP if move_wrist else 1e-12)
    jacobians, scratch = np.zeros((len(bodies), 3, model.nv)), np.zeros((size, size + 7))
    for _ in range(_MAX_ITERATIONS):
        points = hand.points_w(bodies, points_b)
        for jacobian, point, body in zip(jacobians, points, bodies, strict=True):
            mujoco.mj_jac(model, data, jacobian, None, point, body)
        rows = (weights[:, None, None] * jacobians).reshape(-1, model.nv) @ to_dofs
        errors = (weights[:, None] * (points - targets_w)).ravel()
        lower, upper, step = -max_step, max_step.copy(), np.zeros(size)
        to_limits = transmission.limits - transmission.to_motors(hand.finger_pos[0])
        lower[6:], upper[6:] = to_limits.clip(-_MAX_STEP, _MAX_STEP)
        hessian = rows.T @ rows + _DAMPING * np.eye(size)
        # MuJoCo's stopping rule is absolute, and squared millimetres are small numbers.
        mujoco.mju_boxQP(step, scratch, None, 1e6 * hessian, 1e6 * rows.T @ errors, lower, upper)
        mujoco.mj_integratePos(model, data.qpos, to_dofs @ step, 1)
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        if np.abs(step).max() < _TOLERANCE:
            break


def retarget(
    hand: HandKinematics, keypoints_w: np.ndarray, wrist: tuple[np.ndarray, np.ndarray] | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return wrist positions, wrist quaternions and joint angles for (T, 21, 3) keypoints.

    The wrist follows the positions and quaternions in `wrist`, or is solved for if that is None.
    """
    (transmission,) = hand.rig.transmissions
    angles = transmission.to_joints(transmission.limits.T @ [0.7, 0.3])
    hand.set_pose(np.zeros(3), np.array([1.0, 0, 0, 0]), angles)
    used, bodies, points_b = find_landmarks(hand)
    weights = np.where(is_fingertip(used), 1, _JOINT_WEIGHT)
    at_rest = hand.points_w(bodies, points_b)
    # The wrist and the knuckles hardly move in the palm's frame, so they give its first guess.
    rigid = np.where((used == 0) | (used % 4 == 1), 1, 0.01)
    palm, poses = bodies[0], []
    for frame, targets in enumerate(keypoints_w[:, used]):
        if wrist is None:
            turn = Rotation.align_vectors(targets - targets[0], at_rest - at_rest[0], rigid)[0]
            hand.set_pose(targets[0] - turn.apply(at_rest[0]), as_quat(turn), angles)
        else:
            hand.set_pose(wrist[0][frame], wrist[1][frame], angles)
        solve_ik(hand, bodies, points_b, targets, weights, move_wrist=wrist is None)
        angles = hand.finger_pos[0]
        poses.append((hand.data.xpos[palm].copy(), hand.data.xquat[palm].copy(), angles))
    wrist_pos, wrist_quat, finger_pos = map(np.array, zip(*poses, strict=True))
    return wrist_pos, wrist_quat, finger_pos
