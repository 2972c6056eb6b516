"""A capsule-and-box hand, built from the anatomy table."""

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from unilab_chord.hands.anatomy import LINKS, PALM, PALM_MASS, PALM_SHAPE, Box, Capsule

_SHELL, _PAD = (0.82, 0.84, 0.88, 1.0), (0.2, 0.22, 0.26, 1.0)


def generate_hand(side: str) -> mujoco.MjSpec:
    """The left hand is the right one reflected in every link's xz plane."""
    mirror = np.array([1.0, 1.0 if side == "right" else -1.0, 1.0])
    # Axes of rotation are pseudovectors: under a reflection they also change sign.
    axial = mirror * mirror[1]
    spec = mujoco.MjSpec()
    spec.modelname, spec.compiler.degree = f"{side}_sharpa_wave", False
    bodies = {PALM: spec.worldbody.add_body(name=f"{side}_{PALM}")}
    _add_shape(bodies[PALM], PALM_SHAPE, PALM_MASS, mirror)
    for link in LINKS:
        quat = Rotation.from_euler("xyz", link.euler_deg, degrees=True).as_quat(scalar_first=True)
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
    geom = body.add_geom(mass=mass, rgba=_PAD if body.name.endswith("_DP") else _SHELL)
    if isinstance(shape, Box):
        geom.type = mujoco.mjtGeom.mjGEOM_BOX
        geom.pos, geom.size = mirror * shape.centre, shape.half_size
    else:
        geom.type, geom.size = mujoco.mjtGeom.mjGEOM_CAPSULE, [shape.radius, 0, 0]
        geom.fromto = (mirror * [[x, shape.y, shape.z] for x in (shape.start, shape.end)]).ravel()
