"""The description of generated ground."""

from typing import Literal

from pydantic import Field, field_validator

from unilab_core.config.models import Config

CELL = 0.1
"""Metres. Every edge of the ground lies on a grid this fine, so a table holds its exact heights."""

Kind = Literal["flat", "rough", "slopes", "stairs", "steps"]


def cells(metres: float) -> int:
    return round(metres / CELL)


class TerrainCfg(Config):
    """Square tiles on a plane: a row along y for each level, a column along x for each kind.

    Level `n` has `(n + 1) / levels` of each kind's stated maximum. A tile is at height 0 on its
    spawn patch and along its edges. The first tile is centred on the world's origin.
    """

    kinds: tuple[Kind, ...] = Field(default=("rough", "slopes", "stairs", "steps"), min_length=1)
    """Each column's kind, which may repeat. `("flat",)` leaves the plane alone."""
    levels: int = Field(default=5, ge=1, le=32)
    """How many rows there are."""
    seed: int = Field(default=0, ge=0)
    """Decides the heights of `rough` and `steps`."""
    tile_size: float = Field(default=8.0, gt=0, le=32)
    """A tile's side in metres, a multiple of 0.2."""
    spawn_size: float = Field(default=2.0, gt=0)
    """The least side of the flat patch at a tile's centre, in metres, a multiple of 0.2."""
    roughness: float = Field(default=0.08, gt=0)
    """Metres from the lowest to the highest point of the hardest `rough`."""
    slope: float = Field(default=0.3, gt=0)
    """Rise over run of the hardest `slopes`."""
    step_height: float = Field(default=0.08, gt=0)
    """Metres: the hardest `stairs`' risers, and the most by which two of `steps` differ."""
    stair_width: float = Field(default=0.3, gt=0)
    """The depth of a tread in metres, a multiple of 0.1."""
    block_size: float = Field(default=0.6, gt=0)
    """The side of each of `steps` in metres, a multiple of 0.1."""
    friction: float = Field(default=1.0, ge=0)
    """The ground's sliding friction."""

    @field_validator("stair_width", "block_size")
    @classmethod
    def _whole_cells(cls, metres: float) -> float:
        return _multiple_of(CELL, metres)

    @field_validator("tile_size", "spawn_size")
    @classmethod
    def _whole_cells_from_the_centre(cls, metres: float) -> float:
        return _multiple_of(2 * CELL, metres)


def _multiple_of(unit: float, metres: float) -> float:
    if abs(metres - unit * max(round(metres / unit), 1)) > 1e-9:
        raise ValueError(f"must be a multiple of {unit:g} m")
    return metres
