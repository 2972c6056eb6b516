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
_AZIMUTH, _ELEVATION, _MARGIN = 115, -22, 1.08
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
        centres, distances = aim(model, qpos, ghosts)
        for index, pose in enumerate(qpos):
            painter.camera.lookat, painter.camera.distance = centres[index], distances[index]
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
        self.camera.azimuth, self.camera.elevation = _AZIMUTH, _ELEVATION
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


def aim(
    model: mujoco.MjModel, qpos: Sequence[np.ndarray], ghosts: Sequence[Figure]
) -> tuple[np.ndarray, np.ndarray]:
    """Where the camera looks in each picture, and from how far, to see what moves and its ghosts.

    It stands still, unless they travel.
    """
    points, radii = _bounding_spheres(model, qpos, ghosts)
    low, high = (points - radii[:, None]).min(1), (points + radii[:, None]).max(1)
    travels = (high.max(0) - low.min(0)).max() > 3 * np.median((high - low).max(1))
    middle = np.tile((low.min(0) + high.max(0)) / 2, (len(qpos), 1))
    centres = _windows((low + high) / 2).mean(-1) if travels else middle

    azimuth, elevation = np.radians([_AZIMUTH, _ELEVATION])
    right = np.array([np.sin(azimuth), -np.cos(azimuth), 0])
    ahead = np.array([np.cos(azimuth), np.sin(azimuth), np.tan(elevation)]) * np.cos(elevation)
    seen = (points - centres[:, None]) @ np.stack([right, np.cross(right, ahead), ahead], 1)
    slopes = (
        np.tan(np.radians(model.vis.global_.fovy) / 2) * np.array([WIDTH / HEIGHT, 1]) / _MARGIN
    )
    aside = abs(seen[..., :2]) + radii[:, None] * np.hypot(1, slopes)
    needed = (aside / slopes - seen[..., 2:]).max((1, 2))
    if not travels:
        return centres, np.full(len(qpos), needed.max())
    return centres, _windows(_windows(needed).max(-1)).mean(-1).clip(min=np.median(needed))


def _bounding_spheres(
    model: mujoco.MjModel, qpos: Sequence[np.ndarray], ghosts: Sequence[Figure]
) -> tuple[np.ndarray, np.ndarray]:
    """Their centres, (pictures, geoms, 3), and their radii."""
    data, solid = mujoco.MjData(model), model.geom_rbound > 0
    moving = solid & (model.body_weldid[model.geom_bodyid] > 0)
    subjects = [(moving if moving.any() else solid, qpos)]
    subjects += [(moving & np.isin(model.geom_bodyid, each.bodies), each.qpos) for each in ghosts]

    def centres(geoms: np.ndarray, pose: np.ndarray) -> np.ndarray:
        _pose(model, data, pose)
        return np.asarray(data.geom_xpos[geoms])

    paths = [np.array([centres(geoms, pose) for pose in poses]) for geoms, poses in subjects]
    return np.hstack(paths), np.hstack([model.geom_rbound[geoms] for geoms, _ in subjects])


def _windows(values: np.ndarray) -> np.ndarray:
    """Each picture's neighbours, on a last axis."""
    edges = [(_SMOOTHING_PICTURES // 2,) * 2] + [(0, 0)] * (values.ndim - 1)
    padded = np.pad(values, edges, "edge")
    return np.lib.stride_tricks.sliding_window_view(padded, _SMOOTHING_PICTURES, 0)
