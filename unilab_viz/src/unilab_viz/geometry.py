"""A model's visible shapes, as few meshes as their bodies and colours allow, and their places."""

from collections import defaultdict
from dataclasses import dataclass

import mujoco
import numpy as np

from unilab_core.sim import Scene, geom_mesh

FIRST_HIDDEN_GROUP = 3
RADII_BETWEEN_WORLDS = 3
_FLAT_FACED = (mujoco.mjtGeom.mjGEOM_BOX, mujoco.mjtGeom.mjGEOM_CYLINDER)
_FEW_FACES = 200


@dataclass(frozen=True)
class Shape:
    body: int
    rgba: tuple[float, ...]
    faceted: bool
    vertices: np.ndarray
    """In the body's frame."""
    faces: np.ndarray


def visible_shapes(model: mujoco.MjModel) -> list[Shape]:
    pieces = defaultdict(list)
    for geom in np.flatnonzero(model.geom_group < FIRST_HIDDEN_GROUP).tolist():
        material = model.geom_matid[geom]
        rgba = model.mat_rgba[material] if material >= 0 else model.geom_rgba[geom]
        vertices, faces = geom_mesh(model, geom)
        if rgba[3] > 0 and len(faces):
            axes = np.empty(9)
            mujoco.mju_quat2Mat(axes, model.geom_quat[geom])
            placed = vertices @ axes.reshape(3, 3).T + model.geom_pos[geom]
            faceted = model.geom_type[geom] in _FLAT_FACED or len(faces) < _FEW_FACES
            pieces[int(model.geom_bodyid[geom]), tuple(rgba.tolist()), faceted].append(
                (placed, faces)
            )
    return [Shape(*key, *_joined(meshes)) for key, meshes in pieces.items()]


def body_poses(scene: Scene) -> np.ndarray:
    """Position and quaternion by body ID, the world's included, (num_envs, nbody, 7)."""
    state, rows = scene.state, scene.backend.body_rows
    poses = np.tile(np.eye(7, dtype=np.float32)[3], (scene.num_envs, scene.model.nbody, 1))
    both = [part.numpy(force=True) for part in (state.body_pos_w, state.body_quat_w)]
    poses[:, list(rows)] = np.concatenate(both, 2)[:, list(rows.values())]
    return poses


def moving_bounds(model: mujoco.MjModel, body_pos: np.ndarray) -> tuple[np.ndarray, float]:
    """The centre and radius of a ball around whatever can move, given (nbody, 3) positions."""
    solid = model.geom_rbound > 0
    moving = solid & (model.body_weldid[model.geom_bodyid] > 0)
    geoms = moving if moving.any() else solid
    if not geoms.any():
        return np.zeros(3), 1.0
    reach = (model.geom_rbound + np.linalg.norm(model.geom_pos, axis=1))[geoms, None]
    centres = body_pos[model.geom_bodyid[geoms]]
    low, high = (centres - reach).min(0), (centres + reach).max(0)
    return (low + high) / 2, float((high - low).max() / 2)


def _joined(meshes: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    starts = np.cumsum([0, *(len(vertices) for vertices, _ in meshes)])
    faces = [faces + start for (_, faces), start in zip(meshes, starts, strict=False)]
    return np.concatenate([vertices for vertices, _ in meshes]), np.concatenate(faces)
