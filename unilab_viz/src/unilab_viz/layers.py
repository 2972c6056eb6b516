"""What is drawn over the scene: a task's overlays, contact forces and the envs' labels."""

from typing import Protocol

import mujoco
import numpy as np
import viser

from unilab_core.overlays import Arrows, Ghost, Overlay
from unilab_core.sim import Scene
from unilab_viz.geometry import variant_model
from unilab_viz.player import Snapshot
from unilab_viz.scene_view import Color, VariantMeshes, VisualsByVariant

_MAX_LABELS = 256


class Layer(Protocol):
    """A part of the 3D view that a checkbox turns on and off."""

    def show(self, snapshot: Snapshot, env_ids: np.ndarray, offsets: np.ndarray) -> None:
        """Draw the given envs, each shifted by its row of `offsets`."""

    def hide(self) -> None: ...


def overlay_layer(
    server: viser.ViserServer,
    path: str,
    name: str,
    overlay: Overlay,
    scene: Scene,
    visuals: VisualsByVariant,
) -> Layer:
    """Return the layer that draws the task's overlay `name`."""
    if isinstance(overlay, Ghost):
        bodies = scene[overlay.entity].bodies().ids
        meshes = VariantMeshes(server, path, visuals, bodies, overlay.colour)
        return _GhostLayer(name, meshes, scene.model)
    if isinstance(overlay, Arrows):
        return _MarkerLayer(name, _ArrowMarkers(server, path, overlay.colour))
    return _MarkerLayer(name, _PointMarkers(server, path, overlay.colour, overlay.radius))


class _PointMarkers:
    def __init__(self, server: viser.ViserServer, path: str, color: Color, radius: float) -> None:
        self.handle = server.scene.add_point_cloud(
            path,
            np.zeros((0, 3)),
            color,
            point_size=2 * radius,
            point_shape="circle",
            precision="float32",
        )

    def draw(self, points: np.ndarray) -> None:
        """Draw those of the (..., 3) points that are finite."""
        self.handle.points, self.handle.visible = points[np.isfinite(points).all(-1)], True


class _ArrowMarkers:
    def __init__(self, server: viser.ViserServer, path: str, color: Color) -> None:
        self.handle = server.scene.add_line_segments(
            path, np.zeros((0, 2, 3)), color, thickness=3, thickness_units="screen"
        )

    def draw(self, ends: np.ndarray) -> None:
        """Draw a shaft and two barbs for each pair of a start and a tip, (..., 2, 3)."""
        has_length = np.linalg.norm(ends[..., 1, :] - ends[..., 0, :], axis=-1) > 0
        start, tip = ends[has_length].swapaxes(0, 1)
        back = 0.2 * (start - tip)
        aside = 0.4 * np.cross(back, [0.48, 0.36, 0.8])
        tails = np.concatenate([start, tip + back + aside, tip + back - aside])
        self.handle.points, self.handle.visible = np.stack([tails, np.tile(tip, (3, 1))], 1), True


class _MarkerLayer:
    def __init__(self, name: str, markers: _PointMarkers | _ArrowMarkers) -> None:
        self._name, self._markers = name, markers

    def show(self, snapshot: Snapshot, env_ids: np.ndarray, offsets: np.ndarray) -> None:
        points = snapshot.overlays[self._name][env_ids]
        self._markers.draw(points + offsets.reshape(-1, *[1] * (points.ndim - 2), 3))

    def hide(self) -> None:
        self._markers.handle.visible = False


class _GhostLayer:
    def __init__(self, name: str, meshes: VariantMeshes, model: mujoco.MjModel) -> None:
        self._name, self._meshes = name, meshes
        self._model, self._data = model, mujoco.MjData(model)

    def show(self, snapshot: Snapshot, env_ids: np.ndarray, offsets: np.ndarray) -> None:
        poses = []
        for qpos in snapshot.overlays[self._name][env_ids]:
            self._data.qpos = qpos
            mujoco.mj_kinematics(self._model, self._data)
            poses.append(np.hstack([self._data.xpos, self._data.xquat]))
        self._meshes.show(np.array(poses), offsets, snapshot.physics["variants"][env_ids])

    def hide(self) -> None:
        self._meshes.hide()


class ContactLayer:
    """Draws contact points and forces. The mean weight of a kinematic tree is `size` metres."""

    def __init__(self, server: viser.ViserServer, scene: Scene, size: float) -> None:
        self._scene, self._data = scene, mujoco.MjData(scene.model)
        mean_weight = 9.81 * scene.model.body_mass.sum() / max(scene.model.ntree, 1)
        self._metres_per_newton = size / max(mean_weight, 1e-6)
        self._points = _PointMarkers(server, "/contacts/points", (255, 200, 0), size / 60)
        self._arrows = _ArrowMarkers(server, "/contacts/forces", (240, 90, 30))

    def show(self, snapshot: Snapshot, env_ids: np.ndarray, offsets: np.ndarray) -> None:
        arrows = []
        for env_id, offset in zip(env_ids, offsets, strict=True):
            points, forces = solve_contacts(self._scene, self._data, snapshot, env_id)
            arrows.append(offset + np.stack([points, points + self._metres_per_newton * forces], 1))
        ends = np.concatenate(arrows)
        self._points.draw(ends[:, 0])
        self._arrows.draw(ends)

    def hide(self) -> None:
        self._points.handle.visible = self._arrows.handle.visible = False


def solve_contacts(
    scene: Scene, data: mujoco.MjData, snapshot: Snapshot, env_id: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return one env's contact points and the forces on the second geoms, in N, (contacts, 3).

    Native MuJoCo solves for them again from the snapshot, so this works with every backend.
    """
    physics = {name: array[env_id] for name, array in snapshot.physics.items()}
    model, rows = variant_model(scene, physics["variants"].tolist()), scene.backend.body_rows
    data.qpos, data.qvel, data.ctrl = physics["qpos"], physics["qvel"], physics["ctrl"]
    data.qfrc_applied = physics["joint_effort"]
    data.xfrc_applied[list(rows)] = physics["body_wrench_w"][list(rows.values())]
    mujoco.mj_forward(model, data)
    wrenches = np.zeros((data.ncon, 6))
    for index, wrench in enumerate(wrenches):
        mujoco.mj_contactForce(model, data, index, wrench)
    forces = np.einsum("ci,cij->cj", wrenches[:, :3], data.contact.frame.reshape(-1, 3, 3))
    return data.contact.pos.copy(), forces


class EnvLabels:
    """Shows each env's index above it, and whether its last episode failed."""

    def __init__(self, server: viser.ViserServer, num_envs: int) -> None:
        self._group = server.scene.add_frame("/labels", show_axes=False, visible=False)
        self._handles = [
            server.scene.add_label(f"/labels/{env_id}", f"Env {env_id}", font_screen_scale=1.3)
            for env_id in range(min(num_envs, _MAX_LABELS))
        ]

    def show(self, positions: np.ndarray, failed: np.ndarray) -> None:
        """Place the labels at `positions`, (num_envs, 3), and mark the `failed`, (num_envs,)."""
        self._group.visible = True
        for env_id, handle in enumerate(self._handles):
            handle.position = positions[env_id]
            handle.text = f"Env {env_id}: failed" if failed[env_id] else f"Env {env_id}"

    def hide(self) -> None:
        self._group.visible = False
