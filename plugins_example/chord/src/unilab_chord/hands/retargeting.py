"""Inverse kinematics: from points on a human hand to a robot hand's pose."""

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from unilab_chord.hands.kinematics import PosedHands
from unilab_chord.reference import quaternions

HUMAN_KEYPOINTS = 21
"""The wrist, then base to tip of the thumb, index, middle, ring and little finger, four each."""

# Hands differ in size, so only the tips can be met; the other points choose among the solutions.
_JOINT_WEIGHT = 0.1
_DAMPING, _MAX_TURN, _SETTLED, _ITERATIONS = 1e-6, 0.3, 1e-4, 100


def reach(
    hand: PosedHands,
    bodies: np.ndarray,
    points_b: np.ndarray,
    targets_w: np.ndarray,
    weights: np.ndarray,
    move_wrist: bool = False,
) -> None:
    """Move a one-handed rig, within its limits, until points on its `bodies` meet the targets."""
    model, data = hand.model, hand.data
    (fingers,), (motors,) = hand.fingers, hand.rig.motors
    angles, size = model.jnt_qposadr[fingers], 6 + len(motors.each)
    to_dofs = np.eye(model.nv, size)  # the wrist's six come first
    to_dofs[model.jnt_dofadr[fingers], 6:] = motors.spread
    most = np.full(size, _MAX_TURN if move_wrist else 1e-12)
    jacobians, scratch = np.zeros((len(bodies), 3, model.nv)), np.zeros((size, size + 7))
    for _ in range(_ITERATIONS):
        points = hand.points_w(bodies, points_b)
        for jacobian, point, body in zip(jacobians, points, bodies, strict=True):
            mujoco.mj_jac(model, data, jacobian, None, point, body)
        rows = (weights[:, None, None] * jacobians).reshape(-1, model.nv) @ to_dofs
        errors = (weights[:, None] * (points - targets_w)).ravel()
        lower, upper, step = -most, most.copy(), np.zeros(size)
        room = motors.limits - motors.positions(data.qpos[angles])
        lower[6:], upper[6:] = room.clip(-_MAX_TURN, _MAX_TURN)
        curvature = rows.T @ rows + _DAMPING * np.eye(size)
        # MuJoCo's stopping rule is absolute, and squared millimetres are small numbers.
        mujoco.mju_boxQP(step, scratch, None, 1e6 * curvature, 1e6 * rows.T @ errors, lower, upper)
        mujoco.mj_integratePos(model, data.qpos, to_dofs @ step, 1)
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        if np.abs(step).max() < _SETTLED:
            break


def landmarks(hand: PosedHands) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which human keypoints a one-handed rig has, the bodies that carry them, and where on those.

    A finger's are its tip and its last three joints at distinct places.
    """
    model, spec = hand.model, hand.rig.spec
    palm = hand.bodies(spec.palm).item()
    wrist, *tips = hand.rig.points[0]
    found = [(0, palm, wrist)]
    for finger, (link, tip) in enumerate(zip(spec.fingertips, tips, strict=True)):
        body = hand.bodies(link).item()
        chain = [(body, tip)]
        while body != palm and len(chain) < 4:
            if model.body_jntnum[body] and (len(chain) == 1 or _apart(hand, body, chain[-1][0])):
                chain.append((body, model.jnt_pos[model.body_jntadr[body]]))
            body = model.body_parentid[body]
        found += [(4 * finger + 4 - back, *place) for back, place in enumerate(chain)]
    keypoints, bodies, points = map(np.array, zip(*found, strict=True))
    return keypoints, bodies, points


def retarget(
    hand: PosedHands, keypoints_w: np.ndarray, wrist: tuple[np.ndarray, np.ndarray] | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Wrist positions, wrist quaternions and finger angles for (T, 21, 3) keypoints.

    The wrist follows `wrist`, positions and quaternions, or is solved for if that is None.
    """
    model, data = hand.model, hand.data
    (motors,) = hand.rig.motors
    angles = motors.angles(motors.limits.T @ [0.7, 0.3])
    hand.pose(np.zeros(3), np.array([1.0, 0, 0, 0]), angles)
    used, bodies, points = landmarks(hand)
    weights = np.where((used % 4 == 0) & (used > 0), 1, _JOINT_WEIGHT)
    at_rest = hand.points_w(bodies, points)
    # The wrist and the knuckles hardly move in the palm's frame, so they give its first pose.
    rigid = np.where((used == 0) | (used % 4 == 1), 1, 0.01)
    palm, poses = hand.bodies(hand.rig.spec.palm).item(), []
    for frame, targets in enumerate(keypoints_w[:, used]):
        if wrist is None:
            turn = Rotation.align_vectors(targets - targets[0], at_rest - at_rest[0], rigid)[0]
            hand.pose(targets[0] - turn.apply(at_rest[0]), quaternions(turn), angles)
        else:
            hand.pose(wrist[0][frame], wrist[1][frame], angles)
        reach(hand, bodies, points, targets, weights, move_wrist=wrist is None)
        angles = data.qpos[model.jnt_qposadr[hand.fingers[0]]]
        poses.append((data.xpos[palm].copy(), data.xquat[palm].copy(), angles))
    position, quat, fingers = map(np.array, zip(*poses, strict=True))
    return position, quat, fingers


def _apart(hand: PosedHands, body: int, other: int) -> bool:
    first, second = hand.data.xanchor[hand.model.body_jntadr[[body, other]]]
    return bool(np.linalg.norm(first - second) > 0.01)
