"""The `joints` interface's action: a filtered offset for each wrist and each motor."""

from typing import Any

import torch
from torch import Tensor

from unilab_chord.control.controller import Targets
from unilab_chord.mdp.following import OffsetAction
from unilab_chord.mdp.parts import Parts
from unilab_core import TermContext
from unilab_core.spatial import quat_from_euler, quat_mul

SCALES, CLIPS = (0.05, 0.15, 0.15), (0.2, 1.0, 1.0)
"""Per hand: position in metres along the world's axes, then rotation and fingers in radians."""
FILTER_GAIN = 0.7


class ResidualAction(OffsetAction):
    """A constant ±1 gives an offset of ± the block's clip."""

    def __init__(self, runtime: TermContext, tracker: str | None = None) -> None:
        self._blocks = [3, 3, runtime.command(None, Parts).motors]
        super().__init__(runtime, tracker, sum(self._blocks), offsets=sum(self._blocks))
        per_value = torch.tensor([SCALES, CLIPS]).repeat_interleave(torch.tensor(self._blocks), 1)
        self._scale, self._clip = per_value.to(runtime.device)  # (6 + motors,) each
        self._stretch = 1 - FILTER_GAIN * self._scale / self._clip

    def _advance(self, action: Tensor) -> None:
        # Small actions stay as they are, and ±1 grows to what reaches the clip in one step.
        self.stretched = action / (1 - self._stretch * action.abs())
        offset = torch.lerp(self.offset, self._scale * self.stretched, FILTER_GAIN)
        self.offset = offset.clamp(-self._clip, self._clip)

    def _offset_targets(self, targets: Targets) -> Targets:
        now = self._playback.now
        with_lent_grip = torch.addcmul(self.offset, self._playback.lent_grip, now.unit_grip)
        shift, turn, curl = with_lent_grip.split(self._blocks, -1)
        quat = quat_mul(targets.quat, quat_from_euler(turn))
        return Targets(targets.pos + shift, quat, targets.motors + curl)

    def _formula(self) -> dict[str, Any]:
        return {
            "kind": "chord_residual",
            "scale": self._scale.tolist(),
            "clip": self._clip.tolist(),
            "filter_gain": FILTER_GAIN,
        }
