"""Event terms. Ranges are (low, high), drawn uniformly for each world.

Randomised values are set from the model's own, so repeating an event never compounds.
"""

import torch
from torch import Tensor

from unilab_core.errors import UserError
from unilab_core.managers.checks import require_range
from unilab_core.managers.context import TermContext
from unilab_core.mdp.commands import Range
from unilab_core.sim import Bodies, Entity, Geoms, Joints, Names
from unilab_core.spatial import quat_from_euler, quat_mul

_NONE = (0.0, 0.0)


def reset_joints(
    runtime: TermContext,
    mask: Tensor,
    entity: Entity | str,
    joints: Joints | Names = None,
    pos: Range = _NONE,
    vel: Range = _NONE,
) -> None:
    """Offset each joint from its default position, within its limits, and give it a velocity."""
    chosen = runtime.scene[entity].joints(joints)
    position = chosen.default_pos + _uniform(runtime, "pos", pos, len(chosen.names))
    chosen.write_pos(position.clamp(*chosen.limits.unbind(-1)), mask)
    chosen.write_vel(_uniform(runtime, "vel", vel, len(chosen.names)), mask)


def reset_root(
    runtime: TermContext,
    mask: Tensor,
    entity: Entity | str,
    x: Range = _NONE,
    y: Range = _NONE,
    z: Range = _NONE,
    yaw: Range = _NONE,
) -> None:
    """Move the root from its default pose, in metres and radians about the world's axes."""
    root = runtime.scene[entity].root
    shift, angles = _draw(runtime, x=x, y=y, z=z), _draw_turn(runtime, yaw)
    turned = quat_mul(quat_from_euler(angles), root.default_quat_w)
    root.write_pose_w(root.default_pos_w + shift, turned, mask)


def draw_variant(runtime: TermContext, mask: Tensor, entity: Entity | str) -> None:
    """Give the entity one of its variants, each as likely as any other."""
    variants = runtime.scene[entity].variants
    variants.choose(runtime.uniform(0, variants.count).long().clamp_max(variants.count - 1), mask)


def reset_to_keyframe(
    runtime: TermContext, mask: Tensor, entity: Entity | str, keyframe: str
) -> None:
    """Give the entity the positions, velocities and actuator inputs of its model's `<key>`."""
    runtime.scene[entity].keyframe(keyframe).write(mask)


def push(
    runtime: TermContext,
    mask: Tensor,
    entity: Entity | str,
    x: Range = _NONE,
    y: Range = _NONE,
    yaw: Range = _NONE,
) -> None:
    """Add to the root's velocity, in m/s and rad/s in the world frame."""
    root = runtime.scene[entity].root
    linear, angular = _draw(runtime, x=x, y=y, z=_NONE), _draw_turn(runtime, yaw)
    root.write_vel_w(root.lin_vel_w + linear, root.ang_vel_w + angular, mask)


def randomize_mass(
    runtime: TermContext,
    mask: Tensor,
    entity: Entity | str,
    scale: Range,
    bodies: Bodies | Names = None,
) -> None:
    """Scale each body's mass and inertia by one factor, as a change of density would."""
    chosen = runtime.scene[entity].bodies(bodies)
    chosen.scale_mass(_factors(runtime, "scale", scale, len(chosen.names)), mask)


def randomize_friction(
    runtime: TermContext,
    mask: Tensor,
    entity: Entity | str,
    friction: Range,
    geoms: Geoms | Names = None,
) -> None:
    """Give the geoms one sliding friction per world.

    A contact takes the larger of its geoms' values, so give these geoms `priority="1"`, or give
    what they touch a lower friction. A `<pair>` with one of these geoms takes the drawn value.
    """
    drawn = _factors(runtime, "friction", friction, 1)
    runtime.scene[entity].geoms(geoms).set_friction(drawn, mask)


def randomize_gains(
    runtime: TermContext,
    mask: Tensor,
    entity: Entity | str,
    kp: Range = (1.0, 1.0),
    kd: Range = (1.0, 1.0),
    joints: Joints | Names = None,
) -> None:
    """Scale each servo's stiffness and damping."""
    chosen = runtime.scene[entity].joints(joints)
    count = len(chosen.names)
    chosen.scale_gains(_factors(runtime, "kp", kp, count), _factors(runtime, "kd", kd, count), mask)


def _draw(runtime: TermContext, **ranges: Range) -> Tensor:
    return torch.stack([_uniform(runtime, name, bounds) for name, bounds in ranges.items()], 1)


def _draw_turn(runtime: TermContext, yaw: Range) -> Tensor:
    return _draw(runtime, roll=_NONE, pitch=_NONE, yaw=yaw)


def _factors(runtime: TermContext, name: str, bounds: Range, count: int) -> Tensor:
    drawn = _uniform(runtime, name, bounds, count)
    if any(isinstance(end, int | float) and end < 0 for end in bounds):
        raise UserError(f"{name} cannot be negative, and its range is {bounds!r}.")
    return drawn


def _uniform(runtime: TermContext, name: str, bounds: Range, *shape: int) -> Tensor:
    try:
        low, high = bounds
        return runtime.uniform(low, high, *shape)
    except (TypeError, ValueError):
        require_range(name, bounds)  # only now, since the check may wait for a GPU
        raise
