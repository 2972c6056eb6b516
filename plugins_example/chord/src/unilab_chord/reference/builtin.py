"""References generated in code."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product

import mujoco
import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.optimize import brentq
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from unilab_chord.hands.anatomy import DIGITS, HUMAN_SLOT_LINKS, JOINTS, LINKS
from unilab_chord.hands.generated import generate_hand
from unilab_chord.reference.model import (
    Motion,
    Reference,
    RigidObject,
    Support,
    quaternions,
    rotations,
)

_FPS, _SECONDS = 30, 3.0
_HALF_SIZE, _MASS, _TABLE_TOP = np.array([0.06, 0.07, 0.055]), 0.3, 0.5
_PALM_TO_FACE, _APPROACH, _CONTACT_RANGE = 0.05, 0.05, 0.01
_CURL = {"MCP_FE": 1.0, "PIP": 0.6, "DIP": 0.4}
_WRIST_ERROR, _FINGER_ERROR, _ERROR_SECONDS, _ERROR_SEED = 0.03, 0.15, 0.4, 2


def lift_and_turn() -> Reference:
    """Both hands lift a box by 15 cm, turn it by 35° and set it down, with a tracker's error."""
    table = Support(
        round=True,
        pos=np.array([0, 0, _TABLE_TOP - 0.01]),
        quat=np.array([1.0, 0, 0, 0]),
        half_size=np.array([0.25, 0.25, 0.01]),
    )
    return Reference(_with_tracking_error(_clean_motion()), _box(), (table,))


BUILT_INS: dict[str, Callable[[], Reference]] = {"lift_and_turn": lift_and_turn}


def _box() -> RigidObject:
    corners = np.array(list(product((-1, 1), repeat=3))) * _HALF_SIZE
    hull = ConvexHull(corners)
    inward = np.linalg.det(corners[hull.simplices]) < 0
    faces = np.where(inward[:, None], hull.simplices[:, ::-1], hull.simplices)
    inertia = np.diag(_MASS / 3 * (np.sum(_HALF_SIZE**2) - _HALF_SIZE**2))
    radius = float(np.linalg.norm(_HALF_SIZE))
    return RigidObject(_MASS, np.zeros(3), inertia, radius, corners, faces, (corners,))


def _flat_grasp() -> tuple[np.ndarray, np.ndarray]:
    """Joint angles that put four fingertips on one plane, and those points in the palm's frame."""
    model = generate_hand("right").compile()
    data = mujoco.MjData(model)

    def pad(curl: float, finger: str) -> np.ndarray:
        for joint, share in _CURL.items():
            data.joint(f"right_{finger}_{joint}").qpos = curl * share
        mujoco.mj_kinematics(model, data)
        _, end, radius, y, z = next(link.shape for link in LINKS if link.name == f"{finger}_DP")  # type: ignore[misc]
        body = data.body(f"right_{finger}_DP")
        return body.xpos + body.xmat.reshape(3, 3) @ [end, y, z] + [radius, 0, 0]

    pads = [
        pad(brentq(lambda curl, f=finger: pad(curl, f)[0] - _PALM_TO_FACE, 0, 0.8), finger)
        for finger in DIGITS[1:]
    ]
    return data.qpos.copy(), np.array(pads)


def _clean_motion() -> Motion:
    time = np.arange(round(_SECONDS * _FPS) + 1) / _FPS

    def ramp(start: float, end: float) -> np.ndarray:
        share = np.clip((time - start) / (end - start), 0, 1)[:, None]
        return share**2 * (3 - 2 * share)

    lifted, turned = ramp(0.55, 1.25) - ramp(1.85, 2.55), ramp(1.0, 2.0)
    box_pos = [0, 0, _TABLE_TOP + _HALF_SIZE[2]] + lifted * [0, 0, 0.15] + turned * [0.04, 0, 0]
    box = Rotation.from_rotvec(turned * [0, 0, np.radians(35)])
    closed = ramp(0.0, 0.4) - ramp(2.65, 3.0)
    gap = _APPROACH * (1 - closed)

    # The right hand is on the box's −y side, with its fingers along +x and its thumb up.
    angles, pads = _flat_grasp()
    palm = Rotation.from_matrix([[0, 0, 1], [1, 0, 0], [0, 1, 0]])
    pads = palm.apply(pads)
    wrist = [0, -_HALF_SIZE[1], 0] - pads.mean(0)
    slots = [HUMAN_SLOT_LINKS.index(f"{finger}_DP") for finger in DIGITS[1:]]
    contact_pos, contact_normal = np.zeros((2, len(time), 2, len(HUMAN_SLOT_LINKS), 3))
    wrist_pos, wrist_quat = np.zeros((len(time), 2, 3)), np.zeros((len(time), 2, 4))
    near = gap < _CONTACT_RANGE
    for hand, sign in enumerate((1, -1)):
        mirror, inward = np.array([1, sign, 1]), np.array([0, sign, 0])
        turn = rotations(quaternions(palm) * [1, sign, 1, sign])
        wrist_pos[:, hand] = box_pos + box.apply(mirror * wrist - gap * inward)
        wrist_quat[:, hand] = quaternions(box * turn)
        for slot, point in zip(slots, wrist + pads, strict=True):
            contact_pos[:, hand, slot] = near * (box_pos + box.apply(mirror * point))
            contact_normal[:, hand, slot] = near * box.apply(inward)
    fingers = np.stack([angles * (0.5 + 0.5 * closed)] * 2, 1)
    return Motion(
        _FPS, wrist_pos, wrist_quat, fingers, box_pos, quaternions(box), contact_pos, contact_normal
    )


def _with_tracking_error(motion: Motion) -> Motion:
    """The hands drift, as a tracker's estimate does; the object and the contacts stay true."""
    rng = np.random.default_rng(_ERROR_SEED)

    def drift(size: int) -> np.ndarray:
        noise = rng.standard_normal((len(motion), 2, size))
        smooth = gaussian_filter1d(noise, _ERROR_SECONDS * _FPS, axis=0)
        return smooth / np.sqrt(np.mean(smooth**2))

    wrist_pos = motion.wrist_pos + _WRIST_ERROR / np.sqrt(3) * drift(3)
    fingers = motion.finger_pos + _FINGER_ERROR * drift(len(JOINTS))
    lower, upper = np.transpose([link.limits for link in LINKS])
    return replace(motion, wrist_pos=wrist_pos, finger_pos=np.clip(fingers, lower, upper))
