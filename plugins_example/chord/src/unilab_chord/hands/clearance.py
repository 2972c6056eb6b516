"""How near the arms come to what is around them."""

import mujoco
import numpy as np

from unilab_chord.scene.building import CollisionGroup

MAX_CLEARANCE = 0.2
"""Clearance is measured up to this many metres."""


def moving_arm_geoms(model: mujoco.MjModel) -> np.ndarray:
    """Return a mask of the arms' collision shapes, without those of a base or a first link.

    Where the arm stands decides their clearance, and no motion changes it.
    """
    parents = model.body_weldid[model.body_parentid[model.body_weldid]]
    return np.asarray(
        (parents[model.geom_bodyid] > 0) & (model.geom_contype & CollisionGroup.ARMS != 0)
    )


class ArmClearance:
    """The distance from the arms to the supports, the ground, the objects and each other."""

    def __init__(self, model: mujoco.MjModel, for_placing: bool = False) -> None:
        """`for_placing` counts the bases and first links, and not the stage that they stand on."""
        self._model, self._data = model, mujoco.MjData(model)
        on_arm, others = moving_arm_geoms(model), model.geom_contype != 0
        if for_placing:
            on_arm = model.geom_contype & CollisionGroup.ARMS != 0
            others &= model.geom_contype & (CollisionGroup.SUPPORT | CollisionGroup.GROUND) == 0
        trees = model.body_rootid[model.geom_bodyid]
        pairs = on_arm[:, None] & others & (trees[:, None] != trees)
        self._pairs = np.argwhere(pairs)
        # A plane has no bounding sphere.
        self._radii = np.where(model.geom_rbound > 0, model.geom_rbound, np.inf)[self._pairs].sum(1)

    def __call__(self, qpos: np.ndarray) -> float:
        """Return the metres of clearance, which are negative for an overlap."""
        model, data, least = self._model, self._data, MAX_CLEARANCE
        data.qpos = qpos
        mujoco.mj_kinematics(model, data)
        first, second = data.geom_xpos[self._pairs.T]
        bounds = np.linalg.norm(first - second, axis=1) - self._radii
        for pair in bounds.argsort():
            if bounds[pair] >= max(least, 0):
                break
            distance = mujoco.mj_geomDistance(model, data, *self._pairs[pair], MAX_CLEARANCE, None)
            least = min(least, distance)
        return least
