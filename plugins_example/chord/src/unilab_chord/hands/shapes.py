"""The collision shapes of a robot's links."""

import mujoco
import numpy as np

from unilab_chord.reference import rotations
from unilab_core.sim import geom_mesh


def collision_points(model: mujoco.MjModel, body: int) -> np.ndarray:
    """The corners of a body's collision shapes, in its frame, (n, 3). There may be none."""
    collides = (model.geom_contype | model.geom_conaffinity) != 0
    points = [
        rotations(model.geom_quat[geom]).apply(geom_mesh(model, geom)[0].astype(float))
        + model.geom_pos[geom]
        for geom in np.flatnonzero(collides & (model.geom_bodyid == body)).tolist()
    ]
    return np.concatenate([np.zeros((0, 3)), *points])
