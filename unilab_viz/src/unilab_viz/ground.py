"""What stands still in a model, and whether its worlds share it as one ground."""

import mujoco
import numpy as np

from unilab_viz.textures import Surface, texture_of

FIRST_HIDDEN_GROUP = 3
_Geom = mujoco.mjtGeom
_GENERATED = "terrain/"
_MANY_GEOMS, _WIDE_METRES = 100, 10.0
_HORIZON_METRES = 200.0
UNDER_TERRAIN = 0.004
"""Metres by which a plane is drawn lower, so that terrain at its very height hides it."""


def static_geoms(model: mujoco.MjModel) -> np.ndarray:
    """(ngeom,) bool."""
    is_still = (model.body_weldid == 0) & (model.body_mocapid[model.body_rootid] < 0)
    return is_still[model.geom_bodyid]


def at_rest(model: mujoco.MjModel) -> mujoco.MjData:
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    return data


def has_terrain(model: mujoco.MjModel) -> bool:
    """Generated ground, a height field, or a wide field of static shapes."""
    static = static_geoms(model)
    if (model.geom_type[static] == _Geom.mjGEOM_HFIELD).any():
        return True
    raised = np.flatnonzero(static & (model.geom_type != _Geom.mjGEOM_PLANE))
    if any(model.geom(geom).name.startswith(_GENERATED) for geom in raised):
        return True
    if static.sum() < _MANY_GEOMS:
        return False
    return bool(np.ptp(at_rest(model).geom_xpos[static, :2], axis=0).max() > _WIDE_METRES)


def drawn_planes(model: mujoco.MjModel) -> list[int]:
    """Those with a texture, or under terrain. The studio's grid stands for any other."""
    visible = (model.geom_type == _Geom.mjGEOM_PLANE) & (model.geom_group < FIRST_HIDDEN_GROUP)
    every = has_terrain(model)
    return [p for p in np.flatnonzero(visible).tolist() if every or texture_of(model, p) >= 0]


def is_endless(model: mujoco.MjModel, plane: int) -> bool:
    return not model.geom_size[plane, :2].any()


def plane_surface(model: mujoco.MjModel, plane: int) -> Surface:
    """In the plane's own frame. A size of 0 means no end."""
    x, y = (size or _HORIZON_METRES for size in model.geom_size[plane, :2])
    z = -UNDER_TERRAIN if has_terrain(model) else 0
    corners = np.array([[-x, -y, z], [x, -y, z], [x, y, z], [-x, y, z]])
    return Surface(corners, np.array([[0, 1, 2], [0, 2, 3]]))
