"""A clock for legs, and rewards for keeping to it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from unilab_core.managers import Command
from unilab_core.managers.checks import Divisor
from unilab_core.managers.context import TermContext
from unilab_core.masks import select
from unilab_core.mdp.contacts import in_contact
from unilab_core.sim import Bodies, ContactSensor, Entity, Names


class Gait(Command):
    """Each foot swings for half of a `period` in seconds, starting at its share in `offsets`."""

    period: float
    """Seconds per stride."""

    def __init__(self, runtime: TermContext, period: Divisor, offsets: Sequence[float]) -> None:
        self._runtime, self._rate = runtime, runtime.step_dt / period
        self.period = period
        self._offsets = torch.tensor(offsets, device=runtime.device)
        self._phase = torch.zeros(runtime.num_envs, 1, device=runtime.device)

    @property
    def value(self) -> Tensor:
        """The phase's sine and cosine, (num_envs, 2)."""
        angle = 2 * torch.pi * self._phase
        return torch.cat([angle.sin(), angle.cos()], 1)

    @property
    def phases(self) -> Tensor:
        """Each foot's share of its stride, of which the first half is swing, (num_envs, feet)."""
        return (self._phase - self._offsets) % 1

    @property
    def lift(self) -> Tensor:
        """0 for a foot that should stand, and up to 1 in mid-swing, (num_envs, feet)."""
        return (2 * torch.pi * (self._phase - self._offsets)).sin().clamp_min(0)

    def advance(self) -> None:
        self._phase = (self._phase + self._rate) % 1

    def reset(self, mask: Tensor) -> None:
        self._phase = select(mask, self._runtime.uniform(0, 1, 1), self._phase)


def feet_in_step(runtime: TermContext, sensor: ContactSensor | str, gait: Command | str) -> Tensor:
    """The share of the sensor's bodies that touch when, and only when, they should."""
    return (in_contact(runtime, sensor) == (runtime.commands[gait].lift == 0)).float().mean(1)


def feet_height_error(
    runtime: TermContext,
    entity: Entity | str,
    feet: Bodies | Names,
    gait: Command | str,
    standing: float,
    clearance: Divisor,
) -> Tensor:
    """The mean distance from the gait's heights, in units of `clearance`. Both are in metres."""
    heights = (runtime.scene[entity].bodies(feet).pos_w[..., 2] - standing) / clearance
    return (heights - runtime.commands[gait].lift).abs().mean(1)
