"""Where a sensor sits: the body that carries it, and a camera's place on that body."""

import math
from numbers import Integral
from typing import NamedTuple

import mujoco
import numpy as np
from torch import Tensor

from unilab_core.errors import UserError, look_up
from unilab_core.sim.model.cfg import CameraCfg
from unilab_core.sim.model.parts import parts_of
from unilab_core.sim.physics import Physics

_FACING_FORWARD = (0.5, 0.5, -0.5, -0.5)
_DEFAULT_FOVY = 45.0


class Mount:
    """The pose of the body that carries a sensor, which may be the world body."""

    def __init__(self, physics: Physics, body: int) -> None:
        self.body = body
        self._physics, self._row = physics, physics.backend.body_rows.get(body)
        # The world body has no row.
        self._world = physics.floats([[0, 0, 0, 1, 0, 0, 0]]).repeat(physics.backend.num_envs, 1)

    @property
    def pos_w(self) -> Tensor:
        if self._row is None:
            return self._world[:, :3]
        return self._physics.state.body_pos_w[:, self._row].clone()

    @property
    def quat_w(self) -> Tensor:
        if self._row is None:
            return self._world[:, 3:]
        return self._physics.state.body_quat_w[:, self._row].clone()


class Pinhole(NamedTuple):
    """A camera's pose in the frame of its body, and its vertical field of view in degrees."""

    body: int
    pos: np.ndarray
    quat: np.ndarray
    fovy: float


def pinhole_of(cfg: CameraCfg, model: mujoco.MjModel) -> Pinhole:
    """Check a camera's settings, and find its place in the model."""
    _check_camera(cfg)
    if cfg.entity is not None and cfg.camera is not None:
        camera = _model_camera(model, cfg.entity, cfg.camera)
        pose = model.cam_pos[camera].copy(), model.cam_quat[camera].copy()
        return Pinhole(int(model.cam_bodyid[camera]), *pose, cfg.fovy or model.cam_fovy[camera])
    body = 0
    if cfg.entity is not None:
        body = look_up("body", str(cfg.body), parts_of(model, cfg.entity, "body"))
    pos = np.array((0, 0, 0) if cfg.pos is None else cfg.pos, float)
    quat = np.array(_FACING_FORWARD if cfg.quat is None else cfg.quat, float)
    return Pinhole(body, pos, quat / math.hypot(*quat), cfg.fovy or _DEFAULT_FOVY)


def _model_camera(model: mujoco.MjModel, entity: str, name: str) -> int:
    camera = look_up("camera", name, parts_of(model, entity, "camera"))
    if model.cam_mode[camera] != mujoco.mjtCamLight.mjCAMLIGHT_FIXED:
        raise UserError(f"The camera {name!r} tracks or targets a body. Its mode must be fixed.")
    is_perspective = model.cam_projection[camera] == mujoco.mjtProjection.mjPROJ_PERSPECTIVE
    if not is_perspective or model.cam_sensorsize[camera].any():
        raise UserError(f"The camera {name!r} must be a perspective one with no sensorsize.")
    return camera


def _check_camera(cfg: CameraCfg) -> None:
    if cfg.entity is None and (cfg.camera is not None or cfg.body is not None):
        raise UserError("`camera` and `body` need `entity`, which has them.")
    if cfg.entity is not None and (cfg.camera is None) == (cfg.body is None):
        raise UserError("give either `camera` or `body`.")
    if cfg.camera is not None and (cfg.pos is not None or cfg.quat is not None):
        raise UserError("pos and quat go with `body`. A `camera` has its own.")
    if cfg.pos is not None and not (len(cfg.pos) == 3 and np.isfinite(cfg.pos).all()):
        raise UserError(f"pos must be three numbers, not {cfg.pos}.")
    if cfg.quat is not None and not (len(cfg.quat) == 4 and 0 < math.hypot(*cfg.quat) < math.inf):
        raise UserError(f"quat must be four numbers that are not all 0, not {cfg.quat}.")
    if not all(isinstance(pixels, Integral) and pixels > 0 for pixels in (cfg.width, cfg.height)):
        raise UserError(f"width and height count pixels, and are {cfg.width} and {cfg.height}.")
    if cfg.fovy is not None and not 0 < cfg.fovy < 180:
        raise UserError(f"fovy must be between 0 and 180 degrees, not {cfg.fovy}.")
