"""Actions in joint space, and on raw actuator inputs. Value i drives the i-th joint or input."""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import compress
from typing import Any, Literal

import torch
from torch import Tensor

from unilab_core.errors import UserError
from unilab_core.managers.context import Action, TermContext
from unilab_core.sim.entity import Entity
from unilab_core.sim.joints import Actuators, Joints
from unilab_core.sim.model.loading import warn_about_model

_TOLERANCE = 2e-3


class _JointAction(Action):
    """An action on hinge and slide joints."""

    _kind: Literal["position", "velocity", "effort"]
    joints: Joints
    """The joints that the action drives."""
    scale: Tensor
    """The change in each joint's target or effort for an action of 1, (joints,)."""

    def __init__(
        self,
        runtime: TermContext,
        entity: Entity,
        scale: float | Sequence[float],
        joints: Joints | None = None,
    ) -> None:
        self._entity = entity.name
        self.joints = joints or entity.joints()
        self.size = len(self.joints.names)
        if not self.size:
            raise UserError(
                f"names no hinge or slide of entity {self._entity!r}, so it would be empty."
            )
        self.scale = _per_column("scale", scale, self.joints.names).to(runtime.device)
        if self._kind != "effort":
            self._ctrl_offset, self._ctrl_slope = self.joints.ctrl_for(self._kind)
            self._warn_of_clamped_targets()

    def _set_target(self, target: Tensor) -> None:
        self.joints.set_ctrl(torch.addcmul(self._ctrl_offset, self._ctrl_slope, target))

    @property
    def _target(self) -> Tensor:
        return (self.joints.ctrl - self._ctrl_offset) / self._ctrl_slope

    def _warn_of_clamped_targets(self) -> None:
        """Warn of a `ctrlrange` that cuts targets short, unless it equals the joint's range."""
        joints = self.joints
        ends = torch.stack([-self.scale, self.scale])
        if self._kind == "position":
            ends = (joints.default_pos + ends).clamp(*joints.nominal_limits.T)
        inputs = self._ctrl_offset + self._ctrl_slope * ends
        clamped = ((inputs - inputs.clamp(*joints.ctrl_limits.T)).abs() > _TOLERANCE).any(0)
        if names := list(compress(joints.names, clamped.tolist())):
            warn_about_model(
                f"The ctrlrange of the actuators on {', '.join(names)} of entity {self._entity!r} "
                f"stops short of the {self._kind} that an action of ±1 asks for."
            )

    def describe(self) -> dict[str, Any]:
        """Describe the action. Each joint's target or effort is offset + scale × action."""
        offset = self.joints.default_pos * (self._kind == "position")
        joints = {"entity": self._entity, "joints": list(self.joints.names)}
        return {
            "kind": self._kind,
            **joints,
            "scale": self.scale.tolist(),
            "offset": offset.tolist(),
        }


class JointPositionAction(_JointAction):
    """Joint position control: ±1 sets a servo's target to the default ± `scale`, in rad or m."""

    _kind = "position"

    def apply(self, action: Tensor) -> None:
        self._set_target(self.joints.from_encoder(self.joints.default_pos + self.scale * action))

    def holding(self) -> Tensor:
        return _unscale(self._target - self.joints.default_pos, self.scale)


class JointVelocityAction(_JointAction):
    """Joint velocity control: ±1 sets a velocity servo's target to ± `scale`, in rad/s or m/s."""

    _kind = "velocity"

    def apply(self, action: Tensor) -> None:
        self._set_target(self.scale * action)

    def holding(self) -> Tensor:
        return _unscale(self._target, self.scale)


class JointEffortAction(_JointAction):
    """Joint torque control: ±1 applies ± `scale` N·m or N. The joints need no actuator."""

    _kind = "effort"

    def apply(self, action: Tensor) -> None:
        self.joints.set_effort(self.scale * action)


class RelativeJointPositionAction(_JointAction):
    """Delta position control: ±1 sets a servo's target to the current position ± `scale`.

    Targets stay within the joint limits. The zero action exerts only the servo's damping, so a
    loaded joint sinks.
    """

    _kind = "position"

    def apply(self, action: Tensor) -> None:
        joints = self.joints
        reading = joints.to_encoder(joints.pos) + self.scale * action
        self._set_target(joints.from_encoder(reading.clamp(*joints.limits.unbind(-1))))

    def describe(self) -> dict[str, Any]:
        """Describe the action.

        The target is the current position + scale × action, within limits.
        """
        description = super().describe()
        del description["offset"]
        return description | {"kind": "relative_position", "limits": describe_limits(self.joints)}


class ActuatorAction(Action):
    """Raw actuator control: ±1 sets each input to the ends of its `ctrlrange`.

    If `scale` is given, ±1 sets it to `offset` ± `scale` instead. Both are in the input's own unit:
    one number, or one for each input.
    """

    actuators: Actuators
    """The actuators that the action drives. Value i sets `actuators.inputs[i]`."""
    scale: Tensor
    """The change in each input for an action of 1, (inputs,)."""
    offset: Tensor
    """The value of each input at the zero action, (inputs,)."""

    def __init__(
        self,
        runtime: TermContext,
        entity: Entity,
        actuators: Actuators | None = None,
        scale: float | Sequence[float] | None = None,
        offset: float | Sequence[float] | None = None,
    ) -> None:
        self._entity = entity.name
        self.actuators = actuators or entity.actuators()
        self.size = len(self.actuators.inputs)
        if not self.size:
            raise UserError(
                f"names no actuator of entity {self._entity!r} with an input, so it would be empty."
            )
        if scale is not None:
            inputs, offset = self.actuators.inputs, 0.0 if offset is None else offset
            self.scale = _per_column("scale", scale, inputs).to(runtime.device)
            self.offset = _per_column("offset", offset, inputs).to(runtime.device)
            self._warn_of_clamped_inputs()
        elif offset is not None:
            raise UserError("offset needs a scale. With neither, ±1 spans each ctrlrange.")
        else:
            self.offset, self.scale = self._span_ctrl_ranges()

    def apply(self, action: Tensor) -> None:
        self.actuators.set_ctrl(torch.addcmul(self.offset, self.scale, action))

    def holding(self) -> Tensor:
        return _unscale(self.actuators.ctrl - self.offset, self.scale)

    def describe(self) -> dict[str, Any]:
        """Describe the action. Each actuator's input is offset + scale × action."""
        return {
            "kind": "actuator",
            "entity": self._entity,
            "inputs": list(self.actuators.inputs),
            "scale": self.scale.tolist(),
            "offset": self.offset.tolist(),
        }

    def _span_ctrl_ranges(self) -> tuple[Tensor, Tensor]:
        low, high = self.actuators.ctrl_limits.T
        if unlimited := self._inputs_where(high.isinf()):
            raise UserError(f"needs a scale, since there is no ctrlrange on {unlimited}.")
        return (high + low) / 2, (high - low) / 2

    def _warn_of_clamped_inputs(self) -> None:
        ends = torch.stack([self.offset - self.scale, self.offset + self.scale])
        excess = (ends - ends.clamp(*self.actuators.ctrl_limits.T)).abs()
        if clamped := self._inputs_where((excess > _TOLERANCE * self.scale.abs()).any(0)):
            warn_about_model(
                f"The ctrlrange of {clamped} of entity {self._entity!r} stops short of the "
                "input that an action of ±1 asks for."
            )

    def _inputs_where(self, chosen: Tensor) -> str:
        return ", ".join(compress(self.actuators.inputs, chosen.tolist()))


def describe_limits(joints: Joints) -> list[list[float | None]]:
    """List each joint's lower and upper limit, with None for infinity, which JSON lacks."""
    return [
        [end if math.isfinite(end) else None for end in ends]
        for ends in joints.nominal_limits.tolist()
    ]


def _per_column(name: str, values: float | Sequence[float], columns: Sequence[str]) -> Tensor:
    """Broadcast a parameter that is one number, or one for each of `columns`."""
    with suppress(TypeError, ValueError, RuntimeError):
        given = torch.as_tensor(values, dtype=torch.float32)
        if given.shape in ((), (len(columns),)) and given.isfinite().all():
            return given.expand(len(columns)).clone()
    raise UserError(
        f"{name} must be one finite number, or {len(columns)} of them in a list, for "
        f"{', '.join(columns)}. It is {values!r}."
    )


def _unscale(change: Tensor, scale: Tensor) -> Tensor:
    return torch.where(scale != 0, change / scale, 0)
