"""Adam over named parameter groups, on a cosine schedule."""

import math
from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from unilab_core import UserError
from unilab_core.hookspecs import ParamGroup


def check_groups(network: nn.Module, groups: Sequence[ParamGroup]) -> list[ParamGroup]:
    """The groups with their parameters listed, if each trainable one is in exactly one."""
    groups = [ParamGroup(g.name, list(g.parameters), g.lr_multiplier) for g in groups]
    for name, count in Counter(group.name for group in groups).items():
        if count > 1:
            raise UserError(f"Two parameter groups are named {name!r}.")
    homes: dict[int, list[str]] = {id(parameter): [] for parameter in network.parameters()}
    for group in groups:
        if not 0 <= group.lr_multiplier < math.inf:
            raise UserError(f"Group {group.name!r} needs a finite, non-negative lr_multiplier.")
        for parameter in group.parameters:
            if id(parameter) not in homes:
                raise UserError(f"Group {group.name!r} holds a tensor that is not the actor's.")
            homes[id(parameter)].append(group.name)
    for name, parameter in network.named_parameters():
        found = homes[id(parameter)]
        if parameter.requires_grad and len(found) != 1:
            where = f"groups {' and '.join(found)}" if found else "no group"
            raise UserError(f"The actor's parameter {name} is in {where}; it must be in one.")
    return groups


class ScheduledAdam:
    """Gradient buffers are allocated once and overwritten in place."""

    def __init__(
        self, groups: Sequence[ParamGroup], learning_rate: float, final_ratio: float, horizon: int
    ) -> None:
        self._groups = groups
        self._learning_rate, self._final_ratio, self._horizon = learning_rate, final_ratio, horizon
        trainable = [[p for p in group.parameters if p.requires_grad] for group in groups]
        self.parameters: list[Tensor] = [parameter for group in trainable for parameter in group]
        self._gradients = [torch.zeros_like(parameter) for parameter in self.parameters]
        for parameter, gradient in zip(self.parameters, self._gradients, strict=True):
            parameter.grad = gradient
        self.adam = torch.optim.Adam([{"params": group} for group in trainable], fused=True)
        self._schedule(0)

    @property
    def learning_rates(self) -> dict[str, float]:
        pairs = zip(self._groups, self.adam.param_groups, strict=True)
        return {group.name: options["lr"] for group, options in pairs}

    def minimise(self, loss: Tensor, step: int, scaler: torch.amp.GradScaler) -> None:
        """Take this optimizer's step number `step`. Only its own parameters get gradients."""
        self._schedule(step)
        gradients = torch.autograd.grad(scaler.scale(loss), self.parameters, materialize_grads=True)
        torch._foreach_copy_(self._gradients, gradients)
        scaler.step(self.adam)
        scaler.update()

    def _schedule(self, step: int) -> None:
        cosine = (1 + math.cos(math.pi * min(step / self._horizon, 1))) / 2
        rate = self._learning_rate * (self._final_ratio + (1 - self._final_ratio) * cosine)
        for group, options in zip(self._groups, self.adam.param_groups, strict=True):
            options["lr"] = rate * group.lr_multiplier
