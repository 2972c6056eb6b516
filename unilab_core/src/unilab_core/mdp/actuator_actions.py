"""An action on the raw inputs of any actuators."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from unilab_core.errors import UserError
from unilab_core.managers import Action
from unilab_core.managers.context import TermContext
from unilab_core.sim import Actuators, Entity, Names
from unilab_core.sim.model.notices import announce

_ROUNDING = 2e-3


class ActuatorAction(Action):
    """±1 sets each input to the ends of its `ctrlrange`, or to `offset` ± `scale` if given.

    `scale` and `offset` are in the input's own unit: one number, or one for each input.
    """

    actuators: Actuators
    """The actuators that it drives. Value i sets `actuators.inputs[i]`."""
    scale: Tensor
    """What an action of 1 adds to each input, (inputs,)."""
    offset: Tensor
    """Each input at the zero action, (inputs,)."""

    def __init__(
        self,
        runtime: TermContext,
        entity: Entity | str,
        actuators: Actuators | Names = None,
        scale: float | Sequence[float] | None = None,
        offset: float | Sequence[float] | None = None,
    ) -> None:
        self._entity = runtime.scene[entity].name
        self.actuators = runtime.scene[entity].actuators(actuators)
        self.size = len(self.actuators.inputs)
        if not self.size:
            raise UserError(
                f"names no actuator of entity {self._entity!r} with an input, so it would be empty."
            )
        if scale is not None:
            self.scale = self._per_input("scale", scale)
            self.offset = self._per_input("offset", 0.0 if offset is None else offset)
            self._announce_clamped_inputs()
        elif offset is not None:
            raise UserError("offset needs a scale. With neither, ±1 spans each ctrlrange.")
        else:
            self.offset, self.scale = self._spanning_the_ranges()

    def apply(self, action: Tensor) -> None:
        self.actuators.set_ctrl(torch.addcmul(self.offset, self.scale, action))

    def holding(self) -> Tensor:
        return torch.where(self.scale != 0, (self.actuators.ctrl - self.offset) / self.scale, 0)

    def describe(self) -> dict[str, Any]:
        """The actuator's input is offset + scale × action."""
        return {
            "kind": "actuator",
            "entity": self._entity,
            "inputs": list(self.actuators.inputs),
            "scale": self.scale.tolist(),
            "offset": self.offset.tolist(),
        }

    def _spanning_the_ranges(self) -> tuple[Tensor, Tensor]:
        low, high = self.actuators.ctrl_limits.T
        if unlimited := self._inputs_where(high.isinf()):
            raise UserError(f"needs a scale, since there is no ctrlrange on {unlimited}.")
        return (high + low) / 2, (high - low) / 2

    def _per_input(self, name: str, values: float | Sequence[float]) -> Tensor:
        with suppress(TypeError, ValueError, RuntimeError):
            given = torch.as_tensor(values, dtype=torch.float32)
            if given.shape in ((), (self.size,)) and given.isfinite().all():
                return given.expand(self.size).to(self.actuators.ctrl_limits.device, copy=True)
        raise UserError(
            f"{name} must be one finite number, or {self.size} of them in a list, for "
            f"{', '.join(self.actuators.inputs)}. It is {values!r}."
        )

    def _announce_clamped_inputs(self) -> None:
        ends = torch.stack([self.offset - self.scale, self.offset + self.scale])
        excess = (ends - ends.clamp(*self.actuators.ctrl_limits.T)).abs()
        if cut := self._inputs_where((excess > _ROUNDING * self.scale.abs()).any(0)):
            announce(
                f"The ctrlrange of {cut} of entity {self._entity!r} stops short of the input that "
                "an action of ±1 asks for."
            )

    def _inputs_where(self, chosen: Tensor) -> str:
        return ", ".join(compress(self.actuators.inputs, chosen.tolist()))
