"""The height scanner."""

import math

import mujoco
import numpy as np
import torch
from torch import Tensor

from unilab_core.errors import UserError
from unilab_core.sim.model.naming import parts_of
from unilab_core.sim.model.ray_cfg import HeightScannerCfg
from unilab_core.sim.model.terrain.ground import ENTITY
from unilab_core.sim.physics import Physics
from unilab_core.sim.sensors.mount import Mount
from unilab_core.sim.sensors.rays import Rays
from unilab_core.sim.terrain import Terrain

_REACH = 20.0
"""Metres above and below the body between which rays look for ground."""


class HeightScanner:
    """Points go from the back row to the front, each from right to left. Reading scans.

    Ground is every geom that collides and cannot move, outside the tree of the body it follows.
    """

    shape: tuple[int, int]
    """How many points there are, forward and sideways."""

    def __init__(self, cfg: HeightScannerCfg, physics: Physics, terrain: Terrain | None) -> None:
        self._mount = Mount.named(physics, cfg.entity, cfg.body)
        if len(cfg.size) != 2 or len(cfg.offset) != 2:
            raise UserError("size and offset are two numbers each: forward and sideways.")
        forward, sideways = (_line(length, cfg.spacing) for length in cfg.size)
        self.shape = len(forward), len(sideways)
        grid = torch.cartesian_prod(forward, sideways) + torch.tensor(cfg.offset)
        self._grid = physics.floats(grid)
        ground = _ground_geoms(physics.model, self._mount.body)
        generated = parts_of(physics.model, ENTITY, "geom").values()
        if terrain is not None and set(np.flatnonzero(ground)) == set(generated):
            self._height_at = terrain.height_at
        else:
            self._rays, self._down = Rays.as_touched(physics, ground), physics.floats([0, 0, -1])
            self._height_at = self._height_by_rays

    @property
    def pos_w(self) -> Tensor:
        """The origin of the body that it follows, in metres, (num_envs, 3)."""
        return self._mount.pos_w

    @property
    def hits_w(self) -> Tensor:
        """The top of the ground at each point, in metres, (num_envs, points, 3)."""
        w, x, y, z = self._mount.quat_w.unbind(-1)
        yaw = torch.atan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))
        cos, sin = yaw.cos(), yaw.sin()
        axes = torch.stack([cos, sin, -sin, cos], -1).view(-1, 2, 2)
        xy = self.pos_w[:, None, :2] + self._grid @ axes
        return torch.cat([xy, self._height_at(xy).unsqueeze(-1)], -1)

    def _height_by_rays(self, xy: Tensor) -> Tensor:
        top = (self.pos_w[:, 2:] + _REACH).expand(xy.shape[:2])
        origins = torch.cat([xy, top.unsqueeze(-1)], -1)
        return top - self._rays.lengths(origins, self._down, 2 * _REACH)


def _ground_geoms(model: mujoco.MjModel, carrier: int) -> np.ndarray:
    collides = (model.geom_contype | model.geom_conaffinity) != 0
    collides[[*model.pair_geom1, *model.pair_geom2]] = True
    fixed = (model.body_weldid == 0) & (model.body_rootid != model.body_rootid[carrier])
    ground = collides & fixed[model.geom_bodyid]
    if not ground.any():
        raise UserError("there is no ground to scan. Add a terrain, or an entity that is fixed.")
    return ground


def _line(length: float, spacing: float) -> Tensor:
    if not spacing > 0:
        raise UserError(f"spacing must be positive, not {spacing}.")
    gaps = length / spacing
    if not (0 <= gaps < math.inf and math.isclose(gaps, round(gaps))):
        raise UserError(f"size must be a multiple of the spacing, {spacing:g}, not {length:g}.")
    return torch.linspace(-length / 2, length / 2, round(gaps) + 1)
