"""Loads and samples meshes, and splits them into convex pieces for collision.

The decomposition cuts a cloud of points on and in the mesh by planes until each part's hull fits,
and then merges parts where it can. Every vertex of a piece is a point of the mesh, so no object
swells.
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from io import BytesIO
from itertools import combinations
from operator import le
from pathlib import Path

import numpy as np
import trimesh
from scipy import ndimage, sparse
from scipy.spatial import ConvexHull

from unilab_core import UserError
from unilab_core.files import atomic_write, cached, digest_of

MAX_MESH_MEGABYTES, MAX_MESH_FACES = 200, 2_000_000

_STL_HEADER, _STL_TRIANGLE = 84, 50
_GLTF_TRIANGLES = 4
_CELLS, _MAX_CELLS_PER_AXIS, _MARGIN = 500_000, 250, 3
_SAMPLES_PER_CELL, _MAX_SAMPLES = 6, 1_000_000


def load_mesh(path: Path) -> trimesh.Trimesh:
    """Read a mesh's vertices and faces, refusing one that is damaged or too large."""
    if path.stat().st_size > MAX_MESH_MEGABYTES * 1e6:
        raise UserError(f"the mesh {path} is over {MAX_MESH_MEGABYTES} MB; simplify it.")
    check_face_count(path, MAX_MESH_FACES)
    try:
        if path.suffix.lower() == ".obj":
            loaded = trimesh.load_mesh(
                BytesIO(_with_unix_line_ends(path.read_bytes())), "obj", skip_materials=True
            )
        else:
            loaded = trimesh.load_mesh(path, skip_materials=True)
        # Rebuilding it from positions alone joins the seams that textures and normals cut.
        mesh = trimesh.Trimesh(loaded.vertices.astype(np.float32), loaded.faces)
    except Exception as error:
        raise UserError(f"cannot read the mesh {path} ({error}).") from error
    if len(mesh.faces) < 4:
        raise UserError(f"the mesh {path} has no closed surface.")
    if len(mesh.faces) > MAX_MESH_FACES:
        raise UserError(f"the mesh {path} has over {MAX_MESH_FACES:,} faces; simplify it.")
    return mesh


def _with_unix_line_ends(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def sample_surface(
    vertices: np.ndarray, faces: np.ndarray, count: int = 20_000
) -> tuple[np.ndarray, np.ndarray]:
    """Return seeded points on a mesh, and the normals that point into it, each (count, 3)."""
    mesh = trimesh.Trimesh(vertices, faces, process=False)
    points, on_face = trimesh.sample.sample_surface(mesh, count, seed=0)[:2]
    return points, mesh.face_normals[on_face] * (1 if mesh.volume < 0 else -1)


def check_face_count(path: Path, limit: int) -> None:
    """Refuse a large mesh without building it, which takes seconds per million faces.

    A file that cannot be counted passes, and is left to the mesh's reader.
    """
    faces, count = 0, _FACE_COUNTERS.get(path.suffix.lower())
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        faces = count(path.read_bytes()) if count else 0
    if faces > limit:
        raise UserError(f"the mesh {path} has over {limit:,} faces ({faces:,}); simplify it.")


def _count_obj(contents: bytes) -> int:
    polygons = re.finditer(rb"\n[ \t]*f[ \t]([^\n#]*)", _with_unix_line_ends(contents))
    return sum(len(corners[1].split()) - 2 for corners in polygons)


def _count_stl(contents: bytes) -> int:
    stated = int.from_bytes(contents[_STL_HEADER - 4 : _STL_HEADER], "little")
    is_binary = len(contents) == _STL_HEADER + _STL_TRIANGLE * stated
    return stated if is_binary else contents.count(b"endfacet")


def _count_ply(contents: bytes) -> int:
    header = contents[: contents.index(b"end_header")]
    return int(re.findall(rb"element\s+face\s+(\d+)", header)[0])


def _count_off(contents: bytes) -> int:
    return int(re.findall(rb"OFF\s+(?:#.*\s+)*\d+\s+(\d+)", contents[:4096])[0])


def _count_glb(contents: bytes) -> int:
    length = int.from_bytes(contents[12:16], "little")
    return _count_gltf(contents[20 : 20 + length])


def _count_gltf(contents: bytes) -> int:
    """Count a mesh once for each node that shows it."""
    scene, corners = json.loads(contents), 0
    for mesh in (scene["meshes"][node["mesh"]] for node in scene["nodes"] if "mesh" in node):
        for part in mesh["primitives"]:
            if part.get("mode", _GLTF_TRIANGLES) == _GLTF_TRIANGLES:
                accessor = part.get("indices", part["attributes"]["POSITION"])
                corners += scene["accessors"][accessor]["count"]
    return corners // 3


_FACE_COUNTERS: dict[str, Callable[[bytes], int]] = {
    ".obj": _count_obj,
    ".stl": _count_stl,
    ".ply": _count_ply,
    ".off": _count_off,
    ".glb": _count_glb,
    ".gltf": _count_gltf,
}


class _VoxelGrid:
    """A mesh as a solid on a grid, in the mesh's units. Holes in its surface count as closed."""

    def __init__(self, mesh: trimesh.Trimesh) -> None:
        self._pitch = max(
            np.cbrt(mesh.extents.prod() / _CELLS), mesh.extents.max() / _MAX_CELLS_PER_AXIS
        )
        self._origin = mesh.bounds[0] - _MARGIN * self._pitch
        closed = _cap_holes(mesh)
        count = min(int(_SAMPLES_PER_CELL * closed.area / self._pitch**2), _MAX_SAMPLES)
        samples = trimesh.sample.sample_surface(closed, count, seed=0)[0]
        skin = np.zeros(np.ceil(mesh.extents / self._pitch).astype(int) + 2 * _MARGIN + 1, bool)
        skin[tuple(self._cells(samples).round().astype(int))] = True
        # Thickening the skin for the fill seals the cells that no sample fell in.
        self._solid = ndimage.binary_erosion(
            ndimage.binary_fill_holes(ndimage.binary_dilation(skin))
        )
        self._distances = ndimage.distance_transform_edt(~self._solid, sampling=self._pitch)

    def distances(self, points: np.ndarray) -> np.ndarray:
        """Return the distances of (N, 3) points from the solid, to about a cell, or 0 inside."""
        return ndimage.map_coordinates(
            self._distances, self._cells(points), order=1, mode="nearest"
        )

    def interior(self) -> np.ndarray:
        """Return (N, 3) points that are well under the surface."""
        cells = np.argwhere(ndimage.binary_erosion(self._solid, iterations=2))
        return cells * self._pitch + self._origin

    def _cells(self, points: np.ndarray) -> np.ndarray:
        return ((points - self._origin) / self._pitch).T


def _cap_holes(mesh: trimesh.Trimesh) -> trimesh.Trimesh:
    """Close each hole with a fan of triangles from its rim to its centre."""
    edges, uses = np.unique(mesh.edges_sorted, axis=0, return_counts=True)
    rims, count = edges[uses == 1], len(mesh.vertices)
    if not len(rims):
        return mesh
    graph = sparse.coo_array((np.ones(len(rims)), tuple(rims.T)), shape=(count, count))
    loops = sparse.csgraph.connected_components(graph, directed=False)[1]
    centers = np.stack([np.bincount(loops, axis) for axis in mesh.vertices.T], 1)
    return trimesh.Trimesh(
        np.concatenate([mesh.vertices, centers / np.bincount(loops)[:, None]]),
        np.concatenate([mesh.faces, np.column_stack([rims, count + loops[rims[:, 0]]])]),
        process=False,
    )


@dataclass(frozen=True)
class DecompositionSettings:
    """The decomposition's parameters. A *gap* is a hull's distance from the mesh, in metres."""

    method: int = 2  # Raise this when the code gives other pieces, to renew the cache.
    # One hull serves a mesh with only shallow dents, such as the recessed lid of a can.
    dent_mean: float = 0.0015
    dent_depth: float = 0.008
    dent_share_of_width: float = 0.1
    # Pieces are joined while there are more than each count and the gap is within its bound.
    gaps: tuple[tuple[int, float], ...] = ((1, 0.002), (20, 0.004), (32, np.inf))
    skin: float = 0.001
    max_parts: int = 56
    surface_points: int = 30_000
    min_thickness: float = 0.0008


SETTINGS = DecompositionSettings()
_PROBES, _TRIAL_POINTS, _MIN_POINTS = 600, 300, 40
_CUT_FRACTIONS = 0.5, 0.35, 0.65, 0.2, 0.8


def convex_hulls(mesh: trimesh.Trimesh) -> list[np.ndarray]:
    """Return the vertices of each convex piece of a mesh in metres, cached by its content."""
    if mesh.is_watertight and mesh.volume > 0.99 * mesh.convex_hull.volume:
        return [np.array(mesh.convex_hull.vertices)]
    name = f"hulls/{digest_of([mesh.vertices, mesh.faces, SETTINGS])}.npz"
    return cached(name, partial(_decompose, mesh), _read_hulls, _write_hulls)


def _read_hulls(path: Path) -> list[np.ndarray]:
    with path.open("rb") as stream, np.load(stream, allow_pickle=False) as hulls:
        return list(hulls.values())


def _write_hulls(hulls: list[np.ndarray], path: Path) -> None:
    with atomic_write(path) as stream:
        np.savez(stream, *hulls)


class _Piece:
    """The convex hull of some points, with the gap between its surface and the mesh."""

    def __init__(self, points: np.ndarray, solid: _VoxelGrid) -> None:
        hull = _hull(points)
        self.points, self.corners = points, points[hull.vertices]
        self.low, self.high = self.corners.min(0).tolist(), self.corners.max(0).tolist()
        triangles, (shares, weights) = points[hull.simplices], _probes()
        areas = np.cumsum(trimesh.triangles.area(triangles) + 1e-18)
        chosen = triangles[np.searchsorted(areas / areas[-1], shares, side="right")]
        self.gaps = solid.distances(np.einsum("nk,nkd->nd", weights, chosen))
        self.gap = float(np.quantile(self.gaps, 0.99))

    def touches(self, other: "_Piece") -> bool:
        return all(map(le, self.low + other.low, other.high + self.high))


@cache
def _probes() -> tuple[np.ndarray, np.ndarray]:
    """Return random points on any hull, as fractions of its area and barycentric weights."""
    rng = np.random.default_rng(0)
    return rng.random(_PROBES), rng.dirichlet([1] * 3, _PROBES)


def _decompose(mesh: trimesh.Trimesh) -> list[np.ndarray]:
    solid = _VoxelGrid(mesh)
    whole = _Piece(np.array(mesh.vertices), solid)
    shallow = min(SETTINGS.dent_depth, SETTINGS.dent_share_of_width * np.median(mesh.extents))
    if whole.gaps.mean() < SETTINGS.dent_mean and whole.gap < shallow:
        return [_thicken(whole.corners)]
    # Neighbours share the points this near a cut, which leaves no crack between them.
    overlap = 0.5 * np.sqrt(mesh.area / SETTINGS.surface_points)
    parts = [_Piece(_sample_cloud(mesh, solid), solid)]
    while len(parts) < SETTINGS.max_parts:
        worst = max(parts, key=lambda part: part.gap * (len(part.points) >= _MIN_POINTS))
        if worst.gap <= SETTINGS.gaps[0][1] or len(worst.points) < _MIN_POINTS:
            break
        parts.remove(worst)
        parts += [_Piece(half, solid) for half in _split(worst.points, overlap)]
    return [_thicken(piece.corners) for piece in _merge_pieces(parts, solid)]


def _sample_cloud(mesh: trimesh.Trimesh, solid: _VoxelGrid) -> np.ndarray:
    """Return shuffled points on and in the mesh. Those inside give the pieces their depth."""
    rng, count = np.random.default_rng(0), SETTINGS.surface_points
    kinds = (
        trimesh.sample.sample_surface(mesh, count, seed=0)[0],
        rng.permutation(np.array(mesh.vertices))[:count],
        rng.permutation(solid.interior())[: count // 4],
    )
    return rng.permutation(np.concatenate(kinds))


def _split(points: np.ndarray, overlap: float) -> tuple[np.ndarray, np.ndarray]:
    """Cut where the two hulls are smallest, along the mesh's axes or the points' own."""
    trial = points[:_TRIAL_POINTS]
    axes = np.concatenate([np.eye(3), np.linalg.eigh(np.cov(trial.T))[1].T])
    lengths, cuts = np.ptp(trial @ axes.T, axis=0), []
    for axis, length in zip(axes, lengths, strict=True):
        ordered = trial[np.argsort(trial @ axis)]
        for share in _CUT_FRACTIONS:
            at = int(share * len(ordered))
            # With a skin, or slicing a flat part into ever thinner sheets would cost nothing.
            hulls = _hull(ordered[:at]), _hull(ordered[at:])
            volume = sum(hull.volume + SETTINGS.skin * hull.area for hull in hulls)
            # No first cut shrinks a bowl or a ring, so near ties go to the most compact halves.
            slender = abs(share - 0.5) + 1 - length / lengths.max()
            cuts.append((volume * (1 + 0.3 * slender), axis, ordered[at] @ axis))
    _, axis, offset = min(cuts, key=lambda cut: cut[0])
    height = points @ axis - offset
    return points[height <= overlap], points[height >= -overlap]


def _merge_pieces(parts: list[_Piece], solid: _VoxelGrid) -> list[_Piece]:
    """Merge the pair of neighbours that fits best, for as long as the settings allow."""
    unions: dict[tuple[_Piece, _Piece], _Piece] = {}
    while pairs := [(a, b) for a, b in combinations(parts, 2) if a.touches(b)]:
        for a, b in pairs:
            if (a, b) not in unions:
                unions[a, b] = _Piece(np.concatenate([a.corners, b.corners]), solid)
        best = min(pairs, key=lambda pair: unions[pair].gap)
        if not any(len(parts) > count and unions[best].gap <= gap for count, gap in SETTINGS.gaps):
            break
        parts = [part for part in parts if part not in best] + [unions[best]]
    return parts


def _hull(points: np.ndarray) -> ConvexHull:
    return ConvexHull(points, qhull_options="QJ")  # Joggled, since the points may be coplanar.


def _thicken(corners: np.ndarray) -> np.ndarray:
    """Give a flat hull some thickness, since simulators refuse one with no volume."""
    normal = np.linalg.eigh(np.cov(corners.T))[1][:, 0]
    lacking = SETTINGS.min_thickness - np.ptp(corners @ normal)
    if lacking <= 0:
        return corners
    return np.concatenate([corners + normal * lacking / 2, corners - normal * lacking / 2])
