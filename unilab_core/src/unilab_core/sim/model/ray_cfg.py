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


@dataclass(frozen=True)
class DepthCameraCfg:
    """A pinhole camera with square pixels and a ray for each. Give it `camera` or `body`."""

    entity: str
    """The name of the entity that carries it."""
    camera: str | None = None
    """A fixed `<camera>` of the entity's model, which gives the body, the pose and `fovy`."""
    body: str | None = None
    """The body that carries it."""
    pos: tuple[float, float, float] | None = None
    """Metres in the frame of `body`. None is its origin."""
    quat: tuple[float, float, float, float] | None = None
    """wxyz in the frame of `body`. As in MuJoCo, a camera looks along its −z, with y up.

    None looks along the body's x, with its z up.
    """
    width: int = 16
    """Pixels across."""
    height: int = 12
    """Pixels down."""
    fovy: float | None = None
    """The vertical field of view in degrees. None is that of `camera`, or 45."""
    max_distance: float = 5.0
    """Metres. It is the depth of a pixel that sees nothing nearer."""
    groups: tuple[int, ...] | None = (0, 1, 2)
    """The groups of geoms that it sees, by default those that MuJoCo draws. None sees 0 to 5."""


RaySensorCfg = HeightScannerCfg | DepthCameraCfg
