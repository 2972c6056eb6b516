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
from unilab_core.sim.sensors.rays import Field, Rays
from unilab_core.sim.terrain import Terrain

_REACH = 20.0
"""Metres above and below the body between which rays look for ground."""
_ABOVE_THE_BODY, _UNDER_THE_ROOF = 0.05, 0.01
"""Metres that keep a ray from starting in the floor under a foot, or in a ceiling."""
_SLIGHTLY_UP = 1e-6
"""So that the ray to the point under the body has a direction."""


class HeightScanner:
    """Points go from the back row to the front, each from right to left. Reading scans.

    Ground is every geom that collides and cannot move, outside the tree of the body it follows.
    What hangs above that body, such as a ceiling or a table's top, hides nothing.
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
        model = physics.model
        fixed = _fixed_geoms(model, self._mount.body)
        paired = np.isin(np.arange(model.ngeom), [*model.pair_geom1, *model.pair_geom2])
        ground = fixed & (paired | ((model.geom_contype | model.geom_conaffinity) != 0))
        if not ground.any():
            raise UserError("there is no ground to scan. Add a terrain, or a fixed entity.")
        generated = parts_of(model, ENTITY, "geom").values()
        if terrain is not None and set(np.flatnonzero(ground)) == set(generated):
            self._height_at = terrain.height_at
            return
        is_fixed, is_paired = (physics.floats(mask).bool() for mask in (fixed, paired))

        def solid_ground(field: Field) -> Tensor:
            collides = (field("geom_contype") + field("geom_conaffinity"))[..., 0] != 0
            return is_fixed & (is_paired | collides)

        self._rays, self._up = Rays(physics, solid_ground, solid=True), physics.floats([0, 0, 1])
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
        """Each ray falls from the body's level if that is clear, or else from under any roof."""
        low = self.pos_w.unsqueeze(1) + _ABOVE_THE_BODY * self._up
        headroom = (self._rays.lengths(low, self._up, _REACH) - _UNDER_THE_ROOF).clamp_min(0)
        high = low + headroom.unsqueeze(-1) * self._up
        outwards = torch.nn.functional.pad(xy - low[..., :2], (0, 1))
        is_clear_low, is_clear_high = (
            self._rays.lengths(start, outwards + _SLIGHTLY_UP * self._up, 1) >= 1
            for start in (low, high)
        )
        origins = torch.where(is_clear_low.unsqueeze(-1), low, high) + outwards
        ground = origins[..., 2] - self._rays.lengths(origins, -self._up, 2 * _REACH)
        # What is in the way at both heights is a wall.
        height = torch.where(is_clear_low | is_clear_high, ground, high[..., 2])
        return height.maximum(self.pos_w[:, 2:] - _REACH)


def _fixed_geoms(model: mujoco.MjModel, carrier: int) -> np.ndarray:
    fixed = (model.body_weldid == 0) & (model.body_rootid != model.body_rootid[carrier])
    return fixed[model.geom_bodyid]


def _line(length: float, spacing: float) -> Tensor:
    if not spacing > 0:
        raise UserError(f"spacing must be positive, not {spacing}.")
    gaps = length / spacing
    if not (0 <= gaps < math.inf and math.isclose(gaps, round(gaps))):
        raise UserError(f"size must be a multiple of the spacing, {spacing:g}, not {length:g}.")
    return torch.linspace(-length / 2, length / 2, round(gaps) + 1)
