"""Convex pieces for collision, cached by the mesh's content.

A cloud of points on and in the mesh is cut by planes until each part's hull fits, and parts are
then joined again where they can be. Every corner is a point of the mesh, so nothing swells.
"""

from dataclasses import dataclass
from functools import cache, partial
from itertools import combinations
from operator import le
from pathlib import Path

import numpy as np
import trimesh
from scipy.spatial import ConvexHull

from unilab_chord.recordings.voxels import Voxels
from unilab_core.files import atomic_write, cached, digest_of


@dataclass(frozen=True)
class Settings:
    """A gap is how far a hull's surface stands off the mesh, in metres."""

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


SETTINGS = Settings()
_PROBES, _TRIAL_POINTS, _FEWEST_POINTS = 600, 300, 40
_CUTS = 0.5, 0.35, 0.65, 0.2, 0.8


def convex_hulls(mesh: trimesh.Trimesh) -> list[np.ndarray]:
    """The (N, 3) vertices of each piece of a mesh in metres, which need not be closed."""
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
    """The hull of some points, and how badly it fits."""

    def __init__(self, points: np.ndarray, solid: Voxels) -> None:
        hull = _hull(points)
        self.points, self.corners = points, points[hull.vertices]
        self.low, self.high = self.corners.min(0).tolist(), self.corners.max(0).tolist()
        triangles, (shares, weights) = points[hull.simplices], _probes()
        areas = np.cumsum(trimesh.triangles.area(triangles) + 1e-18)
        chosen = triangles[np.searchsorted(areas / areas[-1], shares, side="right")]
        self.gaps = solid.outside(np.einsum("nk,nkd->nd", weights, chosen))
        self.gap = float(np.quantile(self.gaps, 0.99))

    def touches(self, other: "_Piece") -> bool:
        return all(map(le, self.low + other.low, other.high + self.high))


@cache
def _probes() -> tuple[np.ndarray, np.ndarray]:
    """Random points of any hull: a share of its area, and weights on that triangle's corners."""
    random = np.random.default_rng(0)
    return random.random(_PROBES), random.dirichlet([1] * 3, _PROBES)


def _decompose(mesh: trimesh.Trimesh) -> list[np.ndarray]:
    solid = Voxels(mesh)
    whole = _Piece(np.array(mesh.vertices), solid)
    shallow = min(SETTINGS.dent_depth, SETTINGS.dent_share_of_width * np.median(mesh.extents))
    if whole.gaps.mean() < SETTINGS.dent_mean and whole.gap < shallow:
        return [_thickened(whole.corners)]
    # Neighbours share the points this near a cut, which leaves no crack between them.
    overlap = 0.5 * np.sqrt(mesh.area / SETTINGS.surface_points)
    parts = [_Piece(_cloud(mesh, solid), solid)]
    while len(parts) < SETTINGS.max_parts:
        worst = max(parts, key=lambda part: part.gap * (len(part.points) >= _FEWEST_POINTS))
        if worst.gap <= SETTINGS.gaps[0][1] or len(worst.points) < _FEWEST_POINTS:
            break
        parts.remove(worst)
        parts += [_Piece(half, solid) for half in _halves(worst.points, overlap)]
    return [_thickened(piece.corners) for piece in _joined(parts, solid)]


def _cloud(mesh: trimesh.Trimesh, solid: Voxels) -> np.ndarray:
    """In random order. Points inside give a piece depth where only one side of it is surface."""
    random, count = np.random.default_rng(0), SETTINGS.surface_points
    kinds = (
        trimesh.sample.sample_surface(mesh, count, seed=0)[0],
        random.permutation(np.array(mesh.vertices))[:count],
        random.permutation(solid.interior())[: count // 4],
    )
    return random.permutation(np.concatenate(kinds))


def _halves(points: np.ndarray, overlap: float) -> tuple[np.ndarray, np.ndarray]:
    """Cut where the two hulls are smallest, along the mesh's axes or the points' own."""
    trial = points[:_TRIAL_POINTS]
    axes = np.concatenate([np.eye(3), np.linalg.eigh(np.cov(trial.T))[1].T])
    lengths, cuts = np.ptp(trial @ axes.T, axis=0), []
    for axis, length in zip(axes, lengths, strict=True):
        ordered = trial[np.argsort(trial @ axis)]
        for share in _CUTS:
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


def _joined(parts: list[_Piece], solid: Voxels) -> list[_Piece]:
    """Join the pair of neighbours that fits best, again and again."""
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


def _thickened(corners: np.ndarray) -> np.ndarray:
    """A simulator refuses a hull with no volume."""
    normal = np.linalg.eigh(np.cov(corners.T))[1][:, 0]
    lacking = SETTINGS.min_thickness - np.ptp(corners @ normal)
    if lacking <= 0:
        return corners
    return np.concatenate([corners + normal * lacking / 2, corners - normal * lacking / 2])
