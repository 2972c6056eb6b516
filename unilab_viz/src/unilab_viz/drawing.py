"""The 3D view: each mesh is sent once, and then only its poses, for all worlds together."""

import math
from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np
import viser

from unilab_core.sim import Scene
from unilab_viz.geometry import Shape, moving_bounds

_GHOST_OPACITY = 0.25
_GAMMA = 2.2  # instances' colours are taken as linear light
_VIEWPOINT = np.array([0.72, -0.5, 0.48])


def body_poses(scene: Scene) -> np.ndarray:
    """Position and quaternion by body ID, the world's included, (num_envs, nbody, 7)."""
    state, rows = scene.state, scene.backend.body_rows
    poses = np.tile(np.eye(7, dtype=np.float32)[3], (scene.num_envs, scene.model.nbody, 1))
    both = [part.numpy(force=True) for part in (state.body_pos_w, state.body_quat_w)]
    poses[:, list(rows)] = np.concatenate(both, 2)[:, list(rows.values())]
    return poses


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


class Studio:
    """The ground, the light and the camera."""

    def __init__(self, server: viser.ViserServer, model: mujoco.MjModel, poses: np.ndarray) -> None:
        """`poses` are one world's."""
        self._server, self._model = server, model
        self.centre, self.radius = moving_bounds(model, poses[:, :3])
        planes = np.flatnonzero(model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE)
        floor = (
            model.geom_pos[planes[0], 2] if len(planes) else min(self.centre[2] - self.radius, 0)
        )
        cell = 10 ** math.floor(math.log10(2 * self.radius))
        server.scene.add_grid(
            "/ground",
            infinite_grid=True,
            cell_size=cell,
            section_size=5 * cell,
            cell_color=(222, 226, 232),
            section_color=(196, 203, 213),
            fade_distance=60 * self.radius,
            shadow_opacity=0.15,
            position=(0, 0, floor),
        )
        server.scene.configure_environment_map("city", environment_intensity=0.2)

    def frame(self, offsets: np.ndarray) -> None:
        """Point every camera at the worlds that stand at `offsets`."""
        target = self.centre + (offsets.min(0) + offsets.max(0)) / 2
        distance = 2.2 * self.radius + 0.75 * np.ptp(offsets, axis=0).max()
        cameras: list[Any] = [client.camera for client in self._server.get_clients().values()]
        for camera in (self._server.initial_camera, *cameras):
            camera.position, camera.look_at = target + distance * _VIEWPOINT, target

    def follow(self, poses: np.ndarray) -> None:
        """Move every camera as far, along the ground, as one world's bodies have moved."""
        shift = np.nan_to_num(moving_bounds(self._model, poses[:, :3])[0] - self.centre) * [1, 1, 0]
        self.centre = self.centre + shift
        for client in self._server.get_clients().values():
            client.camera.position = client.camera.position + shift
