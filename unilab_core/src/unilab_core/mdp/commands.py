"""Command terms."""

import torch
from torch import Tensor

from unilab_core.managers import Command, measured
from unilab_core.managers.checks import Divisor
from unilab_core.managers.context import TermContext
from unilab_core.masks import select

Range = tuple[float, float]


@measured("root", "m/s, m/s, rad/s")
class VelocityCommand(Command):
    """`value` is forward and sideways m/s and yaw rad/s in the root's frame, (num_envs, 3)."""

    value: Tensor
    """The velocity to follow, (num_envs, 3)."""
    scale: float
    """Multiplies new draws; a curriculum may raise it."""

    def __init__(
        self,
        runtime: TermContext,
        forward: Range = (-1.0, 1.0),
        sideways: Range = (0.0, 0.0),
        yaw: Range = (0.0, 0.0),
        hold_seconds: Range = (5.0, 10.0),
    ) -> None:
        self._runtime, self._hold = runtime, hold_seconds
        ranges = torch.tensor([forward, sideways, yaw], dtype=torch.float32, device=runtime.device)
        self._low, self._high = ranges.T
        self.scale = 1.0
        self.value = torch.zeros(runtime.num_envs, 3, device=runtime.device)
        self._steps_left = torch.zeros(runtime.num_envs, dtype=torch.long, device=runtime.device)

    def reset(self, mask: Tensor) -> None:
        runtime = self._runtime
        drawn = self.scale * runtime.uniform(self._low, self._high, 3)
        steps = (runtime.uniform(*self._hold) / runtime.step_dt).round().long()
        self.value = select(mask, drawn, self.value)
        self._steps_left = select(mask, steps, self._steps_left)

    def advance(self) -> None:
        self._steps_left = self._steps_left - 1
        self.reset(self._steps_left <= 0)


def widen_command(
    runtime: TermContext,
    environment_steps: int,
    command: Command | str,
    start: float,
    steps: Divisor,
) -> None:
    """A curriculum: a velocity command's ranges grow from the share `start` over `steps`."""
    runtime.commands[command].scale = min(start + (1 - start) * environment_steps / steps, 1.0)
