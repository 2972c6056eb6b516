"""Actions on hinges and slides. Value i drives the i-th joint named."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import compress
from typing import Any, Literal

import torch
from torch import Tensor

from unilab_core.errors import UserError
from unilab_core.managers import Action
from unilab_core.managers.context import TermContext
from unilab_core.sim import Entity, Joints, Names
from unilab_core.sim.model.notices import announce

_ROUNDING = 2e-3


class _JointAction(Action):
    _kind: Literal["position", "velocity", "effort"]
    joints: Joints
    """The joints that it drives."""
    scale: Tensor
    """What an action of 1 asks of each joint, (joints,)."""

    def __init__(
        self,
        runtime: TermContext,
        entity: Entity | str,
        scale: float | Sequence[float],
        joints: Joints | Names = None,
    ) -> None:
        self._entity = runtime.scene[entity].name
        self.joints = runtime.scene[entity].joints(joints)
        self.size = len(self.joints.names)
        if not self.size:
            raise UserError(
                f"names no hinge or slide of entity {self._entity!r}, so it would be empty."
            )
        self.scale = self._per_joint(scale).to(runtime.device)
        if self._kind != "effort":
            self._ctrl_offset, self._ctrl_slope = self.joints.ctrl_for(self._kind)
            self._announce_clamped_targets()

    def _set_target(self, target: Tensor) -> None:
        self.joints.set_ctrl(torch.addcmul(self._ctrl_offset, self._ctrl_slope, target))

    @property
    def _target(self) -> Tensor:
        return (self.joints.ctrl - self._ctrl_offset) / self._ctrl_slope

    def _action_for(self, change: Tensor) -> Tensor:
        return torch.where(self.scale != 0, change / self.scale, 0)

    def _announce_clamped_targets(self) -> None:
        """A `ctrlrange` that only repeats the joint's own range takes nothing away."""
        joints = self.joints
        ends = torch.stack([-self.scale, self.scale])
        if self._kind == "position":
            ends = (joints.default_pos + ends).clamp(*joints.nominal_limits.T)
        inputs = self._ctrl_offset + self._ctrl_slope * ends
        cut = ((inputs - inputs.clamp(*joints.ctrl_limits.T)).abs() > _ROUNDING).any(0)
        if names := list(compress(joints.names, cut.tolist())):
            announce(
                f"The ctrlrange of the actuators on {', '.join(names)} of entity {self._entity!r} "
                f"stops short of the {self._kind} that an action of ±1 asks for."
            )

    def _per_joint(self, scale: float | Sequence[float]) -> Tensor:
        with suppress(TypeError, ValueError, RuntimeError):
            given = torch.as_tensor(scale, dtype=torch.float32)
            if given.shape in ((), (self.size,)) and given.isfinite().all():
                return given.clone().expand(self.size)
        raise UserError(
            f"scale must be one finite number, or {self.size} of them in a list, for "
            f"{', '.join(self.joints.names)}. It is {scale!r}."
        )

    def describe(self) -> dict[str, Any]:
        """The joint's target or effort is offset + scale × action."""
        offset = self.joints.default_pos * (self._kind == "position")
        joints = {"entity": self._entity, "joints": list(self.joints.names)}
        return {
            "kind": self._kind,
            **joints,
            "scale": self.scale.tolist(),
            "offset": offset.tolist(),
        }


class JointPositionAction(_JointAction):
    """±1 sets a position servo's target to the joint's default ± `scale`, in rad or m."""

    _kind = "position"

    def apply(self, action: Tensor) -> None:
        self._set_target(self.joints.from_encoder(self.joints.default_pos + self.scale * action))

    def holding(self) -> Tensor:
        return self._action_for(self._target - self.joints.default_pos)


class JointVelocityAction(_JointAction):
    """±1 sets a velocity servo's target to ± `scale`, in rad/s or m/s."""

    _kind = "velocity"

    def apply(self, action: Tensor) -> None:
        self._set_target(self.scale * action)

    def holding(self) -> Tensor:
        return self._action_for(self._target)


class JointEffortAction(_JointAction):
    """±1 applies ± `scale` N·m or N. The joints need no actuator."""

    _kind = "effort"

    def apply(self, action: Tensor) -> None:
        self.joints.set_effort(self.scale * action)
