"""Generated ground in a running scene."""

import numpy as np
import torch
from torch import Tensor

from unilab_core.sim.model.terrain.cfg import CELL, TerrainCfg
from unilab_core.sim.model.terrain.ground import Ground


class Terrain:
    """Where the tiles are, and how high the ground is. It is the same in every world."""

    cfg: TerrainCfg
    """What it was generated from."""
    origins: Tensor
    """The centre of each tile's spawn patch in metres, world frame, (levels, columns, 3)."""

    def __init__(self, ground: Ground, device: torch.device) -> None:
        def floats(values: object) -> Tensor:
            return torch.tensor(values, dtype=torch.float32, device=device)

        self.cfg = ground.cfg
        self.origins = floats(ground.origins())
        # A rim of flat cells stands for the plane, and places beyond it are moved onto it.
        corners = np.pad(ground.corner_heights(), [(1, 1), (1, 1), (0, 0), (0, 0)])
        (first, along_y), (along_x, last) = corners.transpose(2, 3, 0, 1)
        # Across a cell, height = first + u·along_x + v·along_y + min(u, v)·fold, all from `first`.
        terms = [first, along_x - first, along_y - first, first + last - along_x - along_y]
        self._cells = floats(np.stack(terms, -1).reshape(-1, 4))
        self._cells_along_y = corners.shape[1]
        self._corner = -self.cfg.tile_size / 2 - CELL
        self._limits = floats([0, 0]), floats(corners.shape[:2]) - 0.5

    def height_at(self, xy: Tensor) -> Tensor:
        """The ground's z in metres under world positions, from (..., 2) to (...)."""
        place = ((xy - self._corner) / CELL).nan_to_num().clamp(*self._limits)
        (i, j), (u, v) = place.long().unbind(-1), place.frac().unbind(-1)
        first, along_x, along_y, fold = self._cells[i * self._cells_along_y + j].unbind(-1)
        return first + u * along_x + v * along_y + torch.minimum(u, v) * fold
