"""Events that vary what differs between a model and its hardware.

Ranges are (low, high), drawn uniformly for each world and each part. Values are set from the
model's own, so repeating an event never compounds.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from unilab_core.errors import UserError
from unilab_core.managers.context import TermContext
from unilab_core.mdp.commands import Range
from unilab_core.mdp.events import _NONE, _factors, _uniform
from unilab_core.sim import Bodies, Entity, Joints, ModelField, Names
from unilab_core.sim.model.fields import NEVER_NEGATIVE

_SAME = (1.0, 1.0)


def randomize_com(
    runtime: TermContext,
    mask: Tensor,
    entity: Entity | str,
    x: Range = _NONE,
    y: Range = _NONE,
    z: Range = _NONE,
    bodies: Bodies | Names = None,
) -> None:
    """Offset each body's centre of mass, in metres along the body's own axes."""
    field = _of_bodies(runtime.scene[entity], "body_ipos", bodies)
    ranges = {"x": x, "y": y, "z": z}
    offsets = [_uniform(runtime, axis, ranges[axis], len(field.nominal)) for axis in ranges]
    field.write(field.nominal + torch.stack(offsets, -1), mask)


def randomize_inertia(
    runtime: TermContext,
    mask: Tensor,
    entity: Entity | str,
    scale: Range,
    bodies: Bodies | Names = None,
) -> None:
    """Scale each body's inertia and leave its mass. It multiplies with `randomize_mass`."""
    field = _of_bodies(runtime.scene[entity], "body_inertia", bodies)
    factors = _factors(runtime, "scale", scale, len(field.nominal))
    field.scale(factors[..., None], mask)


def randomize_armature(
    runtime: TermContext,
    mask: Tensor,
    entity: Entity | str,
    scale: Range = _SAME,
    joints: Joints | Names = None,
    add: Range = _NONE,
) -> None:
    """Set each joint's rotor inertia to the model's × `scale` + `add`, in kg·m² or kg."""
    _vary_joints(runtime, mask, runtime.scene[entity], "dof_armature", joints, scale, add)


def randomize_damping(
    runtime: TermContext,
    mask: Tensor,
    entity: Entity | str,
    scale: Range = _SAME,
    joints: Joints | Names = None,
    add: Range = _NONE,
) -> None:
    """Set each joint's passive damping to the model's × `scale` + `add`, in N·m·s/rad or N·s/m."""
    _vary_joints(runtime, mask, runtime.scene[entity], "dof_damping", joints, scale, add)


def randomize_friction_loss(
    runtime: TermContext,
    mask: Tensor,
    entity: Entity | str,
    scale: Range = _SAME,
    joints: Joints | Names = None,
    add: Range = _NONE,
) -> None:
    """Set each joint's dry friction to the model's × `scale` + `add`, in N·m or N."""
    _vary_joints(runtime, mask, runtime.scene[entity], "dof_frictionloss", joints, scale, add)


def randomize_motor_strength(
    runtime: TermContext,
    mask: Tensor,
    entity: Entity | str,
    scale: Range,
    joints: Joints | Names = None,
) -> None:
    """Scale the force of each joint's actuator, and its limit. It multiplies with its gains."""
    chosen = runtime.scene[entity].joints(joints)
    chosen.scale_strength(_factors(runtime, "scale", scale, len(chosen.names)), mask)


def randomize_encoder_bias(
    runtime: TermContext,
    mask: Tensor,
    entity: Entity | str,
    bias: Range,
    joints: Joints | Names = None,
) -> None:
    """Make each joint's encoder read `bias` too high, in rad or m.

    `joint_pos` observes that reading, and a position action brings that reading to its target.
    """
    chosen = runtime.scene[entity].joints(joints)
    chosen.set_encoder_bias(_uniform(runtime, "bias", bias, len(chosen.names)), mask)


def randomize_field(
    runtime: TermContext,
    mask: Tensor,
    entity: Entity | str,
    field: str,
    names: Names = None,
    scale: Range | None = None,
    add: Range | None = None,
    value: Range | None = None,
    columns: int | Sequence[int] | None = None,
) -> None:
    """Vary an `MjModel` field of the named parts, by one of `scale`, `add` and `value`.

    One `scale` is drawn for all of a part's `columns`, so that a shape or a range keeps its
    proportions. `add` and `value` are drawn for each column.
    """
    chosen = runtime.scene[entity].field(field, names, columns)
    nominal = chosen.nominal
    if [scale, add, value].count(None) != 2:
        raise UserError("needs exactly one of scale, add and value.")
    if scale is not None:
        chosen.scale(_factors(runtime, "scale", scale, len(nominal))[..., None], mask)
    elif add is not None:
        _refuse_negative(field, "add", add, chosen.least)
        chosen.write(nominal + _uniform(runtime, "add", add, *nominal.shape), mask)
    elif value is not None:
        _refuse_negative(field, "value", value, 0.0)
        chosen.write(_uniform(runtime, "value", value, *nominal.shape), mask)


def _refuse_negative(field: str, name: str, bounds: Range, start: float) -> None:
    below = any(isinstance(end, int | float) and start + end < 0 for end in bounds)
    if below and field in NEVER_NEGATIVE:
        raise UserError(f"{field} cannot be negative, and {name}={bounds!r} could make it so.")


def _of_bodies(entity: Entity, field: str, bodies: Bodies | Names) -> ModelField:
    return entity.field(field, entity.bodies(bodies).names)


def _vary_joints(
    runtime: TermContext,
    mask: Tensor,
    entity: Entity,
    name: str,
    joints: Joints | Names,
    scale: Range,
    add: Range,
) -> None:
    """An `add` below zero stops where the value reaches zero."""
    field = entity.field(name, entity.joints(joints).names)
    count = len(field.nominal)
    factors = _factors(runtime, "scale", scale, count)[..., None]
    added = _uniform(runtime, "add", add, count)[..., None]
    if add is _NONE:
        field.scale(factors, mask)
    else:
        field.write((field.nominal * factors + added).clamp(min=0), mask)
