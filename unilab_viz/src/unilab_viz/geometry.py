"""A model's visible shapes, as few meshes as their bodies and colours allow, and their places."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import mujoco
import numpy as np

from unilab_core.sim import Scene, geom_mesh
from unilab_viz.ground import (
    FIRST_HIDDEN_GROUP,
    at_rest,
    drawn_planes,
    has_terrain,
    plane_surface,
    static_geoms,
)
from unilab_viz.textures import Surface, mapped, pixels_of, texture_of

RADII_BETWEEN_WORLDS = 3
_Geom = mujoco.mjtGeom
_FLAT_FACED = (_Geom.mjGEOM_BOX, _Geom.mjGEOM_CYLINDER, _Geom.mjGEOM_HFIELD)
_FEW_FACES, _FEW_COLOURS = 200, 16


@dataclass(frozen=True)
class Shape:
    body: int
    """0, the world's, for all that stands still."""
    rgba: tuple[float, ...]
    faceted: bool
    vertices: np.ndarray
    """In the body's frame."""
    faces: np.ndarray
    uv: np.ndarray | None = None
    pixels: np.ndarray | None = None
    """The texture that `uv` points into, which `rgba` tints."""
    is_ground: bool = False
    """Whether all the worlds share one copy, on which their shadows fall."""


class _Look(NamedTuple):
    """Geoms that agree in this are drawn as one mesh."""

    body: int
    rgba: tuple[float, ...]
    faceted: bool
    texture: int
    is_ground: bool


def visible_shapes(model: mujoco.MjModel) -> list[Shape]:
    static, rest = static_geoms(model), at_rest(model)
    planes, terrain = drawn_planes(model), has_terrain(model)
    pieces = defaultdict(list)
    for geom in np.flatnonzero(model.geom_group < FIRST_HIDDEN_GROUP).tolist():
        material, texture = model.geom_matid[geom], texture_of(model, geom)
        rgba = model.mat_rgba[material] if material >= 0 else model.geom_rgba[geom]
        surface = plane_surface(model, geom) if geom in planes else Surface(*geom_mesh(model, geom))
        if rgba[3] == 0 or not len(surface.faces):
            continue
        if texture >= 0:
            surface = mapped(model, geom, surface)
        if static[geom]:
            body, pos, axes = 0, rest.geom_xpos[geom], rest.geom_xmat[geom]
        else:
            body, pos, axes = int(model.geom_bodyid[geom]), model.geom_pos[geom], np.empty(9)
            mujoco.mju_quat2Mat(axes, model.geom_quat[geom])
        faceted = _Geom(model.geom_type[geom]) in _FLAT_FACED or len(surface.faces) < _FEW_FACES
        is_ground = body == 0 and (terrain or geom in planes)
        pieces[_Look(body, tuple(rgba.tolist()), faceted, texture, is_ground)].append(
            replace(surface, vertices=surface.vertices @ axes.reshape(3, 3).T + pos)
        )
    return _with_few_colours([_shape(model, look, parts) for look, parts in pieces.items()])


def body_poses(scene: Scene) -> np.ndarray:
    """Position and quaternion by body ID, the world's included, (num_envs, nbody, 7)."""
    state, rows = scene.state, scene.backend.body_rows
    poses = np.tile(np.eye(7, dtype=np.float32)[3], (scene.num_envs, scene.model.nbody, 1))
    both = [part.numpy(force=True) for part in (state.body_pos_w, state.body_quat_w)]
    poses[:, list(rows)] = np.concatenate(both, 2)[:, list(rows.values())]
    return poses


def variants_of(scene: Scene) -> np.ndarray:
    """Each world's variant of each entity that has some, (num_envs, entities)."""
    indices = [variants.index.numpy(force=True) for variants in scene.variants.values()]
    return np.array(indices, int).reshape(-1, scene.num_envs).T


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


def _shape(model: mujoco.MjModel, look: _Look, parts: Sequence[Surface]) -> Shape:
    whole = _joined(parts)
    pixels = pixels_of(model, look.texture) if look.texture >= 0 else None
    mesh = whole.vertices, whole.faces, whole.uv
    return Shape(look.body, look.rgba, look.faceted, *mesh, pixels, look.is_ground)


def _with_few_colours(shapes: Sequence[Shape]) -> list[Shape]:
    """Scenery in many colours, such as boxes shaded by height, becomes one mesh with a palette."""
    kept, scenery = [], defaultdict(list)
    for shape in shapes:
        if shape.body == 0 and shape.pixels is None and shape.rgba[3] == 1:
            scenery[shape.faceted].append(shape)
        else:
            kept.append(shape)
    for alike in scenery.values():
        kept += alike if len(alike) <= _FEW_COLOURS else [_from_palette(alike)]
    return kept


def _from_palette(shapes: Sequence[Shape]) -> Shape:
    side = math.ceil(math.sqrt(len(shapes)))
    pixels, parts = np.zeros((side, side, 3), np.uint8), []
    for index, shape in enumerate(shapes):
        row, column = divmod(index, side)
        pixels[row, column] = np.round(255 * np.clip(shape.rgba[:3], 0, 1))
        uv = np.full((len(shape.vertices), 2), [(column + 0.5) / side, (row + 0.5) / side])
        parts.append(Surface(shape.vertices, shape.faces, uv))
    return replace(shapes[0], rgba=(1, 1, 1, 1), pixels=pixels, **vars(_joined(parts)))


def _joined(parts: Sequence[Surface]) -> Surface:
    starts = np.cumsum([0, *(len(part.vertices) for part in parts)])
    faces = [part.faces + start for part, start in zip(parts, starts, strict=False)]
    uvs = [part.uv for part in parts if part.uv is not None]
    vertices = np.concatenate([part.vertices for part in parts])
    return Surface(vertices, np.concatenate(faces), np.concatenate(uvs) if uvs else None)
