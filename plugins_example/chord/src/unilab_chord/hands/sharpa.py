"""The default hand: capsules and boxes with the dimensions of the Sharpa Wave, version 1.3.

The table is for the right hand, in SI units. In the palm's frame the fingers point along +z and
curl towards +x, and the thumb is on the +y side. Each link extends along its own x axis and turns
about its own z axis.
"""

from typing import NamedTuple

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from unilab_chord.hands.morphology import DIGITS
from unilab_chord.hands.spec import HandSpec
from unilab_chord.scene.geometry import as_quat

Vector = tuple[float, float, float]


class Capsule(NamedTuple):
    """A capsule along the link's x axis, whose caps are centred at `start` and `end`."""

    start: float
    end: float
    radius: float
    y: float = 0.0
    z: float = 0.0


class Box(NamedTuple):
    center: Vector
    half_size: Vector


class SharpaLink(NamedTuple):
    name: str
    parent: str
    pos: Vector
    euler_deg: Vector
    """The roll, pitch and yaw about the parent's fixed axes."""
    joint: str
    limits: tuple[float, float]
    mass: float
    shape: Capsule | Box | None


_PALM, _PALM_MASS = "hand_C_MC", 0.6506
_PALM_SHAPE = Box((-0.004, 0.002, 0.044), (0.019, 0.039, 0.043))
_ZERO, _ABDUCTION = (0.0, 0.0, 0.0), (-0.3491, 0.3491)
_SHELL_RGBA, _PAD_RGBA = (0.82, 0.84, 0.88, 1.0), (0.2, 0.22, 0.26, 1.0)


# fmt: off
def _finger(name: str, parent: str, pos: Vector, euler_deg: Vector) -> list[SharpaLink]:
    knuckle, proximal, middle = f"{name}_MCP_VL", f"{name}_PP", f"{name}_MP"
    return [
        SharpaLink(knuckle, parent, pos, euler_deg, f"{name}_MCP_FE",
                   (-0.1745, 1.5708), 0.00221, None),
        SharpaLink(proximal, knuckle, _ZERO, (-90, 0, 0), f"{name}_MCP_AA",
                   _ABDUCTION, 0.04741, Capsule(0.006, 0.044, 0.0102)),
        SharpaLink(middle, proximal, (0.047, 0, 0), (90, 0, 0), f"{name}_PIP",
                   (0, 1.7453), 0.01824, Capsule(0.003, 0.028, 0.0088, y=-0.0005)),
        SharpaLink(f"{name}_DP", middle, (0.0315, 0, 0), _ZERO, f"{name}_DIP",
                   (0, 1.3963), 0.00465, Capsule(0.004, 0.0194, 0.0073, y=-0.0013)),
    ]


LINKS = (
    SharpaLink("thumb_CMC_VL", _PALM, (0.01, 0.026, 0.0214), (180, 0, 90), "thumb_CMC_FE",
               (-0.1745, 1.9199), 0.0025, None),
    SharpaLink("thumb_MC", "thumb_CMC_VL", (0, -0.005, 0), (-90, 45, 0), "thumb_CMC_AA",
               _ABDUCTION, 0.13587, Capsule(0.022, 0.053, 0.017, y=-0.0103, z=0.009)),
    SharpaLink("thumb_MCP_VL", "thumb_MC", (0.065, -0.006, 0.010392), (30, 0, 0), "thumb_MCP_FE",
               (-0.5236, 1.3963), 0.0025, None),
    SharpaLink("thumb_PP", "thumb_MCP_VL", _ZERO, (-90, 0, 0), "thumb_MCP_AA",
               _ABDUCTION, 0.03078, Capsule(0.008, 0.036, 0.0105, z=-0.001)),
    SharpaLink("thumb_DP", "thumb_PP", (0.039, 0, 0), (90, 0, 0), "thumb_IP",
               (0, 1.7453), 0.00798, Capsule(0.004, 0.0218, 0.0084, y=-0.0017)),
    *_finger("index", _PALM, (0.001, 0.0303, 0.0959), (-90, -90, 0)),
    *_finger("middle", _PALM, (0.0, 0.01, 0.0989), (-90, -90, 0)),
    *_finger("ring", _PALM, (0.0015, -0.0103, 0.0929), (-90, -90, 0)),
    SharpaLink("pinky_MC", _PALM, (0.01136, -0.0263, 0.0869), (0, 0, 180), "pinky_CMC",
               (0, 0.2618), 0.12541, Box((0.012, 0.0075, -0.0335), (0.019, 0.012, 0.022))),
    *_finger("pinky", "pinky_MC", (0.00836, 0.0048, 0), (90, -90, 0)),
)
# fmt: on


def _never_colliding() -> tuple[tuple[str, str], ...]:
    """Return the pairs of links that the published task filters, beside parents and children."""
    fingers = DIGITS[1:]
    knuckles = [f"{finger}_MCP_VL" for finger in fingers]
    segments = [f"{finger}_{part}" for finger in fingers for part in ("MCP_VL", "PP", "MP", "DP")]
    partners = {
        _PALM: ["thumb_MC", "thumb_PP", "pinky_MC", *segments[1::4]],
        "thumb_MC": ["thumb_PP", "thumb_DP", "pinky_MC", *knuckles],
        "pinky_MC": [*segments[:8], "pinky_PP", "pinky_MP", "ring_MP"],
        **dict.fromkeys(knuckles, segments[2::4] + segments[3::4]),
        **{f"{finger}_PP": [f"{finger}_DP"] for finger in fingers},
    }
    pairs = [(link, other) for link, others in partners.items() for other in others]
    for a, b in (("index", "ring"), ("index", "pinky"), ("middle", "pinky")):
        parts = (("MCP_VL", "MCP_VL"), ("MCP_VL", "PP"), ("PP", "MCP_VL"))
        pairs += [(f"{a}_{first}", f"{b}_{second}") for first, second in parts]
    return tuple(pairs)


SHARPA = HandSpec(
    version=1,
    right="right_sharpa_wave.xml",
    left="left_sharpa_wave.xml",
    palm=_PALM,
    joints=tuple(link.joint for link in LINKS),
    fingertips={f"{name}_DP": (0.0276 if name == "thumb" else 0.026, 0.0, 0.0) for name in DIGITS},
    contact_links=(_PALM, *(link.name for link in LINKS if link.shape)),
    never_colliding=_never_colliding(),
)
HUMAN_SLOT_LINKS = tuple(link for link in SHARPA.contact_links if link != "pinky_MC")
"""The link that stands for each of the 16 contact slots of a human hand's recording."""


def generate_hand(side: str) -> mujoco.MjSpec:
    """Build one hand. The left one is the right one reflected in every link's xz plane."""
    mirror = np.array([1.0, 1.0 if side == "right" else -1.0, 1.0])
    # Axes of rotation are pseudovectors: under a reflection they also change sign.
    axial = mirror * mirror[1]
    spec = mujoco.MjSpec()
    spec.modelname, spec.compiler.degree = f"{side}_sharpa_wave", False
    bodies = {_PALM: spec.worldbody.add_body(name=f"{side}_{_PALM}")}
    _add_shape(bodies[_PALM], _PALM_SHAPE, _PALM_MASS, mirror)
    for link in LINKS:
        quat = as_quat(Rotation.from_euler("xyz", link.euler_deg, degrees=True))
        body = bodies[link.name] = bodies[link.parent].add_body(
            name=f"{side}_{link.name}", pos=mirror * link.pos, quat=[quat[0], *axial * quat[1:]]
        )
        body.add_joint(name=f"{side}_{link.joint}", axis=axial * [0, 0, 1], range=link.limits)
        if link.shape:
            _add_shape(body, link.shape, link.mass, mirror)
        else:
            set_point_mass(body, link.mass)
    return spec


def set_point_mass(body: mujoco.MjsBody, mass: float) -> None:
    body.explicitinertial, body.mass, body.ipos, body.inertia = True, mass, [0, 0, 0], [1e-6] * 3


def _add_shape(body: mujoco.MjsBody, shape: Capsule | Box, mass: float, mirror: np.ndarray) -> None:
    geom = body.add_geom(mass=mass, rgba=_PAD_RGBA if body.name.endswith("_DP") else _SHELL_RGBA)
    if isinstance(shape, Box):
        geom.type = mujoco.mjtGeom.mjGEOM_BOX
        geom.pos, geom.size = mirror * shape.center, shape.half_size
    else:
        geom.type, geom.size = mujoco.mjtGeom.mjGEOM_CAPSULE, [shape.radius, 0, 0]
        geom.fromto = (mirror * [[x, shape.y, shape.z] for x in (shape.start, shape.end)]).ravel()
