"""The `grasp` interface's action: how strongly each hand does four things that help any grasp."""

import math
from typing import Any

import torch
from torch import Tensor

from unilab_chord.control.controller import Targets, moved_about
from unilab_chord.mdp.departures import off_the_recording
from unilab_chord.mdp.following import OffsetAction
from unilab_core import TermContext

STEERING, KEPT, BOUNDS = 0.4, 0.97, (0.08, 0.9)
"""The most of the object's error that a wrist takes up in a step, the share of that correction
which outlasts a step, and its bounds in metres and radians.
"""
_MARGIN = 0.85
"""The share of the stiffening at which a free finger would start to shake, that may be used."""


class SteeringAction(OffsetAction):
    """Per hand: steer the object's position, steer its angle, stiffen the fingers, and squeeze.

    The first three do nothing at 0 or below. The last adds that multiple of the plan's squeeze.
    `offset` is the wrist's correction: a shift, and a turn about the object, in the world.
    """

    def __init__(self, runtime: TermContext, tracker: str | None = None) -> None:
        super().__init__(runtime, tracker, per_hand=4, offsets=6)
        spec = self._parts.rig.spec
        # Feedback that acts once a step overshoots a servo that settles within one.
        settling = runtime.step_dt * spec.finger_kp / spec.finger_kd if spec.finger_kd else math.inf
        self._stiffening = _MARGIN / math.tanh(settling / 2)
        self._bounds = torch.tensor(BOUNDS, device=runtime.device).repeat_interleave(3)

    def _advance(self, action: Tensor) -> None:
        self.stretched, now = action, self._playback.now
        gains = STEERING * action[..., :2].relu().repeat_interleave(3, -1) * now.carrying[..., None]
        error = off_the_recording(self._parts, self._playback, self._tracker)
        self.offset = (KEPT * self.offset + gains * error).clamp(-self._bounds, self._bounds)

    def _offset_targets(self, targets: Targets) -> Targets:
        now, (shift, rotvec) = self._playback.now, self.offset.split(3, -1)
        stiffer = self._stiffening * self.stretched[..., 2:3].relu() * now.touching[..., None]
        given_way = self._parts.motors_short_of(now.finger_pos)
        motors = targets.motors + stiffer * given_way + self.stretched[..., 3:] * now.squeeze
        return moved_about(targets._replace(motors=motors), now.held_centre, shift, rotvec)

    def _formula(self) -> dict[str, Any]:
        return {
            "kind": "chord_steering",
            "steering": STEERING,
            "kept": KEPT,
            "clip": self._bounds.tolist(),
            "stiffening": self._stiffening,
            "moments": self._parts.moments,
        }
