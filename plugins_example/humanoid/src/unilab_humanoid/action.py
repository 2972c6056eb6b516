"""Joint targets: the reference's, and the policy's offset."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from unilab_core import TermContext
from unilab_core.managers import Action
from unilab_humanoid.playback import Playback


class ReferenceOffset(Action):
    """±1 sets a steered joint's target to the goal's ± `scale`, in rad or m.

    The goal's targets lead its pose by each servo's `lag` in seconds, so that a joint without a
    load follows the reference at an action of zero.
    """

    def __init__(
        self, runtime: TermContext, playback: Playback, scale: Sequence[float], lag: Sequence[float]
    ) -> None:
        self._playback, self._joints = playback, playback.joints
        self.size = len(scale)
        self._scale = torch.tensor(scale, device=runtime.device)
        lead = playback.reference.joint_vel * torch.tensor(lag, device=runtime.device)
        self._targets = playback.reference.joint_pos + lead
        self._ctrl_offset, self._ctrl_slope = self._joints.ctrl_for("position")

    def apply(self, action: Tensor) -> None:
        joints, playback = self._joints, self._playback
        reading = self._targets[playback.goal].index_add(1, playback.steered, self._scale * action)
        joints.set_ctrl(self._ctrl_offset + self._ctrl_slope * joints.from_encoder(reading))

    def describe(self) -> dict[str, Any]:
        """All that a controller needs of the reference, to act and to observe."""
        tables = self._playback.reference._asdict()
        shared = ("root_pos", "root_quat", "root_vel", "joint_pos", "joint_vel")
        return {
            "kind": "reference_offset",
            "entity": "robot",
            "joints": list(self._joints.names),
            "steered": self._playback.steered.tolist(),
            "scale": self._scale.tolist(),
            "reference": {"targets": self._targets, **{name: tables[name] for name in shared}},
        }
