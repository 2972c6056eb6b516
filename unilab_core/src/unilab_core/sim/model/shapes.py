"""A model's geoms as triangles."""

import mujoco
import numpy as np

_Geom = mujoco.mjtGeom
_AROUND, _RINGS = 24, 6


def geom_mesh(model: mujoco.MjModel, geom: int) -> tuple[np.ndarray, np.ndarray]:
    """Vertices in the geom's own frame, (n, 3), and outward faces. A plane has neither."""
    kind, size, data = _Geom(model.geom_type[geom]), model.geom_size[geom], model.geom_dataid[geom]
    if kind in (_Geom.mjGEOM_MESH, _Geom.mjGEOM_SDF):
        vertices = model.mesh_vert[model.mesh_vertadr[data] :][: model.mesh_vertnum[data]]
        return vertices, model.mesh_face[model.mesh_faceadr[data] :][: model.mesh_facenum[data]]
    if kind == _Geom.mjGEOM_HFIELD:
        return _terrain(model, data)
    if kind == _Geom.mjGEOM_PLANE:
        return np.zeros((0, 3)), np.zeros((0, 3), int)
    if kind in (_Geom.mjGEOM_BOX, _Geom.mjGEOM_CYLINDER):
        drum = np.array([[0, -1], [1, -1], [1, 1], [0, 1]])
        if kind == _Geom.mjGEOM_BOX:
            return _revolved(drum * [np.sqrt(2), 1], 4, size)
        return _revolved(drum, 2 * _AROUND, size[[0, 0, 1]])
    latitude = np.linspace(0, np.pi / 2, _RINGS)
    dome = np.stack([np.cos(latitude), np.sin(latitude)], 1)
    if kind == _Geom.mjGEOM_CAPSULE:
        dome[:, 1] += size[1] / size[0]
    radii = size if kind == _Geom.mjGEOM_ELLIPSOID else size[[0, 0, 0]]
    return _revolved(np.concatenate([dome[::-1] * [1, -1], dome]), _AROUND, radii)


def _revolved(profile: np.ndarray, sides: int, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rising (radius, height) points, turned about z."""
    angles = (np.arange(sides + 1) + 0.5) * 2 * np.pi / sides
    radius, height = profile.T[..., None]
    grid = np.broadcast_arrays(radius * np.cos(angles), radius * np.sin(angles), height)
    return _triangulated(np.stack(grid, -1) * scale)


def _terrain(model: mujoco.MjModel, field: int) -> tuple[np.ndarray, np.ndarray]:
    rows, columns = model.hfield_nrow[field], model.hfield_ncol[field]
    heights = model.hfield_data[model.hfield_adr[field] :][: rows * columns].reshape(rows, columns)
    x, y = np.meshgrid(np.linspace(-1, 1, columns), np.linspace(-1, 1, rows))
    return _triangulated(np.stack([x, y, heights], -1) * model.hfield_size[field, :3])


def _triangulated(grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    ids = np.arange(grid[..., 0].size).reshape(grid.shape[:2])
    a, b, c, d = ids[:-1, :-1], ids[:-1, 1:], ids[1:, 1:], ids[1:, :-1]
    return grid.reshape(-1, 3), np.stack([a, b, c, a, c, d], -1).reshape(-1, 3)
