"""A geom's texture, and where on it each vertex lies."""

from dataclasses import dataclass

import mujoco
import numpy as np

_COLOURING = [int(mujoco.mjtTextureRole.mjTEXROLE_RGB), int(mujoco.mjtTextureRole.mjTEXROLE_RGBA)]
# For the faces +x, −x, +y, −y, +z and −z of a cube map: the directions of right and of down.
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


@dataclass(frozen=True)
class Surface:
    vertices: np.ndarray
    faces: np.ndarray
    uv: np.ndarray | None = None
    """For each vertex, how far across a texture and down from its top. It repeats beyond 0 to 1."""


def texture_of(model: mujoco.MjModel, geom: int) -> int:
    """The ID of the texture that colours the geom, or −1."""
    if (material := model.geom_matid[geom]) < 0:
        return -1
    return int(model.mat_texid[material, _COLOURING].max())


def pixels_of(model: mujoco.MjModel, texture: int) -> np.ndarray:
    """(height, width, 3) bytes, top row first."""
    shape = model.tex_height[texture], model.tex_width[texture], model.tex_nchannel[texture]
    pixels = model.tex_data[model.tex_adr[texture] :][: np.prod(shape)].reshape(shape)
    return pixels[..., :3] if shape[2] >= 3 else pixels[..., [0, 0, 0]]


def mapped(model: mujoco.MjModel, geom: int, surface: Surface) -> Surface:
    """The textured geom's `surface`, which is in its own frame, with a `uv`."""
    texture, material = texture_of(model, geom), model.geom_matid[geom]
    mesh = model.geom_dataid[geom]
    if model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_MESH and model.mesh_texcoordadr[mesh] >= 0:
        return _unwrapped(model, mesh, surface)
    size = model.geom_size[geom]
    is_plane = model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_PLANE
    half = np.where(size > 0, size, 1) if is_plane else np.abs(surface.vertices).max(0)
    points = surface.vertices / (1 if model.mat_texuniform[material] else half.clip(1e-9))
    if model.tex_type[texture] == mujoco.mjtTexture.mjTEXTURE_2D or is_plane:
        uv = points[:, :2] * model.mat_texrepeat[material] * [0.5, -0.5] - 0.5
        return Surface(surface.vertices, surface.faces, uv)
    return _boxed(surface, points, images=model.tex_height[texture] // model.tex_width[texture])


def _unwrapped(model: mujoco.MjModel, mesh: int, surface: Surface) -> Surface:
    """A vertex on a seam has several places on the texture, and becomes one vertex for each."""
    places = model.mesh_facetexcoord[model.mesh_faceadr[mesh] :][: len(surface.faces)]
    corners = np.stack([surface.faces.ravel(), places.ravel()], 1)
    distinct, faces = np.unique(corners, axis=0, return_inverse=True)
    uv = model.mesh_texcoord[model.mesh_texcoordadr[mesh] + distinct[:, 1]]
    return Surface(surface.vertices[distinct[:, 0]], faces.reshape(-1, 3), uv)


def _boxed(surface: Surface, points: np.ndarray, images: int) -> Surface:
    """Each triangle takes the cube's face that it lies towards. `images` is 1, or 6 stacked."""
    corners = points[surface.faces]
    middle, triangles = corners.mean(1), np.arange(len(corners))
    axis = np.abs(middle).argmax(1)
    side = 2 * axis + (middle[triangles, axis] < 0)
    depth = np.abs(corners[triangles, :, axis])[..., None].clip(1e-9)
    uv = (np.einsum("tcx,tax->tca", corners, _CUBE_AXES[side]) / depth).clip(-1, 1) / 2 + 0.5
    uv[..., 1] = (uv[..., 1] + (side % images)[:, None]) / images
    faces = np.arange(surface.faces.size).reshape(-1, 3)
    return Surface(surface.vertices[surface.faces.ravel()], faces, uv.reshape(-1, 2))
