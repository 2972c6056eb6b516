"""The 3D view: each mesh is sent once, and then only its poses, for all worlds together."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import trimesh
import viser
from PIL import Image

from unilab_viz.geometry import Shape

_GHOST_OPACITY = 0.25
_GAMMA = 2.2  # instances' colours are taken as linear light
_MOST_LABELS = 256
_MOST_PIXELS_ACROSS = 2048


def grid_offsets(worlds: int, spacing: float) -> np.ndarray:
    """Where each world stands, (worlds, 3). The rows recede from the camera."""
    row, column = np.divmod(np.arange(worlds), math.ceil(math.sqrt(worlds)))
    return spacing * np.stack([-row, column, 0 * row], 1)


class Meshes:
    """Copies of some shapes: solid in their own colours, or see-through in a `ghost` colour."""

    def __init__(
        self,
        server: viser.ViserServer,
        path: str,
        shapes: Sequence[Shape],
        ghost: tuple[int, int, int] | None = None,
    ) -> None:
        self._group = server.scene.add_frame(path, show_axes=False)
        handles = [
            _add_copies(server.scene, f"{path}/{index}", shape, ghost)
            for index, shape in enumerate(shapes)
        ]
        # The ground stays as it was added: one copy, where the model has it.
        self._placed = [
            (shape.body, handle)
            for shape, handle in zip(shapes, handles, strict=True)
            if not shape.is_ground
        ]

    def show(self, poses: np.ndarray, offsets: np.ndarray) -> None:
        """`poses` are (copies, nbody, 7). Only those that have changed are sent."""
        self._group.visible = True
        poses = np.nan_to_num(poses)
        for body, handle in self._placed:
            handle.batched_positions = poses[:, body, :3] + offsets
            handle.batched_wxyzs = poses[:, body, 3:]

    def hide(self) -> None:
        self._group.visible = False


class WorldLabels:
    """Each world's number over it, and whether its last episode failed."""

    def __init__(self, server: viser.ViserServer, worlds: int) -> None:
        self._group = server.scene.add_frame("/labels", show_axes=False, visible=False)
        self._handles = [
            server.scene.add_label(f"/labels/{world}", f"World {world}", font_screen_scale=1.3)
            for world in range(min(worlds, _MOST_LABELS))
        ]

    def show(self, positions: np.ndarray, failed: np.ndarray) -> None:
        """`positions` are (worlds, 3), and `failed` is (worlds,)."""
        self._group.visible = True
        for world, handle in enumerate(self._handles):
            handle.position = positions[world]
            handle.text = f"World {world}" + ": failed" * bool(failed[world])

    def hide(self) -> None:
        self._group.visible = False


def _add_copies(
    scene: viser.SceneApi, path: str, shape: Shape, ghost: tuple[int, int, int] | None
) -> viser.BatchedMeshHandle | viser.BatchedGlbHandle:
    common: dict[str, Any] = {
        "batched_wxyzs": np.eye(4)[:1],
        "batched_positions": np.zeros((1, 3)),
        "cast_shadow": not (ghost or shape.is_ground),
        "receive_shadow": shape.is_ground,
        # Simplifying goes by the distance to a mesh's origin, and tears a texture at its seams.
        "lod": "off" if shape.body == 0 or shape.pixels is not None else "auto",
    }
    if shape.pixels is not None and not ghost:
        return scene.add_batched_glb(path, as_glb(shape), **common)
    return scene.add_batched_meshes_simple(
        path,
        shape.vertices,
        shape.faces,
        batched_colors=np.array(ghost or 255 * np.power(shape.rgba[:3], _GAMMA), np.uint8),
        opacity=_GHOST_OPACITY if ghost else shape.rgba[3] if shape.rgba[3] < 1 else None,
        flat_shading=shape.faceted,
        **common,
    )


def as_glb(shape: Shape) -> bytes:
    """A textured shape, in the one format in which the page takes textures."""
    assert shape.pixels is not None
    assert shape.uv is not None
    image = Image.fromarray(shape.pixels)
    image.thumbnail((_MOST_PIXELS_ACROSS, _MOST_PIXELS_ACROSS))
    material = trimesh.visual.material.PBRMaterial(
        baseColorTexture=image,
        baseColorFactor=np.array([*np.power(shape.rgba[:3], _GAMMA), shape.rgba[3]], float),
        metallicFactor=0,
        roughnessFactor=1,
        alphaMode="BLEND" if shape.rgba[3] < 1 else "OPAQUE",
    )
    # trimesh counts up from the bottom of an image.
    visual = trimesh.visual.TextureVisuals([0, 1] + shape.uv * [1, -1], material)
    normals = None if shape.faceted else _smooth_normals(shape)
    mesh = trimesh.Trimesh(
        shape.vertices, shape.faces, vertex_normals=normals, visual=visual, process=False
    )
    return trimesh.exchange.gltf.export_glb(mesh, include_normals=not shape.faceted)


def _smooth_normals(shape: Shape) -> np.ndarray:
    """Vertices in one place share a normal, so that a texture's seams make no creases."""
    places, place_of = np.unique(shape.vertices, axis=0, return_inverse=True)
    place_of = place_of.ravel()
    a, b, c = shape.vertices[shape.faces.T]
    sums = np.zeros_like(places)
    np.add.at(sums, place_of[shape.faces], np.cross(b - a, c - a)[:, None])
    return trimesh.util.unitize(sums)[place_of]
