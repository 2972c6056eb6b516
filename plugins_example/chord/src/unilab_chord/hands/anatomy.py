"""The right Sharpa Wave hand as one table. Figures are from the vendor's model, wave 1.3.

In the palm's frame the fingers point along +z, curl towards +x, and the thumb is on the +y side.
Every link reaches along its own x axis and turns about its own z axis. Units are SI.
"""

from typing import NamedTuple

Vector = tuple[float, float, float]


class Capsule(NamedTuple):
    """Along the link's x axis, between the centres of its caps."""

    start: float
    end: float
    radius: float
    y: float = 0.0
    z: float = 0.0


class Box(NamedTuple):
    centre: Vector
    half_size: Vector


class Link(NamedTuple):
    name: str
    parent: str
    pos: Vector
    euler_deg: Vector
    """Roll, pitch and yaw about the parent's fixed axes."""
    joint: str
    limits: tuple[float, float]
    mass: float
    shape: Capsule | Box | None


SIDES = ("right", "left")
DIGITS = ("thumb", "index", "middle", "ring", "pinky")
PALM, PALM_MASS = "hand_C_MC", 0.6506
PALM_SHAPE = Box((-0.004, 0.002, 0.044), (0.019, 0.039, 0.043))

_HERE, _SPREAD = (0.0, 0.0, 0.0), (-0.3491, 0.3491)


# fmt: off
def _finger(name: str, parent: str, pos: Vector, euler_deg: Vector) -> list[Link]:
    knuckle, proximal, middle = f"{name}_MCP_VL", f"{name}_PP", f"{name}_MP"
    return [
        Link(knuckle, parent, pos, euler_deg, f"{name}_MCP_FE", (-0.1745, 1.5708), 0.00221, None),
        Link(proximal, knuckle, _HERE, (-90, 0, 0), f"{name}_MCP_AA", _SPREAD, 0.04741,
             Capsule(0.006, 0.044, 0.0102)),
        Link(middle, proximal, (0.047, 0, 0), (90, 0, 0), f"{name}_PIP", (0, 1.7453), 0.01824,
             Capsule(0.003, 0.028, 0.0088, y=-0.0005)),
        Link(f"{name}_DP", middle, (0.0315, 0, 0), _HERE, f"{name}_DIP", (0, 1.3963), 0.00465,
             Capsule(0.004, 0.0194, 0.0073, y=-0.0013)),
    ]


LINKS = (
    Link("thumb_CMC_VL", PALM, (0.01, 0.026, 0.0214), (180, 0, 90), "thumb_CMC_FE",
         (-0.1745, 1.9199), 0.0025, None),
    Link("thumb_MC", "thumb_CMC_VL", (0, -0.005, 0), (-90, 45, 0), "thumb_CMC_AA", _SPREAD, 0.13587,
         Capsule(0.022, 0.053, 0.017, y=-0.0103, z=0.009)),
    Link("thumb_MCP_VL", "thumb_MC", (0.065, -0.006, 0.010392), (30, 0, 0), "thumb_MCP_FE",
         (-0.5236, 1.3963), 0.0025, None),
    Link("thumb_PP", "thumb_MCP_VL", _HERE, (-90, 0, 0), "thumb_MCP_AA", _SPREAD, 0.03078,
         Capsule(0.008, 0.036, 0.0105, z=-0.001)),
    Link("thumb_DP", "thumb_PP", (0.039, 0, 0), (90, 0, 0), "thumb_IP", (0, 1.7453), 0.00798,
         Capsule(0.004, 0.0218, 0.0084, y=-0.0017)),
    *_finger("index", PALM, (0.001, 0.0303, 0.0959), (-90, -90, 0)),
    *_finger("middle", PALM, (0.0, 0.01, 0.0989), (-90, -90, 0)),
    *_finger("ring", PALM, (0.0015, -0.0103, 0.0929), (-90, -90, 0)),
    Link("pinky_MC", PALM, (0.01136, -0.0263, 0.0869), (0, 0, 180), "pinky_CMC", (0, 0.2618),
         0.12541, Box((0.012, 0.0075, -0.0335), (0.019, 0.012, 0.022))),
    *_finger("pinky", "pinky_MC", (0.00836, 0.0048, 0), (90, -90, 0)),
)
# fmt: on

JOINTS = tuple(link.joint for link in LINKS)
CONTACT_LINKS = (PALM, *(link.name for link in LINKS if link.shape))
FINGERTIPS = {f"{digit}_DP": (0.0276 if digit == "thumb" else 0.026, 0.0, 0.0) for digit in DIGITS}
HUMAN_SLOT_LINKS = tuple(link for link in CONTACT_LINKS if link != "pinky_MC")
"""The link that stands for each of a recording's 16 contact slots."""


def never_colliding() -> list[tuple[str, str]]:
    """The pairs of links, parents and children aside, that the published task lets overlap."""
    fingers = DIGITS[1:]
    knuckles = [f"{finger}_MCP_VL" for finger in fingers]
    segments = [f"{finger}_{part}" for finger in fingers for part in ("MCP_VL", "PP", "MP", "DP")]
    partners = {
        PALM: ["thumb_MC", "thumb_PP", "pinky_MC", *segments[1::4]],
        "thumb_MC": ["thumb_PP", "thumb_DP", "pinky_MC", *knuckles],
        "pinky_MC": [*segments[:8], "pinky_PP", "pinky_MP", "ring_MP"],
        **dict.fromkeys(knuckles, segments[2::4] + segments[3::4]),
        **{f"{finger}_PP": [f"{finger}_DP"] for finger in fingers},
    }
    pairs = [(link, other) for link, others in partners.items() for other in others]
    for a, b in (("index", "ring"), ("index", "pinky"), ("middle", "pinky")):
        parts = (("MCP_VL", "MCP_VL"), ("MCP_VL", "PP"), ("PP", "MCP_VL"))
        pairs += [(f"{a}_{first}", f"{b}_{second}") for first, second in parts]
    return pairs
