"""Offscreen rendering with MuJoCo's own renderer, which cameras and videos share."""

import os
import sys
import weakref
from ctypes.util import find_library
from importlib import import_module
from typing import Any

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from unilab_core.errors import UserError

_MAX_GEOMS = 20_000


class OffscreenRenderer:
    """Draws a model into images of `width` × `height` pixels, with no display.

    Fill `scene` from `data`, as `mujoco.mjv_updateScene` does, and then call `draw`. The model's
    visual settings are changed, so give it a copy.
    """

    data: mujoco.MjData
    """The state to draw, which `pose` sets."""
    scene: mujoco.MjvScene
    """The shapes, lights and camera that `draw` draws. Shadows and reflections start off."""
    options: mujoco.MjvOption
    """MuJoCo's default choice of what to show, without sites."""

    def __init__(self, model: mujoco.MjModel, width: int, height: int) -> None:
        model.vis.global_.offwidth, model.vis.global_.offheight = width, height
        model.vis.quality.offsamples = 0
        self._model, self._viewport = model, mujoco.MjrRect(0, 0, width, height)
        self.data, self.scene = mujoco.MjData(model), mujoco.MjvScene(model, _MAX_GEOMS)
        self.options = mujoco.MjvOption()
        self.options.sitegroup = [0] * len(self.options.sitegroup)
        for effect in (mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION):
            self.scene.flags[effect] = False  # each multiplies a CPU's rendering time
        self._opengl, self._context = _open_contexts(model, width, height)
        # At exit this runs early, while the library that frees them is still loaded.
        self._release = weakref.finalize(self, _free_contexts, self._opengl, self._context)

    def pose(self, qpos: np.ndarray) -> None:
        """Put `data` into the generalised positions `qpos`."""
        self.data.qpos = qpos
        mujoco.mj_fwdKinematics(self._model, self.data)

    def draw(self, background: ArrayLike) -> np.ndarray:
        """Return the image, top row first, (height, width, 3) uint8. `background` is 0 to 255."""
        size = self._viewport.height, self._viewport.width
        image, depth = np.empty((*size, 3), np.uint8), np.empty(size, np.float32)
        self._opengl.make_current()
        mujoco.mjr_render(self._viewport, self.scene, self._context)
        mujoco.mjr_readPixels(image, depth, self._viewport, self._context)
        image[(depth == 1) & ~image.any(2)] = background
        return image[::-1]

    def close(self) -> None:
        """Release the OpenGL context. Calling it again does nothing."""
        self._release()


def _free_contexts(opengl: Any, context: "mujoco.MjrContext") -> None:
    opengl.make_current()
    context.free()
    opengl.free()


def _open_contexts(
    model: mujoco.MjModel, width: int, height: int
) -> tuple[Any, "mujoco.MjrContext"]:
    """Start the kind of OpenGL that `MUJOCO_GL` names, or else a headless one."""
    kind = os.environ.get("MUJOCO_GL", "")
    if not kind and sys.platform == "linux":
        kind = "osmesa" if find_library("OSMesa") else "egl"
    try:
        module = import_module(f"mujoco.{kind}") if kind in ("osmesa", "egl") else mujoco
        opengl = module.GLContext(width, height)
        opengl.make_current()
        context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_100)
    except Exception as error:
        raise UserError(
            f"Rendering needs OpenGL, which did not start ({type(error).__name__}: {error}). It "
            "takes the extra `unilab-core[cameras]` and, with no display, OSMesa: "
            "`apt install libosmesa6` or `dnf install mesa-libOSMesa`."
        ) from error
    mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, context)
    return opengl, context
