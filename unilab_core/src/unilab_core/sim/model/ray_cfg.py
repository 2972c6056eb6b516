"""Descriptions of the sensors that cast rays."""

from dataclasses import dataclass


@dataclass(frozen=True)
class HeightScannerCfg:
    """Senses the ground's height on a level grid that follows a body's position and yaw."""

    entity: str
    """The name of the entity that carries it."""
    body: str
    """The body that the grid follows."""
    size: tuple[float, float] = (1.0, 0.6)
    """Metres between the outermost points, forward and sideways: multiples of `spacing`, or 0."""
    spacing: float = 0.1
    """Metres between neighbouring points."""
    offset: tuple[float, float] = (0.0, 0.0)
    """The grid's centre, in metres ahead of the body and to its left."""
