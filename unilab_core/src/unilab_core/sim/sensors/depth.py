"""The depth camera."""

import math
from numbers import Integral

import mujoco
import numpy as np
import torch
from torch import Tensor

from unilab_core.errors import UserError, unknown
from unilab_core.sim.model.ray_cfg import DepthCameraCfg
from unilab_core.sim.physics import Physics
from unilab_core.sim.sensors.mount import Mount
from unilab_core.sim.sensors.rays import Field, Rays
from unilab_core.spatial import rotate

_FACING_FORWARD = (0.5, 0.5, -0.5, -0.5)
_DEFAULT_FOVY = 45.0
_LENS_CLEARANCE, _LARGEST_HOUSING = 0.005, 0.5
"""Metres. A geom of a larger radius around a camera is a room."""


class DepthCamera:
    """Sees its own world, but for the body that carries it and a housing around it.

    Each reading casts the rays anew. Rows go from the top down, and columns from left to right.
    """

    max_distance: float
    """The depth, in metres, of a pixel that sees nothing nearer."""

    def __init__(self, cfg: DepthCameraCfg, physics: Physics) -> None:
        _check(cfg)
        model, self.max_distance = physics.model, float(cfg.max_distance)
        if cfg.camera is None:
            self._mount = Mount.named(physics, cfg.entity, str(cfg.body))
            pos = (0, 0, 0) if cfg.pos is None else cfg.pos
            quat, fovy = _FACING_FORWARD if cfg.quat is None else cfg.quat, _DEFAULT_FOVY
        else:
            camera = _pinhole_camera(model, cfg.entity, cfg.camera)
            self._mount = Mount(physics, int(model.cam_bodyid[camera]))
            pos, quat, fovy = model.cam_pos[camera], model.cam_quat[camera], model.cam_fovy[camera]
        self._shape = cfg.height, cfg.width
        self._pos_b = physics.floats(np.array(pos))
        pixels = physics.floats(_through_pixels(cfg.width, cfg.height, cfg.fovy or fovy))
        self._directions_b = rotate(physics.floats(np.divide(quat, math.hypot(*quat))), pixels)
        outside = physics.floats(~_housing(model, self._mount.body, np.array(pos))).bool()
        groups = physics.floats(range(mujoco.mjNGROUP) if cfg.groups is None else cfg.groups)

        def seen(field: Field) -> Tensor:
            return outside & (field("geom_group").clamp(0, mujoco.mjNGROUP - 1) == groups).any(-1)

        self._rays = Rays(physics, seen, solid=False)

    @property
    def depth(self) -> Tensor:
        """Metres along the camera's axis, not along each ray, (num_envs, height, width)."""
        return self._rays.lengths(*self._rays_w(), self.max_distance).unflatten(1, self._shape)

    @property
    def hits_w(self) -> Tensor:
        """The point at each pixel's depth, in metres, (num_envs, height, width, 3)."""
        origin, directions = self._rays_w()
        depth = self._rays.lengths(origin, directions, self.max_distance)
        return (origin + depth.unsqueeze(-1) * directions).unflatten(1, self._shape)

    def _rays_w(self) -> tuple[Tensor, Tensor]:
        pos, quat = self._mount.pos_w.unsqueeze(1), self._mount.quat_w.unsqueeze(1)
        return pos + rotate(quat, self._pos_b), rotate(quat, self._directions_b)


def _housing(model: mujoco.MjModel, body: int, pos_b: np.ndarray) -> np.ndarray:
    """A mask of the body's geoms, and of those fixed to it whose bounding box holds the camera."""
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    camera = data.xpos[body] + data.xmat[body].reshape(3, 3) @ pos_b
    local = np.einsum("gij,gi->gj", data.geom_xmat.reshape(-1, 3, 3), camera - data.geom_xpos)
    centres, half_sizes = np.split(model.geom_aabb, 2, 1)
    around = (abs(local - centres) < half_sizes + _LENS_CLEARANCE).all(1)
    around &= (model.geom_rbound > 0) & (model.geom_rbound < _LARGEST_HOUSING)
    fixed = (model.body_weldid == model.body_weldid[body]) & (
        model.body_rootid == model.body_rootid[body]
    )
    return (around & fixed[model.geom_bodyid]) | ((model.geom_bodyid == body) & (body != 0))


def _through_pixels(width: int, height: int, fovy: float) -> Tensor:
    """Each pixel's centre at a depth of 1, in the camera's frame, (height × width, 3)."""
    pitch = 2 * math.tan(math.radians(fovy) / 2) / height
    right = pitch * (torch.arange(width) - (width - 1) / 2)
    up = pitch * ((height - 1) / 2 - torch.arange(height))
    y, x = torch.cartesian_prod(up, right).T
    return torch.stack([x, y, -torch.ones_like(x)], -1)


def _pinhole_camera(model: mujoco.MjModel, entity: str, name: str) -> int:
    prefix = f"{entity}/"
    names = {model.camera(index).name: index for index in range(model.ncam)}
    own = {key.removeprefix(prefix): i for key, i in names.items() if key.startswith(prefix)}
    if name not in own:
        raise UserError(unknown("camera", name, own))
    camera = own[name]
    if model.cam_mode[camera] != mujoco.mjtCamLight.mjCAMLIGHT_FIXED:
        raise UserError(f"The camera {name!r} tracks or targets a body. Its mode must be fixed.")
    is_perspective = model.cam_projection[camera] == mujoco.mjtProjection.mjPROJ_PERSPECTIVE
    if not is_perspective or model.cam_sensorsize[camera].any():
        raise UserError(f"The camera {name!r} must be a perspective one with no sensorsize.")
    return camera


def _check(cfg: DepthCameraCfg) -> None:
    if (cfg.camera is None) == (cfg.body is None):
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
    if not 0 < cfg.max_distance < math.inf:
        raise UserError(f"max_distance must be positive and finite, not {cfg.max_distance}.")
    if not set(cfg.groups or ()) <= set(range(mujoco.mjNGROUP)):
        raise UserError(f"groups must be from 0 to {mujoco.mjNGROUP - 1}, not {cfg.groups}.")
