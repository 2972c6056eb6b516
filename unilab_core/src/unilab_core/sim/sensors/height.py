"""The height scanner."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from unilab_core.errors import UserError
from unilab_core.sim.model.ray_cfg import HeightScannerCfg
from unilab_core.sim.physics import Physics
from unilab_core.sim.sensors.mount import Mount


class HeightScanner:
    """Points go from the back row to the front, each from right to left. Reading scans."""

    shape: tuple[int, int]
    """How many points there are, forward and sideways."""

    def __init__(
        self, cfg: HeightScannerCfg, physics: Physics, height_at: Callable[[Tensor], Tensor]
    ) -> None:
        self._mount = Mount.named(physics, cfg.entity, cfg.body)
        self._height_at = height_at
        if len(cfg.size) != 2 or len(cfg.offset) != 2:
            raise UserError("size and offset are two numbers each: forward and sideways.")
        forward, sideways = (_line(length, cfg.spacing) for length in cfg.size)
        self.shape = len(forward), len(sideways)
        grid = torch.cartesian_prod(forward, sideways) + torch.tensor(cfg.offset)
        self._grid = physics.floats(grid)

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


def _line(length: float, spacing: float) -> Tensor:
    if not spacing > 0:
        raise UserError(f"spacing must be positive, not {spacing}.")
    gaps = length / spacing
    if not (0 <= gaps < math.inf and math.isclose(gaps, round(gaps))):
        raise UserError(
            f"size must be 0 or a multiple of the spacing, {spacing:g}, not {length:g}."
        )
    return torch.linspace(-length / 2, length / 2, round(gaps) + 1)
