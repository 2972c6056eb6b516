"""Terms that read a contact sensor. A body touches when its net force exceeds `threshold` N."""

import torch
from torch import Tensor

from unilab_core.managers import Stateful
from unilab_core.managers.context import TermContext
from unilab_core.masks import select
from unilab_core.sim import ContactSensor


def in_contact(runtime: TermContext, sensor: ContactSensor | str, threshold: float = 1.0) -> Tensor:
    """(num_envs, bodies) bool."""
    force = runtime.scene.sensor(sensor).force_w
    return (torch.linalg.vector_norm(force, dim=-1) > threshold).any(-1)


def any_contact(
    runtime: TermContext, sensor: ContactSensor | str, threshold: float = 1.0
) -> Tensor:
    """(num_envs,) bool."""
    return in_contact(runtime, sensor, threshold).any(1)


def contact_count(
    runtime: TermContext, sensor: ContactSensor | str, threshold: float = 1.0
) -> Tensor:
    """How many of the bodies touch, (num_envs,)."""
    return in_contact(runtime, sensor, threshold).sum(1)


class AirTime(Stateful):
    """A reward: at each touchdown, the seconds spent in the air less `target`, summed over bodies.

    Time is counted in whole steps, so it is as exact after hours as at the start.
    """

    steps_in_air: Tensor
    """Control steps since each body last touched, (num_envs, bodies)."""

    def __init__(
        self,
        runtime: TermContext,
        sensor: ContactSensor | str,
        target: float = 0.0,
        threshold: float = 1.0,
    ) -> None:
        self._runtime, self._sensor = runtime, sensor
        self._target, self._threshold = target, threshold
        self.steps_in_air = torch.zeros_like(in_contact(runtime, sensor), dtype=torch.long)

    def __call__(self) -> Tensor:
        touching = in_contact(self._runtime, self._sensor, self._threshold)
        landed = touching & (self.steps_in_air > 0)
        flight = self.steps_in_air * self._runtime.step_dt
        self.steps_in_air = (self.steps_in_air + 1) * ~touching
        return ((flight - self._target) * landed).sum(1)

    def reset(self, mask: Tensor) -> None:
        self.steps_in_air = select(mask, 0, self.steps_in_air)
