"""Procedural terrain: its tiles, its MuJoCo model, and a lookup table of its heights.

Within a tile, positions are in cells from the tile's corner, and heights are in metres.
"""

from dataclasses import dataclass, field
from itertools import product
from typing import Any

import mujoco
import numpy as np
import torch
from torch import Tensor

from unilab_core.errors import UserError
from unilab_core.sim.model.cfg import CELL, TerrainCfg, TileKind

TERRAIN_ENTITY = "terrain"
_BASE_DEPTH = 0.2
"""How far shapes reach below the plane in metres, so that nothing is pushed out underneath."""
_PLANE_COLOR = (0.42, 0.45, 0.48, 1.0)
_TILE_COLOR = (0.58, 0.55, 0.48, 1.0)
_BUMP_CELLS = 2


@dataclass(frozen=True)
class _Block:
    """A box that stands on the plane."""

    x: slice
    y: slice
    top: float


@dataclass(frozen=True)
class _Tile:
    """The shapes of one tile."""

    blocks: list[_Block] = field(default_factory=list)
    heights: np.ndarray | None = None
    """A square height field over the whole tile, indexed by x and then y."""


class TerrainGenerator:
    """Generates the tiles, and lays them out as a MuJoCo model and as a table of heights."""

    def __init__(self, cfg: TerrainCfg) -> None:
        self.cfg = cfg
        places = product(range(cfg.levels), range(len(cfg.kinds)))
        self._tiles = {place: _make_tile(cfg, *place) for place in places}

    def origins(self) -> np.ndarray:
        """Return the tiles' centres, (levels, columns, 3)."""
        level, column = np.indices((self.cfg.levels, len(self.cfg.kinds)))
        return self.cfg.tile_size * np.stack([column, level, np.zeros_like(level)], -1)

    def spec(self) -> mujoco.MjSpec:
        spec = mujoco.MjSpec()
        # Geoms on the world body are cheaper in the broad phase than a body for each tile, and
        # Newton takes planes nowhere else.
        body = spec.worldbody
        plane = {"type": mujoco.mjtGeom.mjGEOM_PLANE, "size": (0, 0, 1), "rgba": _PLANE_COLOR}
        body.add_geom(name="plane", **plane)
        origins = self.origins()
        for (level, column), tile in self._tiles.items():
            name = f"{self.cfg.kinds[column]}_{level}_{column}"
            origin = origins[level, column]
            if tile.heights is not None:
                shape = self._height_field(spec, name, tile.heights)
                body.add_geom(name=name, pos=origin, rgba=_TILE_COLOR, **shape)
            for index, block in enumerate(tile.blocks):
                body.add_geom(name=f"{name}_{index}", rgba=_TILE_COLOR, **self._box(block, origin))
        for geom in spec.geoms:
            geom.friction[0] = self.cfg.friction
        return spec

    def corner_heights(self) -> np.ndarray:
        """Return the heights of each cell's four corners, (cells along x, cells along y, 2, 2).

        A cell is two flat triangles, which meet along the diagonal from (0, 0) to (1, 1).
        """
        side = _cells(self.cfg.tile_size)
        table = np.zeros((len(self.cfg.kinds) * side, self.cfg.levels * side, 2, 2))
        for (level, column), tile in self._tiles.items():
            part = table[column * side : (column + 1) * side, level * side : (level + 1) * side]
            if tile.heights is not None:
                fine = _resample(tile.heights, side)
                part[:] = np.lib.stride_tricks.sliding_window_view(fine, (2, 2))
            for block in tile.blocks:
                part[block.x, block.y] = np.maximum(part[block.x, block.y], block.top)
        return table

    def _box(self, block: _Block, origin: np.ndarray) -> dict[str, Any]:
        corner = origin - [self.cfg.tile_size / 2, self.cfg.tile_size / 2, 0]
        low = corner + np.array([block.x.start * CELL, block.y.start * CELL, -_BASE_DEPTH])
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
            size=(half, half, highest, _BASE_DEPTH),
            userdata=(heights.T / highest).ravel(),
        )
        return {"type": mujoco.mjtGeom.mjGEOM_HFIELD, "hfieldname": name}


class Terrain:
    """The tile origins and heights of a scene's terrain, from `Scene.terrain`.

    All envs share it.
    """

    cfg: TerrainCfg
    """The config that the terrain was generated from."""
    origins: Tensor
    """The centre of each tile's spawn patch in the world frame, in metres, (levels, columns, 3)."""

    def __init__(self, generator: TerrainGenerator, device: torch.device) -> None:
        def floats(values: object) -> Tensor:
            return torch.tensor(values, dtype=torch.float32, device=device)

        self.cfg = generator.cfg
        self.origins = floats(generator.origins())
        # A rim of flat cells stands for the plane. Points beyond the rim are clamped onto it.
        corners = np.pad(generator.corner_heights(), [(1, 1), (1, 1), (0, 0), (0, 0)])
        (first, along_y), (along_x, last) = corners.transpose(2, 3, 0, 1)
        # Within a cell, height = first + u·along_x + v·along_y + min(u, v)·fold.
        terms = [first, along_x - first, along_y - first, first + last - along_x - along_y]
        self._cells = floats(np.stack(terms, -1).reshape(-1, 4))
        self._cells_along_y = corners.shape[1]
        self._corner = -self.cfg.tile_size / 2 - CELL
        self._limits = floats([0, 0]), floats(corners.shape[:2]) - 0.5

    def height_at(self, xy: Tensor) -> Tensor:
        """Return the ground's height in metres, (...), at world positions, (..., 2)."""
        place = ((xy - self._corner) / CELL).nan_to_num().clamp(*self._limits)
        (i, j), (u, v) = place.long().unbind(-1), place.frac().unbind(-1)
        first, along_x, along_y, fold = self._cells[i * self._cells_along_y + j].unbind(-1)
        return first + u * along_x + v * along_y + torch.minimum(u, v) * fold


def _make_tile(cfg: TerrainCfg, level: int, column: int) -> _Tile:
    if (kind := cfg.kinds[column]) == "flat":
        return _Tile()
    rng = np.random.default_rng([cfg.seed, level, column])
    return _TILE_MAKERS[kind](cfg, (level + 1) / cfg.levels, rng)


def _rough(cfg: TerrainCfg, difficulty: float, rng: np.random.Generator) -> _Tile:
    _count_across(cfg, 2 * _BUMP_CELLS, "rough")
    inside = _depth_in_ring(cfg, _BUMP_CELLS) > 0
    return _Tile(heights=inside * rng.uniform(0, difficulty * cfg.roughness, inside.shape))


def _slopes(cfg: TerrainCfg, difficulty: float, rng: np.random.Generator) -> _Tile:
    """Make a ridge around the spawn patch, so that every way out leads up and then down."""
    _count_across(cfg, 2, "slopes")
    # Each triangle slows collisions, so use the coarsest grid that has the ridge's two feet on it
    # and a point between them.
    side, ring = _cells(cfg.tile_size), _ring_width(cfg)
    pitch = max(n for n in range(1, ring // 2 + 1) if side % n == 0 and ring % n == 0)
    return _Tile(heights=difficulty * cfg.slope * CELL * _depth_in_ring(cfg, pitch).clip(min=0))


def _stairs(cfg: TerrainCfg, difficulty: float, rng: np.random.Generator) -> _Tile:
    """Make a ridge of stairs.

    Each layer is a frame of four boxes, a tread narrower on each side.
    """
    side, tread, ring = _cells(cfg.tile_size), _cells(cfg.stair_width), _ring_width(cfg)
    blocks = []
    for layer in range(_count_across(cfg, tread, "stairs") // 2):
        # Half a tread is left at the edge, so that two tiles' first steps do not join.
        outer, inner = (tread + 1) // 2 + layer * tread, ring - layer * tread
        near, far = slice(outer, inner), slice(side - inner, side - outer)
        whole, between = slice(outer, side - outer), slice(inner, side - inner)
        top = (layer + 1) * difficulty * cfg.step_height
        frame = ((near, whole), (far, whole), (between, near), (between, far))
        blocks += [_Block(x, y, top) for x, y in frame]
    return _Tile(blocks)


def _steps(cfg: TerrainCfg, difficulty: float, rng: np.random.Generator) -> _Tile:
    """Make a chessboard whose dark squares are raised. The rest is plane, since geoms cost time."""
    side, size, ring = _cells(cfg.tile_size), _cells(cfg.block_size), _ring_width(cfg)
    _count_across(cfg, size, "steps")
    count = (side - 2) // size
    first = (side - count * size) // 2
    spans = [slice(first + n * size, first + (n + 1) * size) for n in range(count)]
    on_patch = [span.stop > ring and span.start < side - ring for span in spans]
    return _Tile(
        [
            _Block(spans[i], spans[j], difficulty * cfg.step_height * rng.uniform(0.25, 1))
            for i, j in product(range(count), repeat=2)
            if (i + j) % 2 and not (on_patch[i] and on_patch[j])
        ]
    )


_TILE_MAKERS = {"rough": _rough, "slopes": _slopes, "stairs": _stairs, "steps": _steps}


def _cells(metres: float) -> int:
    return round(metres / CELL)


def _ring_width(cfg: TerrainCfg) -> int:
    """Return the number of cells between the spawn patch and the tile's edge."""
    return _cells(cfg.tile_size - cfg.spawn_size) // 2


def _count_across(cfg: TerrainCfg, size: int, kind: TileKind) -> int:
    """Count the lengths of `size` cells that fit across the ring. Fewer than two is an error."""
    if (count := _ring_width(cfg) // size) < 2:
        raise UserError(
            f"The terrain has no room for {kind}: tile_size must be at least "
            f"{cfg.spawn_size + 4 * size * CELL:g} m with a spawn_size of {cfg.spawn_size:g}."
        )
    return count


def _depth_in_ring(cfg: TerrainCfg, pitch: int) -> np.ndarray:
    """Return the distance to the tile's edge or the spawn patch, at every `pitch` cells."""
    side = _cells(cfg.tile_size)
    along = np.arange(0, side + 1, pitch)
    along = np.minimum(along, side - along)
    from_edge = np.minimum.outer(along, along)
    return np.minimum(from_edge, _ring_width(cfg) // pitch * pitch - from_edge)


def _resample(heights: np.ndarray, side: int) -> np.ndarray:
    """Sample a height field's triangles at the corners of `side` by `side` cells."""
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
