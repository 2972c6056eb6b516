"""The 3D view: each mesh is sent once, and then only its poses, for all worlds together."""

import math
from collections.abc import Sequence

import numpy as np
import viser

from unilab_viz.geometry import Shape

_GHOST_OPACITY = 0.25
_GAMMA = 2.2  # instances' colours are taken as linear light
_MOST_LABELS = 256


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
        self._bodies = [shape.body for shape in shapes]
        self._group = server.scene.add_frame(path, show_axes=False)
        self._handles = [
            server.scene.add_batched_meshes_simple(
                f"{path}/{index}",
                shape.vertices,
                shape.faces,
                np.eye(4)[:1],
                np.zeros((1, 3)),
                batched_colors=np.array(ghost or 255 * np.power(shape.rgba[:3], _GAMMA), np.uint8),
                opacity=_GHOST_OPACITY if ghost else shape.rgba[3] if shape.rgba[3] < 1 else None,
                flat_shading=shape.faceted,
                cast_shadow=not ghost,
                receive_shadow=False,
            )
            for index, shape in enumerate(shapes)
        ]

    def show(self, poses: np.ndarray, offsets: np.ndarray) -> None:
        """`poses` are (copies, nbody, 7)."""
        self._group.visible = True
        poses = np.nan_to_num(poses)
        for body, handle in zip(self._bodies, self._handles, strict=True):
            handle.batched_positions = poses[:, body, :3] + offsets
            handle.batched_wxyzs = poses[:, body, 3:]

    def hide(self) -> None:
        self._group.visible = False


class WorldLabels:
    """Each world's number, over it."""

    def __init__(self, server: viser.ViserServer, worlds: int) -> None:
        self._group = server.scene.add_frame("/labels", show_axes=False, visible=False)
        self._handles = [
            server.scene.add_label(f"/labels/{world}", f"World {world}", font_screen_scale=1.3)
            for world in range(min(worlds, _MOST_LABELS))
        ]

    def show(self, positions: np.ndarray) -> None:
        """`positions` are (worlds, 3)."""
        self._group.visible = True
        for handle, position in zip(self._handles, positions, strict=False):
            handle.position = position

    def hide(self) -> None:
        self._group.visible = False
