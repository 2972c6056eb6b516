"""The shape of each kind of tile. Places are in cells from the tile's corner, heights in metres."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import product

import numpy as np

from unilab_core.errors import UserError
from unilab_core.sim.model.terrain.cfg import CELL, Kind, TerrainCfg, cells

_BUMP_CELLS = 2


@dataclass(frozen=True)
class Block:
    """A box that stands on the plane."""

    x: slice
    y: slice
    top: float


@dataclass(frozen=True)
class Tile:
    blocks: list[Block] = field(default_factory=list)
    heights: np.ndarray | None = None
    """A square height field over the whole tile, indexed by x and then y."""


def make_tile(cfg: TerrainCfg, level: int, column: int) -> Tile:
    rng = np.random.default_rng([cfg.seed, level, column])
    return _MAKERS[cfg.kinds[column]](cfg, (level + 1) / cfg.levels, rng)


def _flat(cfg: TerrainCfg, difficulty: float, rng: np.random.Generator) -> Tile:
    return Tile()


def _rough(cfg: TerrainCfg, difficulty: float, rng: np.random.Generator) -> Tile:
    _count_across(cfg, 2 * _BUMP_CELLS, "rough")
    inside = _depth_in_ring(cfg, _BUMP_CELLS) > 0
    return Tile(heights=inside * rng.uniform(0, difficulty * cfg.roughness, inside.shape))


def _slopes(cfg: TerrainCfg, difficulty: float, rng: np.random.Generator) -> Tile:
    """A ridge around the spawn patch, so that every way out leads up and then down."""
    _count_across(cfg, 2, "slopes")
    # Collisions cost by the triangle, so the grid is the coarsest that has the ridge's feet on it
    # and a point between them.
    side, ring = cells(cfg.tile_size), _ring_width(cfg)
    pitch = max(n for n in range(1, ring // 2 + 1) if side % n == 0 and ring % n == 0)
    return Tile(heights=difficulty * cfg.slope * CELL * _depth_in_ring(cfg, pitch).clip(min=0))


def _stairs(cfg: TerrainCfg, difficulty: float, rng: np.random.Generator) -> Tile:
    """A ridge too. Each layer is a frame of four boxes, a tread narrower on both sides."""
    side, tread, ring = cells(cfg.tile_size), cells(cfg.stair_width), _ring_width(cfg)
    blocks = []
    for layer in range(_count_across(cfg, tread, "stairs") // 2):
        # Half a tread is left at the edge, lest two tiles' first steps join.
        outer, inner = (tread + 1) // 2 + layer * tread, ring - layer * tread
        near, far = slice(outer, inner), slice(side - inner, side - outer)
        whole, between = slice(outer, side - outer), slice(inner, side - inner)
        top = (layer + 1) * difficulty * cfg.step_height
        frame = ((near, whole), (far, whole), (between, near), (between, far))
        blocks += [Block(x, y, top) for x, y in frame]
    return Tile(blocks)


def _steps(cfg: TerrainCfg, difficulty: float, rng: np.random.Generator) -> Tile:
    """A chessboard whose dark squares are raised. Every geom costs time, so the rest is plane."""
    side, size, ring = cells(cfg.tile_size), cells(cfg.block_size), _ring_width(cfg)
    _count_across(cfg, size, "steps")
    count = (side - 2) // size
    first = (side - count * size) // 2
    spans = [slice(first + n * size, first + (n + 1) * size) for n in range(count)]
    on_patch = [span.stop > ring and span.start < side - ring for span in spans]
    return Tile(
        [
            Block(spans[i], spans[j], difficulty * cfg.step_height * rng.uniform(0.25, 1))
            for i, j in product(range(count), repeat=2)
            if (i + j) % 2 and not (on_patch[i] and on_patch[j])
        ]
    )


def _ring_width(cfg: TerrainCfg) -> int:
    """Cells from the spawn patch to the tile's edge."""
    return cells(cfg.tile_size - cfg.spawn_size) // 2


def _count_across(cfg: TerrainCfg, size: int, kind: Kind) -> int:
    """How many lengths of `size` cells fit between the patch and the edge: two or more."""
    if (count := _ring_width(cfg) // size) < 2:
        raise UserError(
            f"The terrain has no room for {kind}: tile_size must be at least "
            f"{cfg.spawn_size + 4 * size * CELL:g} m with a spawn_size of {cfg.spawn_size:g}."
        )
    return count


def _depth_in_ring(cfg: TerrainCfg, pitch: int) -> np.ndarray:
    """At every `pitch` cells, the distance to the nearer of the tile's edge and the spawn patch."""
    side = cells(cfg.tile_size)
    along = np.arange(0, side + 1, pitch)
    along = np.minimum(along, side - along)
    from_edge = np.minimum.outer(along, along)
    return np.minimum(from_edge, _ring_width(cfg) // pitch * pitch - from_edge)


_MAKERS: dict[Kind, Callable[[TerrainCfg, float, np.random.Generator], Tile]] = {
    "flat": _flat,
    "rough": _rough,
    "slopes": _slopes,
    "stairs": _stairs,
    "steps": _steps,
}
