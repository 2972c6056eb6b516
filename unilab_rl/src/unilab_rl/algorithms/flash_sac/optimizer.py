"""Adam over named parameter groups, on a cosine schedule."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

from unilab_core import UserError
from unilab_core.hookspecs import ParamGroup
from unilab_rl.algorithms.adam import Adam
from unilab_rl.contracts import Ranks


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
    """Each parameter's `grad` is a part of one buffer, which is allocated once."""

    def __init__(
        self,
        groups: Sequence[ParamGroup],
        learning_rate: float,
        final_ratio: float,
        horizon: int,
        ranks: Ranks,
    ) -> None:
        self._groups, self._ranks = groups, ranks
        self._learning_rate, self._final_ratio, self._horizon = learning_rate, final_ratio, horizon
        trainable = [[p for p in group.parameters if p.requires_grad] for group in groups]
        self.parameters: list[Tensor] = [parameter for group in trainable for parameter in group]
        sizes, device = [p.numel() for p in self.parameters], self.parameters[0].device
        self._flat_gradient = torch.zeros(sum(sizes), device=device)
        parts = zip(self.parameters, self._flat_gradient.split(sizes), strict=True)
        self._gradients = [part.view_as(parameter) for parameter, part in parts]
        for parameter, gradient in zip(self.parameters, self._gradients, strict=True):
            parameter.grad = gradient
        # A CUDA graph would freeze a rate that is a number, but reads a tensor afresh.
        rates = [torch.zeros((), device=device) if device.type == "cuda" else 0.0 for _ in groups]
        self._adam = Adam(trainable, rates)
        self.schedule(0)

    def schedule(self, step: int) -> None:
        """Set the rates for this optimizer's step number `step`."""
        cosine = (1 + math.cos(math.pi * min(step / self._horizon, 1))) / 2
        rate = self._learning_rate * (self._final_ratio + (1 - self._final_ratio) * cosine)
        self.learning_rates = {group.name: rate * group.lr_multiplier for group in self._groups}
        for options, own in zip(self._adam.param_groups, self.learning_rates.values(), strict=True):
            options["lr"] = options["lr"].fill_(own) if isinstance(options["lr"], Tensor) else own

    def minimise(self, loss: Tensor, scaler: torch.amp.GradScaler) -> None:
        """Only this optimizer's own parameters get gradients."""
        self._flat_gradient.zero_()
        # Autograd has none for a parameter that is unused, or whose layer wrote to its buffer.
        found = torch.autograd.grad(scaler.scale(loss), self.parameters, allow_unused=True)
        rest = [index for index, gradient in enumerate(found) if gradient is not None]
        if rest:
            torch._foreach_add_([self._gradients[i] for i in rest], [found[i] for i in rest])
        self._ranks.average([self._flat_gradient])
        scaler.step(cast("torch.optim.Optimizer", self._adam))
        scaler.update()

    def state_dict(self) -> dict[str, Any]:
        """The moments alone: the groups' options belong to the config and the device."""
        return {"state": self._adam.moments()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._adam.load_moments(state["state"])
