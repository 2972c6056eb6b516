"""The built-in references, which are generated in code for the default hands."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.optimize import brentq
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from unilab_chord.hands.kinematics import HandKinematics, solve_ik
from unilab_chord.hands.models import HandModel
from unilab_chord.hands.morphology import DIGITS
from unilab_chord.hands.rig import Rig
from unilab_chord.hands.sharpa import HUMAN_SLOT_LINKS, LINKS, SHARPA, Capsule
from unilab_chord.scene.geometry import as_quat, as_rotation, smoothstep
from unilab_chord.scene.reference import SIDES, Hinge, Motion, Reference, RigidBody, Support

_FPS, _TABLE_TOP = 30, 0.5
_TIME = np.arange(3 * _FPS + 1) / _FPS
_TABLE = Support(
    round=True,
    pos=np.array([0, 0, _TABLE_TOP - 0.01]),
    quat=np.array([1.0, 0, 0, 0]),
    half_size=np.array([0.25, 0.25, 0.01]),
)
_ERROR_SECONDS, _ERROR_SEED = 0.4, 2
_PALM_TO_FACE, _CONTACT_RANGE = 0.05, 0.01
_CURL = {"MCP_FE": 1.0, "PIP": 0.6, "DIP": 0.4}
_PINCH_CENTRE, _PINCH_TILT = np.array([0.085, 0.018, 0.115]), -0.6
_PALM_DOWN = [[0, 0, -1], [0, 1, 0], [1, 0, 0]]
"""The palm's axes for a pinch from above, across the body's x axis."""
_UPRIGHT = np.array([1.0, 0, 0, 0])
_ORIGIN = np.zeros(3), _UPRIGHT


def _ramp(start: float, end: float) -> np.ndarray:
    """Return a smooth step from 0 to 1 between two times, (T, 1)."""
    return smoothstep(_TIME, start, end)[:, None]


def body_of_boxes(mass: float, *placed: tuple[np.ndarray, np.ndarray]) -> RigidBody:
    """Make one body of uniform density from boxes, given by their centres and half sizes."""
    signs = np.array(list(product((-1, 1), repeat=3)))
    faces = ConvexHull(signs).simplices
    faces = np.where(np.linalg.det(signs[faces])[:, None] < 0, faces[:, ::-1], faces)
    centers, halves = map(np.array, zip(*placed, strict=True))
    masses = mass * halves.prod(1) / halves.prod(1).sum()
    com = masses @ centers / mass
    spread = np.diag(masses @ halves**2 / 3) + (centers - com).T * masses @ (centers - com)
    hulls = tuple(center + signs * half for center, half in placed)
    vertices = np.concatenate(hulls)
    return RigidBody(
        mass,
        com,
        inertia=np.trace(spread) * np.eye(3) - spread,
        radius=float(np.linalg.norm(vertices - com, axis=1).max()),
        vertices=vertices,
        faces=np.concatenate([faces + 8 * index for index in range(len(hulls))]),
        hulls=hulls,
    )


def _with_tracking_error(motion: Motion, wrist_rms: float, finger_rms: float) -> Motion:
    """Add a seeded drift to the hands, in metres and radians. The objects stay exact."""
    rng = np.random.default_rng(_ERROR_SEED)

    def drift(size: int) -> np.ndarray:
        noise = rng.standard_normal((len(motion), 2, size))
        smooth = gaussian_filter1d(noise, _ERROR_SECONDS * _FPS, axis=0)
        return smooth / np.sqrt(np.mean(smooth**2))

    wrist_pos = motion.wrist_pos + wrist_rms / np.sqrt(3) * drift(3)
    fingers = motion.finger_pos + finger_rms * drift(len(SHARPA.joints))
    lower, upper = np.transpose([link.limits for link in LINKS])
    return replace(motion, wrist_pos=wrist_pos, finger_pos=np.clip(fingers, lower, upper))


@dataclass(frozen=True)
class _HandShape:
    """A grasp of the right hand, in its palm's frame."""

    digits: tuple[str, ...]
    opened: np.ndarray
    closed: np.ndarray
    center: np.ndarray
    points: np.ndarray
    """The point at which each digit's tip touches."""
    normals: np.ndarray
    retreat: np.ndarray
    """The palm's translation as it lets go."""
    tilt: float = 0.0
    """The rotation about y from the palm's frame to the one that a hold places, in radians."""


@dataclass(frozen=True)
class _ScriptedHold:
    """A grasp placed in a body's frame. The left hand's is reflected in the body's xz plane."""

    grasp: _HandShape
    body: int
    center: Sequence[float]
    palm_axes: Sequence[Sequence[float]]
    """The x, y and z axes of the tilted palm frame."""


def _flat_grasp() -> _HandShape:
    """Return a grasp with four fingertips on one plane, which faces the palm."""
    hand, angles = _right_hand(), np.zeros(len(SHARPA.joints))

    def pad(curl: float, finger: str) -> np.ndarray:
        for joint, share in _CURL.items():
            angles[SHARPA.joints.index(f"{finger}_{joint}")] = curl * share
        hand.set_pose(*_ORIGIN, angles)
        bodies, centers, radii = _fingertip_spheres(hand, [finger])
        return hand.points_w(bodies, centers)[0] + [radii[0], 0, 0]

    fingers = DIGITS[1:]
    curls = [brentq(lambda curl, f=f: pad(curl, f)[0] - _PALM_TO_FACE, 0, 0.8) for f in fingers]
    pads, forward = np.array(list(map(pad, curls, fingers))), np.array([1.0, 0, 0])
    return _HandShape(
        fingers, angles / 2, angles, pads.mean(0), pads, np.tile(forward, (4, 1)), -0.05 * forward
    )


def _pinch(thickness: float) -> _HandShape:
    """Return a grasp of the thumb against three fingers, across a slab along the tilted z."""
    hand, digits, center = _right_hand(), DIGITS[:4], _PINCH_CENTRE
    out, _, across = Rotation.from_rotvec([0, _PINCH_TILT, 0]).as_matrix().T
    normals = np.outer([1, -1, -1, -1], across)
    points = center - normals * thickness / 2 + np.outer([0, 0.021, 0, -0.021], [0, 1, 0])
    bodies, tips, radii = _fingertip_spheres(hand, digits)
    start = {"thumb_CMC_FE": 1.5, "thumb_MCP_FE": 0.3, "thumb_IP": 0.3, "pinky_MCP_FE": 0.3}
    start |= {f"{f}_{joint}": 0.8 * share for f in digits[1:] for joint, share in _CURL.items()}
    hand.set_pose(*_ORIGIN, np.array([start.get(joint, 0.0) for joint in SHARPA.joints]))
    angles = []
    for gap in (0.002, 0.02):
        solve_ik(hand, bodies, tips, points - normals * (radii[:, None] + gap), np.ones(4))
        angles.append(hand.finger_pos[0])
    return _HandShape(
        digits, angles[1], angles[0], center, points, normals, -0.04 * out, _PINCH_TILT
    )


def _script_motion(
    holds: tuple[_ScriptedHold, _ScriptedHold],
    closed: np.ndarray,
    poses: Sequence[tuple[np.ndarray, np.ndarray]],
    hinge_pos: np.ndarray | None = None,
) -> Motion:
    """Move both hands with their bodies' `poses`, taking hold as `closed` goes from 0 to 1.

    `closed` is (T, 1) for both hands together, or (T, 2).
    """
    touched = np.full((len(_TIME), 2, len(HUMAN_SLOT_LINKS)), -1)
    contact_pos, contact_normal = np.zeros((2, *touched.shape, 3))
    hands = []
    for hand, (hold, sign) in enumerate(zip(holds, (1, -1), strict=True)):
        grasp, mirror = hold.grasp, np.array([1, sign, 1])
        axes = Rotation.from_rotvec([0, grasp.tilt, 0]).as_matrix() @ hold.palm_axes
        origin, body = poses[hold.body][0], as_rotation(poses[hold.body][1])
        share = np.broadcast_to(closed, (len(_TIME), 2))[:, hand, None]
        away = (1 - share) * grasp.retreat
        wrist = origin + body.apply(mirror * (hold.center + (away - grasp.center) @ axes))
        palm = Rotation.from_matrix(mirror[:, None] * axes.T * mirror)
        fingers = grasp.opened + share * (grasp.closed - grasp.opened)
        hands.append((wrist, as_quat(body * palm), fingers))
        near = np.linalg.norm(away, axis=1) < _CONTACT_RANGE
        for digit, point, normal in zip(grasp.digits, grasp.points, grasp.normals, strict=True):
            where = near, hand, HUMAN_SLOT_LINKS.index(f"{digit}_DP")
            point_b = mirror * (hold.center + (point - grasp.center) @ axes)
            touched[where], contact_pos[where] = hold.body, (origin + body.apply(point_b))[near]
            contact_normal[where] = body.apply(mirror * (normal @ axes))[near]
    wrist_pos, wrist_quat, finger_pos = (np.stack(part, 1) for part in zip(*hands, strict=True))
    object_pos, object_quat = (np.stack(part, 1) for part in zip(*poses, strict=True))
    return Motion(
        fps=_FPS,
        sides=SIDES,
        joints=SHARPA.joints,
        slot_links=HUMAN_SLOT_LINKS,
        wrist_pos=wrist_pos,
        wrist_quat=wrist_quat,
        finger_pos=finger_pos,
        object_pos=object_pos,
        object_quat=object_quat,
        hinge_pos=np.zeros((len(_TIME), 0)) if hinge_pos is None else hinge_pos,
        contact_pos=contact_pos,
        contact_normal=contact_normal,
        contact_body=touched,
    )


def _right_hand() -> HandKinematics:
    return HandKinematics(Rig(HandModel.find(None), ("right",)))


def _fingertip_spheres(
    hand: HandKinematics, digits: Sequence[str]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the distal links, with the centre and the radius of the cap that ends each."""
    capsules = {link.name: link.shape for link in LINKS if isinstance(link.shape, Capsule)}
    names = [f"{digit}_DP" for digit in digits]
    _, end, radius, y, z = np.transpose([capsules[name] for name in names])
    return hand.body_ids(*names)[0], np.stack([end, y, z], 1), radius


def _lift_and_turn() -> Reference:
    """Both hands lift a 0.3 kg box by 15 cm, turn it by 35° and set it down."""
    half = np.array([0.06, 0.07, 0.055])
    lifted, turned = _ramp(0.55, 1.25) - _ramp(1.85, 2.55), _ramp(1.0, 2.0)
    pos = [0, 0, _TABLE_TOP + half[2]] + lifted * [0, 0, 0.15] + turned * [0.04, 0, 0]
    quat = as_quat(Rotation.from_rotvec(turned * [0, 0, np.radians(35)]))
    # The right hand is on the box's −y side, with its fingers along +x and its thumb up.
    hold = _ScriptedHold(_flat_grasp(), 0, [0, -half[1], 0], [[0, 1, 0], [0, 0, 1], [1, 0, 0]])
    motion = _script_motion((hold, hold), _ramp(0.0, 0.4) - _ramp(2.65, 3.0), [(pos, quat)])
    box = body_of_boxes(0.3, (np.zeros(3), half))
    return Reference(_with_tracking_error(motion, 0.03, 0.15), (box,), (_TABLE,))


def _open_lid() -> Reference:
    """The left hand presses on a box while the right pinches its lid and opens it by 70°."""
    box_half, lid_half = np.array([0.07, 0.12, 0.03]), np.array([0.07, 0.06, 0.004])
    handle_half, handle_pos = np.array([0.035, 0.024, 0.028]), np.array([-0.1, 0, 0.036])
    # The lid covers the box's −y half, and is hinged along its far edge.
    hinge = Hinge(box_half * [1, -0.5, 1], _UPRIGHT, np.array([0, 1.0, 0]), np.array([0, 2.0]))
    angle = np.radians(70) * _ramp(0.6, 2.4)
    pos = np.tile([0, 0, _TABLE_TOP + box_half[2]], (len(_TIME), 1))
    base, axes = (pos, np.tile(_UPRIGHT, (len(_TIME), 1))), [[0, 0, -1], [-1, 0, 0], [0, 1, 0]]
    right = _ScriptedHold(_pinch(2 * handle_half[1]), 1, list(handle_pos), axes)
    left = _ScriptedHold(_flat_grasp(), 0, [0, -0.09, box_half[2]], axes)
    poses = [base, hinge.child_pose(*base, angle)]
    motion = _script_motion((right, left), _ramp(0.0, 0.4), poses, angle)
    box = body_of_boxes(0.4, (np.zeros(3), box_half))
    lid = body_of_boxes(0.1, (lid_half * [-1, 0, 1], lid_half), (handle_pos, handle_half))
    return Reference(_with_tracking_error(motion, 0.005, 0.03), (box, lid), (_TABLE,), hinge)


def _two_objects() -> Reference:
    """Each hand pinches its own block from above, lifts it by 15 cm, turns it and sets it down."""
    half = np.array([0.024, 0.04, 0.04])
    lifted, moved = _ramp(0.55, 1.25) - _ramp(1.85, 2.55), _ramp(1.0, 2.0)
    poses = []
    for side, forward, degrees in ((-1, 0.06, 30), (1, -0.04, -25)):
        start = [0, 0.13 * side, _TABLE_TOP + half[2]]
        turn = Rotation.from_rotvec(moved * [0, 0, np.radians(degrees)])
        poses.append((start + lifted * [0, 0, 0.15] + moved * [forward, 0, 0], as_quat(turn)))
    pinch = _pinch(2 * half[0])
    right, left = (_ScriptedHold(pinch, body, [0, 0, 0.01], _PALM_DOWN) for body in (0, 1))
    motion = _script_motion((right, left), _ramp(0.0, 0.4) - _ramp(2.65, 3.0), poses)
    blocks = tuple(body_of_boxes(mass, (np.zeros(3), half)) for mass in (0.15, 0.2))
    return Reference(_with_tracking_error(motion, 0.005, 0.03), blocks, (_TABLE,))


def _handover(mass: float) -> Reference:
    """The right hand lifts a bar by one end, and the left takes it by the other and carries it."""
    half = np.array([0.024, 0.13, 0.04])
    start = np.array([0, 0, _TABLE_TOP + half[2]])
    pos = start + _ramp(0.55, 1.25) * [0, 0, 0.15] + _ramp(2.1, 2.9) * [0.04, 0.1, 0]
    hold = _ScriptedHold(_pinch(2 * half[0]), 0, [0, -0.08, 0.01], _PALM_DOWN)
    closed = np.hstack([_ramp(0.0, 0.4) - _ramp(1.8, 2.2), _ramp(1.2, 1.6)])
    motion = _script_motion((hold, hold), closed, [(pos, np.tile(_UPRIGHT, (len(_TIME), 1)))])
    # A free hand is farther off than a wrist may stray, so no plan can keep both on the bar.
    away = np.hstack([_ramp(2.1, 3.0), 1 - _ramp(0.4, 1.3)])[..., None]
    retreats = np.array([[-0.04, -0.25, 0.1], [0, 0.25, 0.1]])
    motion = replace(motion, wrist_pos=motion.wrist_pos + away * retreats)
    bar = body_of_boxes(mass, (np.zeros(3), half))
    return Reference(_with_tracking_error(motion, 0.005, 0.03), (bar,), (_TABLE,))


def _fold_in_air() -> Reference:
    """Each hand pinches one half of a hinged bar. They lift it by 15 cm, and fold it by 50°."""
    half = np.array([0.024, 0.065, 0.04])
    # Both halves have their origin on the hinge, which is the bottom edge where they meet.
    hinge = Hinge(np.zeros(3), _UPRIGHT, np.array([-1.0, 0, 0]), np.array([0, 2.0]))
    angle = np.radians(50) * _ramp(1.4, 2.6)
    pos = [0, 0, _TABLE_TOP] + _ramp(0.55, 1.25) * [0, 0, 0.15]
    base, pinch = (pos, np.tile(_UPRIGHT, (len(_TIME), 1))), _pinch(2 * half[0])
    right, left = (_ScriptedHold(pinch, body, [0, -0.08, 0.05], _PALM_DOWN) for body in (0, 1))
    poses = [base, hinge.child_pose(*base, angle)]
    motion = _script_motion((right, left), _ramp(0.0, 0.4), poses, angle)
    halves = tuple(body_of_boxes(0.12, (half * [0, side, 1], half)) for side in (-1, 1))
    return Reference(_with_tracking_error(motion, 0.005, 0.03), halves, (_TABLE,), hinge)


BUILT_INS: dict[str, Callable[[], Reference]] = {
    "lift_and_turn": _lift_and_turn,
    "open_lid": _open_lid,
    "two_objects": _two_objects,
    "handover": partial(_handover, 0.15),
    "heavy_handover": partial(_handover, 0.6),
    "fold_in_air": _fold_in_air,
}
"""The function that generates each built-in reference, by its name for `task.reference`."""
