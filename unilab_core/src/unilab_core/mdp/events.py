"""Event terms: resets, pushes and domain randomisation.

A range is (low, high), sampled uniformly for each env and each part. Randomised values are set from
the model's own, so repeating an event never compounds.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from unilab_core.errors import UserError
from unilab_core.managers.binding import require_range
from unilab_core.managers.context import TermContext
from unilab_core.sim.bodies import Bodies, Geoms
from unilab_core.sim.entity import Entity
from unilab_core.sim.joints import Joints
from unilab_core.sim.model.parts import NON_NEGATIVE_FIELDS, Names
from unilab_core.sim.physics import ModelField
from unilab_core.spatial import quat_from_euler, quat_mul

Range = tuple[float, float]
_ZERO, _ONE = (0.0, 0.0), (1.0, 1.0)


def reset_joints(
    runtime: TermContext,
    mask: Tensor,
    entity: Entity,
    joints: Joints,
    pos: Range = _ZERO,
    vel: Range = _ZERO,
) -> None:
    """Offset each joint from its default position, within its limits, and give it a velocity."""
    position = joints.default_pos + _uniform(runtime, "pos", pos, len(joints.names))
    joints.write_pos(position.clamp(*joints.limits.unbind(-1)), mask)
    joints.write_vel(_uniform(runtime, "vel", vel, len(joints.names)), mask)


def reset_root(
    runtime: TermContext,
    mask: Tensor,
    entity: Entity,
    x: Range = _ZERO,
    y: Range = _ZERO,
    z: Range = _ZERO,
    yaw: Range = _ZERO,
    roll: Range = _ZERO,
    pitch: Range = _ZERO,
    lin_vel: tuple[Range, Range, Range] | None = None,
    ang_vel: tuple[Range, Range, Range] | None = None,
) -> None:
    """Move the root from its default pose, in metres and radians about the world's axes.

    `lin_vel` and `ang_vel` have a range for each of the world's axes, in m/s and rad/s.
    """
    root = entity.root
    shift = _vector(runtime, x=x, y=y, z=z)
    angles = _vector(runtime, roll=roll, pitch=pitch, yaw=yaw)
    quat = quat_mul(quat_from_euler(angles), root.default_quat_w)
    root.write_pose_w(root.default_pos_w + shift, quat, mask)
    if lin_vel or ang_vel:
        linear = _per_axis(runtime, "lin_vel", lin_vel) if lin_vel else root.lin_vel_w
        angular = _per_axis(runtime, "ang_vel", ang_vel) if ang_vel else root.ang_vel_w
        root.write_vel_w(linear, angular, mask)


def reset_to_keyframe(runtime: TermContext, mask: Tensor, entity: Entity, keyframe: str) -> None:
    """Give the entity the positions, velocities and actuator inputs of its model's `<key>`."""
    entity.keyframe(keyframe).write(mask)


def draw_variant(runtime: TermContext, mask: Tensor, entity: Entity) -> None:
    """Give the entity one of its variants, sampled uniformly."""
    variants = entity.variants
    variants.choose(runtime.uniform(0, variants.count).long().clamp_max(variants.count - 1), mask)


def push(
    runtime: TermContext,
    mask: Tensor,
    entity: Entity,
    x: Range = _ZERO,
    y: Range = _ZERO,
    yaw: Range = _ZERO,
) -> None:
    """Push the robot by adding to its root's velocity, in m/s and rad/s in the world frame."""
    root = entity.root
    linear = _vector(runtime, x=x, y=y, z=_ZERO)
    angular = _vector(runtime, roll=_ZERO, pitch=_ZERO, yaw=yaw)
    root.write_vel_w(root.lin_vel_w + linear, root.ang_vel_w + angular, mask)


def randomize_mass(
    runtime: TermContext, mask: Tensor, entity: Entity, bodies: Bodies, scale: Range
) -> None:
    """Scale each body's mass and inertia by one factor, as a change of density would."""
    bodies.scale_mass(_factors(runtime, "scale", scale, len(bodies.names)), mask)


def randomize_inertia(
    runtime: TermContext, mask: Tensor, entity: Entity, bodies: Bodies, scale: Range
) -> None:
    """Scale each body's inertia but not its mass. It multiplies with `randomize_mass`."""
    factors = _factors(runtime, "scale", scale, len(bodies.names))
    entity.field("body_inertia", bodies.names).scale(factors[..., None], mask)


def randomize_com(
    runtime: TermContext,
    mask: Tensor,
    entity: Entity,
    bodies: Bodies,
    x: Range = _ZERO,
    y: Range = _ZERO,
    z: Range = _ZERO,
) -> None:
    """Offset each body's centre of mass, in metres along the body's own axes."""
    field = entity.field("body_ipos", bodies.names)
    field.write(field.nominal + _vector(runtime, len(bodies.names), x=x, y=y, z=z), mask)


def randomize_friction(
    runtime: TermContext, mask: Tensor, entity: Entity, geoms: Geoms, friction: Range
) -> None:
    """Give the geoms one sliding friction in each env.

    A contact takes the larger of its geoms' values, so give these geoms `priority="1"`, or give
    what they touch a lower friction. A `<pair>` with one of these geoms takes the sampled value.
    """
    geoms.set_friction(_factors(runtime, "friction", friction, 1), mask)


def randomize_gains(
    runtime: TermContext,
    mask: Tensor,
    entity: Entity,
    joints: Joints,
    kp: Range = _ONE,
    kd: Range = _ONE,
) -> None:
    """Scale each servo's PD gains."""
    count = len(joints.names)
    joints.scale_gains(_factors(runtime, "kp", kp, count), _factors(runtime, "kd", kd, count), mask)


def randomize_motor_strength(
    runtime: TermContext, mask: Tensor, entity: Entity, joints: Joints, scale: Range
) -> None:
    """Scale each actuator's force and force limit. It multiplies with `randomize_gains`."""
    joints.scale_strength(_factors(runtime, "scale", scale, len(joints.names)), mask)


def randomize_encoder_bias(
    runtime: TermContext, mask: Tensor, entity: Entity, joints: Joints, bias: Range
) -> None:
    """Make each joint's encoder read `bias` too high, in rad or m.

    `joint_pos` observes that reading, and a position action brings that reading to its target.
    """
    joints.set_encoder_bias(_uniform(runtime, "bias", bias, len(joints.names)), mask)


def randomize_armature(
    runtime: TermContext,
    mask: Tensor,
    entity: Entity,
    joints: Joints,
    scale: Range = _ONE,
    add: Range = _ZERO,
) -> None:
    """Set each joint's rotor inertia to the model's × `scale` + `add`, in kg·m² or kg."""
    _scale_and_add(runtime, mask, entity.field("dof_armature", joints.names), scale, add)


def randomize_damping(
    runtime: TermContext,
    mask: Tensor,
    entity: Entity,
    joints: Joints,
    scale: Range = _ONE,
    add: Range = _ZERO,
) -> None:
    """Set each joint's passive damping to the model's × `scale` + `add`, in N·m·s/rad or N·s/m."""
    _scale_and_add(runtime, mask, entity.field("dof_damping", joints.names), scale, add)


def randomize_friction_loss(
    runtime: TermContext,
    mask: Tensor,
    entity: Entity,
    joints: Joints,
    scale: Range = _ONE,
    add: Range = _ZERO,
) -> None:
    """Set each joint's dry friction to the model's × `scale` + `add`, in N·m or N."""
    _scale_and_add(runtime, mask, entity.field("dof_frictionloss", joints.names), scale, add)


def randomize_lighting(runtime: TermContext, mask: Tensor) -> None:
    """Sample the light and the background that the colour cameras see."""
    runtime.scene.appearance.randomize_lighting(runtime.rng, mask)


def randomize_colors(runtime: TermContext, mask: Tensor, entity: Entity, geoms: Geoms) -> None:
    """Sample the colours in which the colour cameras see the geoms."""
    runtime.scene.appearance.randomize_colors(geoms, runtime.rng, mask)


def randomize_field(
    runtime: TermContext,
    mask: Tensor,
    entity: Entity,
    field: str,
    names: Names = None,
    scale: Range | None = None,
    add: Range | None = None,
    value: Range | None = None,
    columns: int | Sequence[int] | None = None,
) -> None:
    """Randomise an `MjModel` field of the named parts, by one of `scale`, `add` and `value`.

    One `scale` is sampled for all of a part's `columns`, so that a shape or a range keeps its
    proportions. `add` and `value` are sampled for each column.
    """
    target = entity.field(field, names, columns)
    nominal = target.nominal
    if [scale, add, value].count(None) != 2:
        raise UserError("needs exactly one of scale, add and value.")
    if scale is not None:
        target.scale(_factors(runtime, "scale", scale, len(nominal))[..., None], mask)
    elif add is not None:
        _refuse_negative(field, "add", add, target.nominal_min)
        target.write(nominal + _uniform(runtime, "add", add, *nominal.shape), mask)
    elif value is not None:
        _refuse_negative(field, "value", value, 0.0)
        target.write(_uniform(runtime, "value", value, *nominal.shape), mask)


def _refuse_negative(field: str, name: str, bounds: Range, start: float) -> None:
    below = any(isinstance(end, int | float) and start + end < 0 for end in bounds)
    if below and field in NON_NEGATIVE_FIELDS:
        raise UserError(f"{field} cannot be negative, and {name}={bounds!r} could make it so.")


def _scale_and_add(
    runtime: TermContext, mask: Tensor, field: ModelField, scale: Range, add: Range
) -> None:
    """Write nominal × `scale` + `add`, but never below zero."""
    count = len(field.nominal)
    factors = _factors(runtime, "scale", scale, count)[..., None]
    added = _uniform(runtime, "add", add, count)[..., None]
    if add is _ZERO:
        field.scale(factors, mask)  # which warns if the nominal values are all zero
    else:
        field.write((field.nominal * factors + added).clamp(min=0), mask)


def _vector(runtime: TermContext, *shape: int, **ranges: Range) -> Tensor:
    """Sample one component from each range, (num_envs, *shape, ranges)."""
    return torch.stack([_uniform(runtime, name, ranges[name], *shape) for name in ranges], -1)


def _per_axis(runtime: TermContext, name: str, ranges: Sequence[Range]) -> Tensor:
    if len(ranges) != 3:
        raise UserError(f"{name} takes a range for each of x, y and z, not {ranges!r}.")
    return torch.stack([_uniform(runtime, name, bounds) for bounds in ranges], -1)


def _factors(runtime: TermContext, name: str, bounds: Range, count: int) -> Tensor:
    """Sample `count` values for each env, from a range that must not be negative."""
    factors = _uniform(runtime, name, bounds, count)
    if any(isinstance(end, int | float) and end < 0 for end in bounds):
        raise UserError(f"{name} cannot be negative, and its range is {bounds!r}.")
    return factors


def _uniform(runtime: TermContext, name: str, bounds: Range, *shape: int) -> Tensor:
    try:
        low, high = bounds
        return runtime.uniform(low, high, *shape)
    except (TypeError, ValueError):
        require_range(name, bounds)  # only now, since the check may wait for a GPU
        raise
