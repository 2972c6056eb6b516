"""Draws a model's poses with MuJoCo's own renderer, on a machine that may have no display."""

import os
import sys
from collections.abc import Generator, Sequence
from contextlib import ExitStack
from ctypes.util import find_library
from importlib import import_module
from typing import Any, NamedTuple

import mujoco
import numpy as np

from unilab_core import UserError

WIDTH, HEIGHT = 640, 480
_GHOST_OPACITY, _ALONE_OPACITY = 0.25, 1.0
_MOST_GEOMS = 20_000
_SMOOTHING_PICTURES = 15
_BACKGROUND = np.array([228, 233, 240], np.uint8)


class Figure(NamedTuple):
    """Some bodies, in poses of their own."""

    bodies: list[int]
    colour: tuple[int, int, int]
    qpos: list[np.ndarray]


def open_context() -> Any:
    """An OpenGL context: of the kind that `MUJOCO_GL` names, or else one for no display."""
    kind = os.environ.get("MUJOCO_GL", "")
    if not kind and sys.platform == "linux":
        kind = "osmesa" if find_library("OSMesa") else "egl"
    try:
        maker = import_module(f"mujoco.{kind}") if kind in ("osmesa", "egl") else mujoco
        context = maker.GLContext(WIDTH, HEIGHT)
        context.make_current()
        # Some kinds fail only when they are used.
        mujoco.MjrContext(mujoco.MjSpec().compile(), mujoco.mjtFontScale.mjFONTSCALE_100).free()
    except Exception as error:
        raise UserError(
            f"--video needs OpenGL, which did not start ({type(error).__name__}: {error}). With no "
            "display, install OSMesa: `apt install libosmesa6` or `dnf install mesa-libOSMesa`."
        ) from error
    return context


def pictures_of(
    model: mujoco.MjModel, qpos: Sequence[np.ndarray], ghosts: Sequence[Figure]
) -> Generator[np.ndarray, None, None]:
    """(height, width, 3) bytes for each pose. With ghosts, they are twice as wide."""
    with ExitStack() as resources:
        resources.callback(open_context().free)
        painter = _Painter(model)
        resources.callback(painter.context.free)
        centres, painter.camera.distance = _aim(model, qpos)
        for index, (pose, centre) in enumerate(zip(qpos, centres, strict=True)):
            painter.camera.lookat = centre
            figures = [(ghost, ghost.qpos[index]) for ghost in ghosts]
            panels = [
                painter.paint(pose, figures, alone) for alone in (False, True)[: 1 + bool(ghosts)]
            ]
            yield np.hstack(panels)


class _Painter:
    def __init__(self, model: mujoco.MjModel) -> None:
        model.vis.global_.offwidth, model.vis.global_.offheight = WIDTH, HEIGHT
        model.vis.headlight.ambient, model.vis.headlight.diffuse = [0.55] * 3, [0.5] * 3
        model.vis.quality.offsamples = 0
        self._model, self._data = model, mujoco.MjData(model)
        self._scene, self._options = mujoco.MjvScene(model, _MOST_GEOMS), mujoco.MjvOption()
        self._options.sitegroup = [0] * len(self._options.sitegroup)
        for effect in (mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION):
            self._scene.flags[effect] = False  # each takes a CPU several times as long
        self.camera = mujoco.MjvCamera()
        self.camera.azimuth, self.camera.elevation = 115, -22
        self.context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_100)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self.context)

    def paint(
        self, qpos: np.ndarray, ghosts: Sequence[tuple[Figure, np.ndarray]], alone: bool
    ) -> np.ndarray:
        """With `alone`, the ghosts take the place of what they are ghosts of."""
        model, scene, everything = self._model, self._scene, mujoco.mjtCatBit.mjCAT_ALL
        _pose(model, self._data, qpos)
        mujoco.mjv_updateScene(
            model, self._data, self._options, None, self.camera, everything, scene
        )
        replaced = {body for figure, _ in ghosts for body in figure.bodies} if alone else set()
        for geom in scene.geoms[: scene.ngeom]:
            if self._body_of(geom) in replaced:
                geom.type = mujoco.mjtGeom.mjGEOM_NONE
        for figure, pose in ghosts:
            self._add_ghost(figure, pose, _ALONE_OPACITY if alone else _GHOST_OPACITY)
        picture, depth = np.empty((HEIGHT, WIDTH, 3), np.uint8), np.empty((HEIGHT, WIDTH), "f4")
        viewport = mujoco.MjrRect(0, 0, WIDTH, HEIGHT)
        mujoco.mjr_render(viewport, scene, self.context)
        mujoco.mjr_readPixels(picture, depth, viewport, self.context)
        picture[(depth == 1) & ~picture.any(2)] = _BACKGROUND
        return picture[::-1]

    def _add_ghost(self, figure: Figure, qpos: np.ndarray, opacity: float) -> None:
        model, scene, first = self._model, self._scene, self._scene.ngeom
        _pose(model, self._data, qpos)
        moving = mujoco.mjtCatBit.mjCAT_DYNAMIC | mujoco.mjtCatBit.mjCAT_STATIC
        mujoco.mjv_addGeoms(model, self._data, self._options, mujoco.MjvPerturb(), moving, scene)
        for geom in scene.geoms[first : scene.ngeom]:
            geom.rgba, geom.matid = [*np.divide(figure.colour, 255), opacity], -1
            geom.transparent = opacity < 1
            if self._body_of(geom) not in figure.bodies:
                geom.type = mujoco.mjtGeom.mjGEOM_NONE

    def _body_of(self, geom: mujoco.MjvGeom) -> int:
        is_geom = geom.objtype == mujoco.mjtObj.mjOBJ_GEOM
        return int(self._model.geom_bodyid[geom.objid]) if is_geom else -1


def _pose(model: mujoco.MjModel, data: mujoco.MjData, qpos: np.ndarray) -> None:
    data.qpos = qpos
    mujoco.mj_fwdKinematics(model, data)


def _aim(model: mujoco.MjModel, qpos: Sequence[np.ndarray]) -> tuple[np.ndarray, float]:
    """Where the camera looks in each picture, and from how far. It follows what travels."""
    data, corners = mujoco.MjData(model), []
    solid = model.geom_rbound > 0
    moving = solid & (model.body_weldid[model.geom_bodyid] > 0)
    shown = moving if moving.any() else solid
    for pose in qpos:
        _pose(model, data, pose)
        centres, radii = data.geom_xpos[shown], model.geom_rbound[shown, None]
        corners.append(
            [(centres - radii).min(0, initial=1e9), (centres + radii).max(0, initial=-1e9)]
        )
    low, high = np.swapaxes(corners, 0, 1)
    size, whole = np.median((high - low).max(1)), (high.max(0) - low.min(0)).max()
    if whole < 3 * size:
        return np.tile((low.min(0) + high.max(0)) / 2, (len(qpos), 1)), float(1.4 * whole)
    padded = np.pad((low + high) / 2, ((_SMOOTHING_PICTURES // 2,) * 2, (0, 0)), "edge")
    windows = np.lib.stride_tricks.sliding_window_view(padded, _SMOOTHING_PICTURES, 0)
    return windows.mean(2), float(2.2 * size)
