"""What is drawn over the scene: a task's overlays, and contacts."""

from typing import Protocol

import mujoco
import numpy as np
import viser

from unilab_core.overlays import Arrows, Ghost, Overlay
from unilab_core.sim import Scene
from unilab_viz.frames import Frame
from unilab_viz.wardrobe import ShapesOf, Wardrobe, model_with


class Layer(Protocol):
    def show(self, frame: Frame, worlds: np.ndarray, offsets: np.ndarray) -> None: ...

    def hide(self) -> None: ...


def overlay_layer(
    server: viser.ViserServer,
    path: str,
    name: str,
    overlay: Overlay,
    scene: Scene,
    shapes: ShapesOf,
) -> Layer:
    if isinstance(overlay, Ghost):
        bodies = scene[overlay.entity].bodies().ids
        meshes = Wardrobe(server, path, shapes, bodies, overlay.colour)
        return _GhostLayer(name, meshes, scene.model)
    if isinstance(overlay, Arrows):
        return _MarkLayer(name, _Lines(server, path, overlay.colour))
    return _MarkLayer(name, _Dots(server, path, overlay.colour, overlay.radius))


class _Dots:
    def __init__(
        self, server: viser.ViserServer, path: str, colour: tuple[int, int, int], radius: float
    ) -> None:
        self.handle = server.scene.add_point_cloud(
            path,
            np.zeros((0, 3)),
            colour,
            point_size=2 * radius,
            point_shape="circle",
            precision="float32",
        )

    def draw(self, points: np.ndarray) -> None:
        """(worlds, points, 3)."""
        self.handle.points, self.handle.visible = points[np.isfinite(points).all(-1)], True


class _Lines:
    def __init__(self, server: viser.ViserServer, path: str, colour: tuple[int, int, int]) -> None:
        self.handle = server.scene.add_line_segments(
            path, np.zeros((0, 2, 3)), colour, thickness=3, thickness_units="screen"
        )

    def draw(self, ends: np.ndarray) -> None:
        """(worlds, arrows, 2, 3). Each arrow gets two barbs."""
        start, tip = ends[np.linalg.norm(ends[..., 1, :] - ends[..., 0, :], axis=-1) > 0].swapaxes(
            0, 1
        )
        back = 0.2 * (start - tip)
        aside = 0.4 * np.cross(back, [0.48, 0.36, 0.8])
        tails = np.concatenate([start, tip + back + aside, tip + back - aside])
        self.handle.points, self.handle.visible = np.stack([tails, np.tile(tip, (3, 1))], 1), True


class _MarkLayer:
    def __init__(self, name: str, marks: _Dots | _Lines) -> None:
        self._name, self._marks = name, marks

    def show(self, frame: Frame, worlds: np.ndarray, offsets: np.ndarray) -> None:
        points = frame.overlays[self._name][worlds]
        self._marks.draw(points + offsets.reshape(-1, *[1] * (points.ndim - 2), 3))

    def hide(self) -> None:
        self._marks.handle.visible = False


class _GhostLayer:
    def __init__(self, name: str, meshes: Wardrobe, model: mujoco.MjModel) -> None:
        self._name, self._meshes, self._model, self._data = (
            name,
            meshes,
            model,
            mujoco.MjData(model),
        )

    def show(self, frame: Frame, worlds: np.ndarray, offsets: np.ndarray) -> None:
        poses = []
        for qpos in frame.overlays[self._name][worlds]:
            self._data.qpos = qpos
            mujoco.mj_kinematics(self._model, self._data)
            poses.append(np.hstack([self._data.xpos, self._data.xquat]))
        self._meshes.show(np.array(poses), offsets, frame.physics["variants"][worlds])

    def hide(self) -> None:
        self._meshes.hide()


def contacts_at(
    scene: Scene, data: mujoco.MjData, frame: Frame, world: int
) -> tuple[np.ndarray, np.ndarray]:
    """Points, and forces on each contact's second geom in N, each (contacts, 3).

    Native MuJoCo solves for them again from the frame, so they are there on every backend.
    """
    physics, rows = frame.physics, scene.backend.body_rows
    model = model_with(scene, physics["variants"][world].tolist())
    data.qpos, data.qvel, data.ctrl = (physics[name][world] for name in ("qpos", "qvel", "ctrl"))
    data.qfrc_applied = physics["joint_effort"][world]
    data.xfrc_applied[list(rows)] = physics["body_wrench_w"][world, list(rows.values())]
    mujoco.mj_forward(model, data)
    wrenches = np.zeros((data.ncon, 6))
    for index, wrench in enumerate(wrenches):
        mujoco.mj_contactForce(model, data, index, wrench)
    return data.contact.pos.copy(), np.einsum(
        "ci,cij->cj", wrenches[:, :3], data.contact.frame.reshape(-1, 3, 3)
    )


class ContactLayer:
    """An arrow as long as `size` is the mean weight of the things that move."""

    def __init__(self, server: viser.ViserServer, scene: Scene, size: float) -> None:
        self._scene, self._data = scene, mujoco.MjData(scene.model)
        self._metres_per_newton = size / max(
            9.81 * scene.model.body_mass.sum() / max(scene.model.ntree, 1), 1e-6
        )
        self._dots = _Dots(server, "/contacts/points", (255, 200, 0), size / 60)
        self._lines = _Lines(server, "/contacts/forces", (240, 90, 30))

    def show(self, frame: Frame, worlds: np.ndarray, offsets: np.ndarray) -> None:
        found = [contacts_at(self._scene, self._data, frame, world) for world in worlds]
        points = np.concatenate(
            [at + offset for (at, _), offset in zip(found, offsets, strict=True)]
        )
        forces = np.concatenate([force for _, force in found])
        self._dots.draw(points)
        self._lines.draw(np.stack([points, points + self._metres_per_newton * forces], 1))

    def hide(self) -> None:
        self._dots.handle.visible = self._lines.handle.visible = False
