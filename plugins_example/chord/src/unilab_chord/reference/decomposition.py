"""Convex pieces for collision, cached by the mesh's content."""

import hashlib
import sys

import numpy as np
import trimesh
from platformdirs import user_cache_path

from unilab_core import UserError
from unilab_core.runs import atomic_write

_CONCAVITY = 0.05
_MAX_SIZE_METRES = 5.0


def convex_hulls(mesh: trimesh.Trimesh) -> list[np.ndarray]:
    """The vertices of each piece."""
    if mesh.extents.max() > _MAX_SIZE_METRES:
        raise UserError(f"The object is {mesh.extents.max():.0f} m long. Is it in millimetres?")
    if mesh.is_watertight and mesh.volume > 0.99 * mesh.convex_hull.volume:
        return [np.array(mesh.convex_hull.vertices)]
    content = mesh.vertices.tobytes() + mesh.faces.tobytes() + str(_CONCAVITY).encode()
    cached = user_cache_path("unilab") / "hulls" / f"{hashlib.sha256(content).hexdigest()}.npz"
    if not cached.is_file():
        import coacd

        print("Splitting the object into convex pieces; the result is cached.", file=sys.stderr)
        coacd.set_log_level("error")
        pieces = coacd.run_coacd(coacd.Mesh(mesh.vertices, mesh.faces), _CONCAVITY, seed=0)
        cached.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(cached) as stream:
            np.savez(stream, *(vertices for vertices, _ in pieces))
    with np.load(cached, allow_pickle=False) as hulls:
        return list(hulls.values())
