"""Terms that look at the ground and the surroundings."""

from torch import Tensor

from unilab_core.contracts.overlays import Points
from unilab_core.managers import TermContext
from unilab_core.mdp.commands import Range
from unilab_core.sim import Entity, HeightScanner


def height_scan(
    runtime: TermContext,
    sensor: HeightScanner | str,
    offset: float = 0.0,
    clip: Range | None = (-1.0, 1.0),
) -> Tensor:
    """The scanner's body's height above each point, less `offset`, in metres, (num_envs, points).

    With the standing height as `offset`, level ground reads 0 and a step up is negative.
    """
    scanner = runtime.scene.sensor(sensor, HeightScanner)
    heights = scanner.pos_w[:, 2:] - scanner.hits_w[..., 2] - offset
    return heights if clip is None else heights.clamp(*clip)


def height_above_terrain(runtime: TermContext, entity: Entity | str) -> Tensor:
    """The root's height over the terrain right below it, in metres, (num_envs,)."""
    pos = runtime.scene[entity].root.pos_w
    return pos[:, 2] - runtime.scene.terrain.height_at(pos[:, :2])


def scan_points(runtime: TermContext, sensor: HeightScanner | str) -> Points:
    """An overlay: where a height scanner meets the ground."""
    return Points(runtime.scene.sensor(sensor, HeightScanner).hits_w, radius=0.012)
