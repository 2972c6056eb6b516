"""A mesh as a solid on a grid, which tells how far a point lies outside it."""

import numpy as np
import trimesh
from scipy import ndimage, sparse

_CELLS, _MAX_ALONG, _MARGIN = 500_000, 250, 3
_SAMPLES_PER_CELL, _MAX_SAMPLES = 6, 1_000_000


class Voxels:
    """Lengths are the mesh's own. Holes in its surface count as closed."""

    def __init__(self, mesh: trimesh.Trimesh) -> None:
        self._pitch = max(np.cbrt(mesh.extents.prod() / _CELLS), mesh.extents.max() / _MAX_ALONG)
        self._origin = mesh.bounds[0] - _MARGIN * self._pitch
        closed = _capped(mesh)
        count = min(int(_SAMPLES_PER_CELL * closed.area / self._pitch**2), _MAX_SAMPLES)
        samples = trimesh.sample.sample_surface(closed, count, seed=0)[0]
        skin = np.zeros(np.ceil(mesh.extents / self._pitch).astype(int) + 2 * _MARGIN + 1, bool)
        skin[tuple(self._cells(samples).round().astype(int))] = True
        # Thickening the skin for the fill seals the cells that no sample fell in.
        self._solid = ndimage.binary_erosion(
            ndimage.binary_fill_holes(ndimage.binary_dilation(skin))
        )
        self._outside = ndimage.distance_transform_edt(~self._solid, sampling=self._pitch)

    def outside(self, points: np.ndarray) -> np.ndarray:
        """(N,) distances of (N, 3) points from the solid, to about a cell, and zero within it."""
        return ndimage.map_coordinates(self._outside, self._cells(points), order=1, mode="nearest")

    def interior(self) -> np.ndarray:
        """(N, 3) points that are safely under the surface."""
        return np.argwhere(ndimage.binary_erosion(self._solid, iterations=2)) * self._pitch + (
            self._origin
        )

    def _cells(self, points: np.ndarray) -> np.ndarray:
        return ((points - self._origin) / self._pitch).T


def _capped(mesh: trimesh.Trimesh) -> trimesh.Trimesh:
    """With a fan of triangles from the rim of each hole to its centre."""
    edges, uses = np.unique(mesh.edges_sorted, axis=0, return_counts=True)
    rims, count = edges[uses == 1], len(mesh.vertices)
    if not len(rims):
        return mesh
    graph = sparse.coo_array((np.ones(len(rims)), tuple(rims.T)), shape=(count, count))
    loops = sparse.csgraph.connected_components(graph, directed=False)[1]
    centres = np.stack([np.bincount(loops, axis) for axis in mesh.vertices.T], 1)
    return trimesh.Trimesh(
        np.concatenate([mesh.vertices, centres / np.bincount(loops)[:, None]]),
        np.concatenate([mesh.faces, np.column_stack([rims, count + loops[rims[:, 0]]])]),
        process=False,
    )
