"""Converts a MuJoCo model's visible geoms into a few textured meshes, and reads their poses."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import mujoco
import numpy as np

from unilab_core.sim import Scene, geom_mesh

FIRST_HIDDEN_GROUP = 3
"""Geoms in this group and above are not drawn."""
ENV_SPACING_IN_RADII = 3
"""The distance between neighbouring envs, as a multiple of the radius from `moving_bounds`."""
PLANE_DROP = 0.004
"""How much lower a plane is drawn under terrain, in metres, to avoid z-fighting."""

_Geom = mujoco.mjtGeom
_FLAT_SHADED = (_Geom.mjGEOM_BOX, _Geom.mjGEOM_CYLINDER, _Geom.mjGEOM_HFIELD)
_MIN_SMOOTH_FACES, _MAX_SCENERY_COLORS = 200, 16
_MIN_TERRAIN_GEOMS, _MIN_TERRAIN_METRES = 100, 10.0
_HORIZON_METRES = 200.0
_COLOR_ROLES = [mujoco.mjtTextureRole.mjTEXROLE_RGB, mujoco.mjtTextureRole.mjTEXROLE_RGBA]
# The image's right and down directions on the faces +x, −x, +y, −y, +z and −z of a cube map.
_CUBE_AXES = np.array(
    [
        [[0, 0, -1], [0, -1, 0]],
        [[0, 0, 1], [0, -1, 0]],
        [[1, 0, 0], [0, 0, 1]],
        [[1, 0, 0], [0, 0, -1]],
        [[1, 0, 0], [0, -1, 0]],
        [[-1, 0, 0], [0, -1, 0]],
    ]
)


class TriangleMesh(NamedTuple):
    """Vertices in metres, (vertices, 3), and the triangles that index them, (faces, 3)."""

    vertices: np.ndarray
    faces: np.ndarray
    uv: np.ndarray | None = None
    """Texture coordinates from the image's top left, (vertices, 2). They wrap outside 0 to 1."""


@dataclass(frozen=True)
class Visual:
    """The geoms of one body that look alike, merged into one mesh in the body's frame."""

    mesh: TriangleMesh
    body: int
    """The body's ID. Everything static belongs to the world body, 0."""
    rgba: tuple[float, ...]
    flat_shading: bool
    is_ground: bool
    """Whether all envs share one copy, which receives their shadows."""
    texture: np.ndarray | None
    """The image that `rgba` tints, as (height, width, 3) bytes with the top row first."""


def build_visuals(model: mujoco.MjModel) -> list[Visual]:
    """Return the model's visible geoms, in as few meshes as their bodies and colours allow."""
    static, rest = _static_geoms(model), rest_kinematics(model)
    planes, on_terrain = drawn_planes(model), has_terrain(model)
    groups = defaultdict(list)
    for geom in np.flatnonzero(model.geom_group < FIRST_HIDDEN_GROUP).tolist():
        material, texture = model.geom_matid[geom], _texture_id(model, geom)
        rgba = model.mat_rgba[material] if material >= 0 else model.geom_rgba[geom]
        mesh = _plane_mesh(model, geom) if geom in planes else TriangleMesh(*geom_mesh(model, geom))
        if rgba[3] == 0 or not len(mesh.faces):
            continue
        if texture >= 0:
            mesh = _with_uv(model, geom, mesh)
        if static[geom]:
            body, pos, axes = 0, rest.geom_xpos[geom], rest.geom_xmat[geom]
        else:
            body, pos, axes = int(model.geom_bodyid[geom]), model.geom_pos[geom], np.empty(9)
            mujoco.mju_quat2Mat(axes, model.geom_quat[geom])
        flat = _Geom(model.geom_type[geom]) in _FLAT_SHADED or len(mesh.faces) < _MIN_SMOOTH_FACES
        is_ground = body == 0 and (on_terrain or geom in planes)
        groups[body, tuple(rgba.tolist()), flat, is_ground, texture].append(
            mesh._replace(vertices=mesh.vertices @ axes.reshape(3, 3).T + pos)
        )
    visuals = [
        Visual(_concatenate(meshes), body, rgba, flat, is_ground, _texture_image(model, texture))
        for (body, rgba, flat, is_ground, texture), meshes in groups.items()
    ]
    return _merge_colorful_scenery(visuals)


def _merge_colorful_scenery(visuals: Sequence[Visual]) -> list[Visual]:
    """Merge static geoms of many colours, such as boxes shaded by height, to save draw calls."""
    merged, scenery = [], defaultdict(list)
    for visual in visuals:
        if visual.body == 0 and visual.texture is None and visual.rgba[3] == 1:
            scenery[visual.flat_shading].append(visual)
        else:
            merged.append(visual)
    for group in scenery.values():
        merged += group if len(group) <= _MAX_SCENERY_COLORS else [_merge_with_palette(group)]
    return merged


def _merge_with_palette(visuals: Sequence[Visual]) -> Visual:
    """Return one visual whose texture has a pixel for each of the given ones' colours."""
    side = math.ceil(math.sqrt(len(visuals)))
    palette, meshes = np.zeros((side, side, 3), np.uint8), []
    for index, visual in enumerate(visuals):
        row, column = divmod(index, side)
        palette[row, column] = np.round(255 * np.clip(visual.rgba[:3], 0, 1))
        uv = np.full((len(visual.mesh.vertices), 2), [(column + 0.5) / side, (row + 0.5) / side])
        meshes.append(visual.mesh._replace(uv=uv))
    return replace(visuals[0], mesh=_concatenate(meshes), rgba=(1, 1, 1, 1), texture=palette)


def _concatenate(meshes: Sequence[TriangleMesh]) -> TriangleMesh:
    starts = np.cumsum([0, *(len(mesh.vertices) for mesh in meshes)])
    vertices = np.concatenate([mesh.vertices for mesh in meshes])
    faces = [mesh.faces + start for mesh, start in zip(meshes, starts, strict=False)]
    uvs = [mesh.uv for mesh in meshes if mesh.uv is not None]
    return TriangleMesh(vertices, np.concatenate(faces), np.concatenate(uvs) if uvs else None)


# Poses


def body_poses(scene: Scene) -> np.ndarray:
    """Return each body's world position and wxyz quaternion by body ID, (num_envs, nbody, 7)."""
    state, rows = scene.state, scene.backend.body_rows
    poses = np.tile(np.eye(7, dtype=np.float32)[3], (scene.num_envs, scene.model.nbody, 1))
    pos_and_quat = [part.numpy(force=True) for part in (state.body_pos_w, state.body_quat_w)]
    poses[:, list(rows)] = np.concatenate(pos_and_quat, 2)[:, list(rows.values())]
    return poses


def variant_indices(scene: Scene) -> np.ndarray:
    """Return each env's variant of each entity that has variants, (num_envs, entities)."""
    indices = [variants.index.numpy(force=True) for variants in scene.variants.values()]
    return np.array(indices, int).reshape(-1, scene.num_envs).T


def variant_model(scene: Scene, variants: Sequence[int]) -> mujoco.MjModel:
    """Return the model of an env whose row of `variant_indices` is `variants`."""
    chosen = dict(zip(scene.variants, variants, strict=True))
    return scene.model_with(chosen) if any(variants) else scene.model


def moving_bounds(model: mujoco.MjModel, poses: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the centre and radius of a sphere around one env's movable geoms, in metres."""
    bounded = model.geom_rbound > 0
    moving = bounded & (model.body_weldid[model.geom_bodyid] > 0)
    geoms = moving if moving.any() else bounded
    if not geoms.any():
        return np.zeros(3), 1.0
    reach = (model.geom_rbound + np.linalg.norm(model.geom_pos, axis=1))[geoms, None]
    centers = poses[model.geom_bodyid[geoms], :3]
    low, high = (centers - reach).min(0), (centers + reach).max(0)
    return (low + high) / 2, float((high - low).max() / 2)


def rest_kinematics(model: mujoco.MjModel) -> mujoco.MjData:
    """Return MuJoCo's data with the forward kinematics of `qpos0`."""
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    return data


# The ground


def has_terrain(model: mujoco.MjModel) -> bool:
    """Return whether there is generated terrain, a height field or a wide field of static geoms."""
    static = _static_geoms(model)
    if (model.geom_type[static] == _Geom.mjGEOM_HFIELD).any():
        return True
    raised = np.flatnonzero(static & (model.geom_type != _Geom.mjGEOM_PLANE))
    if any(model.geom(geom).name.startswith("terrain/") for geom in raised):
        return True
    if static.sum() < _MIN_TERRAIN_GEOMS:
        return False
    extent = np.ptp(rest_kinematics(model).geom_xpos[static, :2], axis=0).max()
    return bool(extent > _MIN_TERRAIN_METRES)


def drawn_planes(model: mujoco.MjModel) -> list[int]:
    """Return the planes that are textured or lie under terrain. A grid stands in for any other."""
    visible = (model.geom_type == _Geom.mjGEOM_PLANE) & (model.geom_group < FIRST_HIDDEN_GROUP)
    planes = np.flatnonzero(visible).tolist()
    return planes if has_terrain(model) else [p for p in planes if _texture_id(model, p) >= 0]


def _static_geoms(model: mujoco.MjModel) -> np.ndarray:
    is_static = (model.body_weldid == 0) & (model.body_mocapid[model.body_rootid] < 0)
    return is_static[model.geom_bodyid]


def _plane_mesh(model: mujoco.MjModel, plane: int) -> TriangleMesh:
    # In MuJoCo, a size of 0 makes a plane infinite.
    x, y = (size or _HORIZON_METRES for size in model.geom_size[plane, :2])
    z = -PLANE_DROP if has_terrain(model) else 0
    corners = np.array([[-x, -y, z], [x, -y, z], [x, y, z], [-x, y, z]])
    return TriangleMesh(corners, np.array([[0, 1, 2], [0, 2, 3]]))


# Textures


def _texture_id(model: mujoco.MjModel, geom: int) -> int:
    """Return the ID of the geom's colour texture, or −1 if it has none."""
    if (material := model.geom_matid[geom]) < 0:
        return -1
    return max(int(model.mat_texid[material, role]) for role in _COLOR_ROLES)


def _texture_image(model: mujoco.MjModel, texture: int) -> np.ndarray | None:
    if texture < 0:
        return None
    shape = model.tex_height[texture], model.tex_width[texture], model.tex_nchannel[texture]
    pixels = model.tex_data[model.tex_adr[texture] :][: np.prod(shape)].reshape(shape)
    return pixels[..., :3] if shape[2] >= 3 else pixels[..., [0, 0, 0]]


def _with_uv(model: mujoco.MjModel, geom: int, mesh: TriangleMesh) -> TriangleMesh:
    """Add the texture coordinates that MuJoCo would use to a mesh in its geom's frame."""
    texture, material = _texture_id(model, geom), model.geom_matid[geom]
    asset = model.geom_dataid[geom]
    if model.geom_type[geom] == _Geom.mjGEOM_MESH and model.mesh_texcoordadr[asset] >= 0:
        return _with_asset_uv(model, asset, mesh)
    size, is_plane = model.geom_size[geom], model.geom_type[geom] == _Geom.mjGEOM_PLANE
    half_size = np.where(size > 0, size, 1) if is_plane else np.abs(mesh.vertices).max(0)
    points = mesh.vertices / (1 if model.mat_texuniform[material] else half_size.clip(1e-9))
    if model.tex_type[texture] == mujoco.mjtTexture.mjTEXTURE_2D or is_plane:
        return mesh._replace(uv=points[:, :2] * model.mat_texrepeat[material] * [0.5, -0.5] - 0.5)
    return _with_cube_uv(mesh, points, images=model.tex_height[texture] // model.tex_width[texture])


def _with_asset_uv(model: mujoco.MjModel, asset: int, mesh: TriangleMesh) -> TriangleMesh:
    """Use a mesh asset's own coordinates, splitting each vertex that lies on a seam."""
    texcoords = model.mesh_facetexcoord[model.mesh_faceadr[asset] :][: len(mesh.faces)]
    corners = np.stack([mesh.faces.ravel(), texcoords.ravel()], 1)
    distinct, faces = np.unique(corners, axis=0, return_inverse=True)
    uv = model.mesh_texcoord[model.mesh_texcoordadr[asset] + distinct[:, 1]]
    return TriangleMesh(mesh.vertices[distinct[:, 0]], faces.reshape(-1, 3), uv)


def _with_cube_uv(mesh: TriangleMesh, points: np.ndarray, images: int) -> TriangleMesh:
    """Project each triangle on the nearest face of a cube map of 1 image, or of 6 stacked ones."""
    corners = points[mesh.faces]
    centers, triangles = corners.mean(1), np.arange(len(corners))
    axis = np.abs(centers).argmax(1)
    side = 2 * axis + (centers[triangles, axis] < 0)
    depth = np.abs(corners[triangles, :, axis])[..., None].clip(1e-9)
    uv = (np.einsum("tcx,tax->tca", corners, _CUBE_AXES[side]) / depth).clip(-1, 1) / 2 + 0.5
    uv[..., 1] = (uv[..., 1] + (side % images)[:, None]) / images
    faces = np.arange(mesh.faces.size).reshape(-1, 3)
    return TriangleMesh(mesh.vertices[mesh.faces.ravel()], faces, uv.reshape(-1, 2))
