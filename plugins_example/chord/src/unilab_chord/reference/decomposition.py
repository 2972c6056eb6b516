"""Convex pieces for collision, cached by the mesh's content."""

import hashlib

import numpy as np
import trimesh
from platformdirs import user_cache_path
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

from unilab_core.runs import atomic_write

_CONCAVITY = 0.05


def convex_hulls(mesh: trimesh.Trimesh) -> list[np.ndarray]:
    """The vertices of each piece."""
    if mesh.is_watertight and mesh.volume > 0.99 * mesh.convex_hull.volume:
        return [np.array(mesh.convex_hull.vertices)]
    content = mesh.vertices.tobytes() + mesh.faces.tobytes() + str(_CONCAVITY).encode()
    cached = user_cache_path("unilab") / "hulls" / f"{hashlib.sha256(content).hexdigest()}.npz"
    if not cached.is_file():
        import coacd

        coacd.set_log_level("error")
        console = Console(stderr=True)
        console.print(f"Splitting {len(mesh.faces):,} faces into convex pieces, to be cached.")
        with Progress(SpinnerColumn(), TimeElapsedColumn(), console=console, transient=True) as bar:
            bar.add_task("", total=None)
            pieces = coacd.run_coacd(coacd.Mesh(mesh.vertices, mesh.faces), _CONCAVITY, seed=0)
        console.print(f"Found {len(pieces)} pieces.")
        cached.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(cached) as stream:
            np.savez(stream, *(vertices for vertices, _ in pieces))
    with np.load(cached, allow_pickle=False) as hulls:
        return list(hulls.values())
