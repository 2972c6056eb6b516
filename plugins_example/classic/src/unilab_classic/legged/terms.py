"""The terms that measure from the ground under the robot, wherever that is."""

from torch import Tensor

from unilab_core import TermContext, mdp
from unilab_core.sim import ContactSensor, Entity, Geoms


def height_error(runtime: TermContext, entity: Entity, height: float) -> Tensor:
    """How far the base is from `height` above the ground, in metres."""
    return (mdp.height_above_terrain(runtime, entity) - height).abs()


def sank(runtime: TermContext, entity: Entity, height: float) -> Tensor:
    """Whether the base is less than `height` metres above the ground."""
    return mdp.height_above_terrain(runtime, entity) < height


def feet_heights(runtime: TermContext, entity: Entity, feet: Geoms, radius: float) -> Tensor:
    """Of the soles above the ground, in metres, (num_envs, feet)."""
    pos = feet.pos_w
    return pos[..., 2] - radius - runtime.scene.terrain.height_at(pos[..., :2])


def swing_error(
    runtime: TermContext,
    entity: Entity,
    feet: Geoms,
    radius: float,
    gait: mdp.Gait,
    clearance: float,
) -> Tensor:
    """The feet's mean distance from the gait's heights, as a share of `clearance` and up to 1."""
    lift = feet_heights(runtime, entity, feet, radius) / clearance
    return (lift - gait.lift).abs().clamp_max(1).mean(1)


def slip(runtime: TermContext, entity: Entity, feet: Geoms, sensor: ContactSensor) -> Tensor:
    """The summed level speeds of the feet that touch, in m/s."""
    speeds = feet.lin_vel_w[..., :2].norm(dim=-1)
    return (speeds * mdp.in_contact(runtime, sensor)).sum(1)
