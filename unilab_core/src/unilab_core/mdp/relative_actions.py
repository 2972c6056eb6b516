"""An action that moves hinges and slides on from where they are."""

import math
from typing import Any

from torch import Tensor

from unilab_core.mdp.actions import _JointAction
from unilab_core.sim import Joints


class RelativeJointPositionAction(_JointAction):
    """±1 sets a position servo's target to the present position ± `scale`, within the limits.

    The zero action exerts only the servo's damping, so a joint that bears a load sinks under it.
    """

    _kind = "position"

    def apply(self, action: Tensor) -> None:
        joints = self.joints
        reading = joints.to_encoder(joints.pos) + self.scale * action
        self._set_target(joints.from_encoder(reading.clamp(*joints.limits.unbind(-1))))

    def describe(self) -> dict[str, Any]:
        """The target is the position as the step begins + scale × action, clamped to limits."""
        described = super().describe()
        del described["offset"]
        return described | {"kind": "relative_position", "limits": listed_limits(self.joints)}


def listed_limits(joints: Joints) -> list[list[float | None]]:
    """Each joint's lower and upper limit, with None for none, since JSON has no infinity."""
    return [
        [end if math.isfinite(end) else None for end in ends]
        for ends in joints.nominal_limits.tolist()
    ]
