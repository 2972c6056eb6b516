"""Lays tiles out as a MuJoCo model, and as a table of the same surface."""

from itertools import product
from typing import Any

import mujoco
import numpy as np

from unilab_core.sim.model.terrain.cfg import CELL, TerrainCfg, cells
from unilab_core.sim.model.terrain.tiles import Block, make_tile

ENTITY = "terrain"
_BURIED = 0.2
"""Metres that shapes reach below the plane, so that nothing is pushed out through their bottom."""
_PLANE_COLOUR = (0.42, 0.45, 0.48, 1.0)
_TILE_COLOUR = (0.58, 0.55, 0.48, 1.0)


class Ground:
    def __init__(self, cfg: TerrainCfg) -> None:
        self.cfg = cfg
        places = product(range(cfg.levels), range(len(cfg.kinds)))
        self._tiles = {place: make_tile(cfg, *place) for place in places}

    def origins(self) -> np.ndarray:
        """The tiles' centres, (levels, columns, 3)."""
        level, column = np.indices((self.cfg.levels, len(self.cfg.kinds)))
        return self.cfg.tile_size * np.stack([column, level, np.zeros_like(level)], -1)

    def spec(self) -> mujoco.MjSpec:
        spec = mujoco.MjSpec()
        # The world's tree of bounding boxes is cheaper than a body a tile in the broad phase, and
        # Newton takes planes nowhere else.
        body = spec.worldbody
        plane = {"type": mujoco.mjtGeom.mjGEOM_PLANE, "size": (0, 0, 1), "rgba": _PLANE_COLOUR}
        body.add_geom(name="plane", **plane)
        origins = self.origins()
        for (level, column), tile in self._tiles.items():
            name = f"{self.cfg.kinds[column]}_{level}_{column}"
            origin = origins[level, column]
            if tile.heights is not None:
                shape = self._height_field(spec, name, tile.heights)
                body.add_geom(name=name, pos=origin, rgba=_TILE_COLOUR, **shape)
            for index, block in enumerate(tile.blocks):
                body.add_geom(name=f"{name}_{index}", rgba=_TILE_COLOUR, **self._box(block, origin))
        for geom in spec.geoms:
            geom.friction[0] = self.cfg.friction
        return spec

    def corner_heights(self) -> np.ndarray:
        """Each cell's own four corners, (cells along x, cells along y, 2, 2).

        A cell is two flat triangles, which meet along the diagonal from (0, 0) to (1, 1).
        """
        side = cells(self.cfg.tile_size)
        table = np.zeros((len(self.cfg.kinds) * side, self.cfg.levels * side, 2, 2))
        for (level, column), tile in self._tiles.items():
            part = table[column * side : (column + 1) * side, level * side : (level + 1) * side]
            if tile.heights is not None:
                fine = _refined(tile.heights, side)
                part[:] = np.lib.stride_tricks.sliding_window_view(fine, (2, 2))
            for block in tile.blocks:
                part[block.x, block.y] = np.maximum(part[block.x, block.y], block.top)
        return table

    def _box(self, block: Block, origin: np.ndarray) -> dict[str, Any]:
        corner = origin - [self.cfg.tile_size / 2, self.cfg.tile_size / 2, 0]
        low = corner + np.array([block.x.start * CELL, block.y.start * CELL, -_BURIED])
        high = corner + np.array([block.x.stop * CELL, block.y.stop * CELL, block.top])
        return {
            "type": mujoco.mjtGeom.mjGEOM_BOX,
            "pos": (low + high) / 2,
            "size": (high - low) / 2,
        }

    def _height_field(self, spec: mujoco.MjSpec, name: str, heights: np.ndarray) -> dict[str, Any]:
        half, highest = self.cfg.tile_size / 2, heights.max()
        spec.add_hfield(
            name=name,
            nrow=len(heights),
            ncol=len(heights),
            size=(half, half, highest, _BURIED),
            userdata=(heights.T / highest).ravel(),
        )
        return {"type": mujoco.mjtGeom.mjGEOM_HFIELD, "hfieldname": name}


def _refined(heights: np.ndarray, side: int) -> np.ndarray:
    """A height field's triangles, sampled at the corners of `side` by `side` cells."""
    along = np.linspace(0, len(heights) - 1, side + 1)
    whole = np.minimum(along.astype(int), len(heights) - 2)
    i, j = np.meshgrid(whole, whole, indexing="ij")
    u, v = np.meshgrid(along - whole, along - whole, indexing="ij")
    beside = np.where(u > v, heights[i + 1, j], heights[i, j + 1])
    return (
        (1 - np.maximum(u, v)) * heights[i, j]
        + np.abs(u - v) * beside
        + np.minimum(u, v) * heights[i + 1, j + 1]
    )
