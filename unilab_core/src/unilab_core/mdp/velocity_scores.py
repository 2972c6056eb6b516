"""Judges how a robot followed its velocity commands."""

import torch
from torch import Tensor

from unilab_core.contracts.terms import Command, Stateful
from unilab_core.managers import MetricTerm
from unilab_core.managers.context import TermContext
from unilab_core.masks import select
from unilab_core.mdp.rewards import alive, lin_vel_error, yaw_rate_error
from unilab_core.sim import Entity

_AFTER_A_FALL = 2.0
"""In m/s and rad/s: more than an upright robot is off by."""
_CLOSE_ENOUGH = (0.2, 0.25)
"""The same units: mean errors that pass however little was commanded."""


def velocity_metrics(entity: str, command: str, beyond: float = 0.0) -> dict[str, MetricTerm]:
    """`success_rate`, `survival_rate`, `lin_vel_error` and `yaw_rate_error`.

    Success needs no fall, and under half the errors of standing still. With `beyond`, the robot
    must also get that many metres from its start, and half as far as its commands led.
    """
    params = {"entity": entity, "command": command}
    fallen = {"if_diverged": _AFTER_A_FALL, "after_failure": _AFTER_A_FALL}
    return {
        "success_rate": MetricTerm(_Followed, {**params, "beyond": beyond}, "last", if_diverged=0),
        "survival_rate": MetricTerm(alive, reduce="min", if_diverged=0),
        "lin_vel_error": MetricTerm(lin_vel_error, params, "mean", **fallen),
        "yaw_rate_error": MetricTerm(yaw_rate_error, params, "mean", **fallen),
    }


class _Followed(Stateful):
    def __init__(
        self, runtime: TermContext, entity: Entity, command: Command, beyond: float
    ) -> None:
        self._runtime, self._entity, self._command, self._beyond = runtime, entity, command, beyond
        zeros = torch.zeros(runtime.num_envs, 2, device=runtime.device)
        # Sums over the episode, of the linear and of the angular part.
        self._errors = self._if_still = self._allowed = zeros
        self._close_enough = torch.tensor(_CLOSE_ENOUGH, device=runtime.device)
        # Metres from the start: where the robot is, and where its commands would have led it.
        self._moved = self._led = self._farthest = zeros
        self._heading = zeros[:, 0]

    def __call__(self) -> Tensor:
        parts = self._runtime, self._entity, self._command
        wanted = self._runtime.commands[self._command].value
        errors = [lin_vel_error(*parts), yaw_rate_error(*parts)]
        if_still = [wanted[:, :2].norm(dim=1), wanted[:, 2].abs()]
        self._errors = self._errors + torch.stack(errors, 1)
        self._if_still = self._if_still + torch.stack(if_still, 1)
        self._allowed = self._allowed + self._close_enough
        halved = self._errors < self._if_still / 2
        followed = halved.any(1) & (halved | (self._errors < self._allowed)).all(1)
        if self._beyond:
            followed &= self._got_far(wanted)
        return followed & ~self._runtime.terminations.terminated

    def reset(self, mask: Tensor) -> None:
        sums = self._errors, self._if_still, self._allowed
        self._errors, self._if_still, self._allowed = (select(mask, 0, each) for each in sums)
        ways = self._moved, self._led, self._farthest
        self._moved, self._led, self._farthest = (select(mask, 0, each) for each in ways)

    def _got_far(self, wanted: Tensor) -> Tensor:
        dt = self._runtime.step_dt
        forward, sideways, yaw_rate = wanted.unbind(1)
        self._heading = self._heading + dt * yaw_rate
        cos, sin = self._heading.cos(), self._heading.sin()
        velocity = torch.stack([cos * forward - sin * sideways, sin * forward + cos * sideways], 1)
        self._led = self._led + dt * velocity
        self._moved = self._moved + dt * self._entity.root.lin_vel_w[:, :2]
        distances = torch.stack([self._moved, self._led], 1).norm(dim=-1)
        self._farthest = self._farthest.maximum(distances)
        reached, led = self._farthest.unbind(1)
        return reached > (led / 2).clamp_min(self._beyond)
