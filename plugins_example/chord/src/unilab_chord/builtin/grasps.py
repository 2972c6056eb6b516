"""Grasps of the generated hand, and the motion of hands that hold them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.spatial.transform import Rotation

from unilab_chord.builtin.props import FPS, TIME
from unilab_chord.hands.anatomy import DIGITS, HUMAN_SLOT_LINKS, JOINTS, LINKS, SIDES, Capsule
from unilab_chord.hands.kinematics import PosedHands
from unilab_chord.hands.models import HandModel
from unilab_chord.hands.retargeting import reach
from unilab_chord.hands.rig import Rig
from unilab_chord.reference import Motion, quaternions, rotations

_PALM_TO_FACE, _CONTACT_RANGE = 0.05, 0.01
_CURL = {"MCP_FE": 1.0, "PIP": 0.6, "DIP": 0.4}
_PINCH_CENTRE, _PINCH_TILT = np.array([0.085, 0.018, 0.115]), -0.6
PALM_DOWN = [[0, 0, -1], [0, 1, 0], [1, 0, 0]]
"""`Hold.palm_axes` for a pinch from above, across the body's x axis."""
_ORIGIN = np.zeros(3), np.array([1.0, 0, 0, 0])


@dataclass(frozen=True)
class Grasp:
    """For the right hand, in its palm's frame."""

    digits: tuple[str, ...]
    opened: np.ndarray
    closed: np.ndarray
    centre: np.ndarray
    points: np.ndarray
    """Where each digit's tip touches."""
    normals: np.ndarray
    retreat: np.ndarray
    """How the palm moves as it lets go."""
    tilt: float = 0.0
    """Radians about y, from the palm's frame to the one that a `Hold` places."""


@dataclass(frozen=True)
class Hold:
    """A grasp on a body, in its frame. For the left hand it is reflected in the body's xz plane."""

    grasp: Grasp
    body: int
    centre: Sequence[float]
    palm_axes: Sequence[Sequence[float]]
    """The x, y and z axes of the palm's frame, once tilted."""


def flat_grasp() -> Grasp:
    """Four fingertips on one plane, which faces the palm."""
    hand, angles = _right_hand(), np.zeros(len(JOINTS))

    def pad(curl: float, finger: str) -> np.ndarray:
        for joint, share in _CURL.items():
            angles[JOINTS.index(f"{finger}_{joint}")] = curl * share
        hand.pose(*_ORIGIN, angles)
        bodies, centres, radii = _tips(hand, [finger])
        return hand.points_w(bodies, centres)[0] + [radii[0], 0, 0]

    fingers = DIGITS[1:]
    curls = [brentq(lambda curl, f=f: pad(curl, f)[0] - _PALM_TO_FACE, 0, 0.8) for f in fingers]
    pads, forward = np.array(list(map(pad, curls, fingers))), np.array([1.0, 0, 0])
    return Grasp(
        fingers, angles / 2, angles, pads.mean(0), pads, np.tile(forward, (4, 1)), -0.05 * forward
    )


def pinch(thickness: float) -> Grasp:
    """The thumb against three fingers, across a slab whose faces are normal to the tilted z."""
    hand, digits, centre = _right_hand(), DIGITS[:4], _PINCH_CENTRE
    out, _, across = Rotation.from_rotvec([0, _PINCH_TILT, 0]).as_matrix().T
    normals = np.outer([1, -1, -1, -1], across)
    points = centre - normals * thickness / 2 + np.outer([0, 0.021, 0, -0.021], [0, 1, 0])
    bodies, tips, radii = _tips(hand, digits)
    start = {"thumb_CMC_FE": 1.5, "thumb_MCP_FE": 0.3, "thumb_IP": 0.3, "pinky_MCP_FE": 0.3}
    start |= {f"{f}_{joint}": 0.8 * share for f in digits[1:] for joint, share in _CURL.items()}
    hand.pose(*_ORIGIN, np.array([start.get(joint, 0.0) for joint in JOINTS]))
    angles = []
    for gap in (0.002, 0.02):
        reach(hand, bodies, tips, points - normals * (radii[:, None] + gap), np.ones(4))
        angles.append(hand.data.qpos[hand.model.jnt_qposadr[hand.fingers[0]]])
    return Grasp(digits, angles[1], angles[0], centre, points, normals, -0.04 * out, _PINCH_TILT)


def holding(
    holds: tuple[Hold, Hold],
    closed: np.ndarray,
    poses: Sequence[tuple[np.ndarray, np.ndarray]],
    hinge_pos: np.ndarray | None = None,
) -> Motion:
    """Both hands follow their bodies' `poses`, and take hold as `closed` goes from 0 to 1.

    That is (frames, 1) for both, or (frames, 2).
    """
    touched = np.full((len(TIME), 2, len(HUMAN_SLOT_LINKS)), -1)
    contact_pos, contact_normal = np.zeros((2, *touched.shape, 3))
    hands = []
    for hand, (hold, sign) in enumerate(zip(holds, (1, -1), strict=True)):
        grasp, mirror = hold.grasp, np.array([1, sign, 1])
        axes = Rotation.from_rotvec([0, grasp.tilt, 0]).as_matrix() @ hold.palm_axes
        origin, body = poses[hold.body][0], rotations(poses[hold.body][1])
        share = np.broadcast_to(closed, (len(TIME), 2))[:, hand, None]
        away = (1 - share) * grasp.retreat
        wrist = origin + body.apply(mirror * (hold.centre + (away - grasp.centre) @ axes))
        palm = Rotation.from_matrix(mirror[:, None] * axes.T * mirror)
        fingers = grasp.opened + share * (grasp.closed - grasp.opened)
        hands.append((wrist, quaternions(body * palm), fingers))
        near = np.linalg.norm(away, axis=1) < _CONTACT_RANGE
        for digit, point, normal in zip(grasp.digits, grasp.points, grasp.normals, strict=True):
            where = near, hand, HUMAN_SLOT_LINKS.index(f"{digit}_DP")
            point_b = mirror * (hold.centre + (point - grasp.centre) @ axes)
            touched[where], contact_pos[where] = hold.body, (origin + body.apply(point_b))[near]
            contact_normal[where] = body.apply(mirror * (normal @ axes))[near]
    wrist_pos, wrist_quat, finger_pos = (np.stack(part, 1) for part in zip(*hands, strict=True))
    object_pos, object_quat = (np.stack(part, 1) for part in zip(*poses, strict=True))
    return Motion(
        fps=FPS,
        sides=SIDES,
        joints=JOINTS,
        slot_links=HUMAN_SLOT_LINKS,
        wrist_pos=wrist_pos,
        wrist_quat=wrist_quat,
        finger_pos=finger_pos,
        object_pos=object_pos,
        object_quat=object_quat,
        hinge_pos=np.zeros((len(TIME), 0)) if hinge_pos is None else hinge_pos,
        contact_pos=contact_pos,
        contact_normal=contact_normal,
        contact_body=touched,
    )


def _right_hand() -> PosedHands:
    return PosedHands(Rig(HandModel.find(None), ("right",)))


def _tips(hand: PosedHands, digits: Sequence[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distal links, and the centre and radius of the cap that ends each."""
    capsules = {link.name: link.shape for link in LINKS if isinstance(link.shape, Capsule)}
    names = [f"{digit}_DP" for digit in digits]
    _, end, radius, y, z = np.transpose([capsules[name] for name in names])
    return hand.bodies(*names)[0], np.stack([end, y, z], 1), radius
