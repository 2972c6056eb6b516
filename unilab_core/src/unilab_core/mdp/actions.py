"""Actions on hinges and slides. Value i drives the i-th joint named."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from unilab_core.errors import UserError
from unilab_core.managers import Action, ManagerRuntime
from unilab_core.sim.cfg import Names


class _JointAction(Action):
    _kind: str

    def __init__(
        self,
        runtime: ManagerRuntime,
        entity: str,
        scale: float | Sequence[float],
        joints: Names = None,
    ) -> None:
        self._entity = entity
        self.joints = runtime.scene[entity].joints(joints)
        self.size = len(self.joints.names)
        given = torch.tensor(scale, dtype=torch.float32, device=runtime.device)
        if given.shape not in ((), (self.size,)) or not given.isfinite().all():
            raise UserError(f"scale must be one finite number, or {self.size} of them.")
        self.scale = given.expand(self.size)
        # Driving the joints once shows a missing actuator now, not at the first step.
        self.apply(torch.zeros(runtime.num_envs, self.size, device=runtime.device))

    def describe(self) -> dict[str, Any]:
        """The control is offset + scale × action."""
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
        self.joints.set_ctrl(self.joints.default_pos + self.scale * action)


class JointVelocityAction(_JointAction):
    """±1 sets a velocity servo's target to ± `scale`, in rad/s or m/s."""

    _kind = "velocity"

    def apply(self, action: Tensor) -> None:
        self.joints.set_ctrl(self.scale * action)


class JointEffortAction(_JointAction):
    """±1 applies ± `scale` N·m or N. The joints need no actuator."""

    _kind = "effort"

    def apply(self, action: Tensor) -> None:
        self.joints.set_effort(self.scale * action)
