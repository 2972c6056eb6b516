"""Terms that look at the ground and the surroundings."""

from torch import Tensor

from unilab_core.contracts.overlays import Points
from unilab_core.managers import measured
from unilab_core.managers.context import TermContext
from unilab_core.mdp.commands import Range
from unilab_core.sim import DepthCamera, Entity, HeightScanner


@measured(units="m")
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


@measured("world", "m")
def height_above_terrain(runtime: TermContext, entity: Entity | str) -> Tensor:
    """The root's height over the terrain right below it, in metres, (num_envs,)."""
    pos = runtime.scene[entity].root.pos_w
    return pos[:, 2] - runtime.scene.terrain.height_at(pos[:, :2])


@measured(units="m")
def depth(runtime: TermContext, sensor: DepthCamera | str) -> Tensor:
    """A depth camera's image, in metres along its axis, (num_envs, height, width)."""
    return runtime.scene.sensor(sensor, DepthCamera).depth


def scan_points(runtime: TermContext, sensor: HeightScanner | str) -> Points:
    """An overlay: where a height scanner meets the ground."""
    return Points(runtime.scene.sensor(sensor, HeightScanner).hits_w, radius=0.012)


def depth_points(runtime: TermContext, sensor: DepthCamera | str) -> Points:
    """An overlay: what a depth camera sees within its range."""
    camera = runtime.scene.sensor(sensor, DepthCamera)
    in_range = camera.depth.flatten(1) < camera.max_distance
    return Points(camera.hits_w.flatten(1, 2), in_range, colour=(60, 200, 255), radius=0.012)
