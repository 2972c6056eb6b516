"""Adam over named parameter groups, on a cosine schedule."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from unilab_core import UserError
from unilab_core.contracts.learning import Ranks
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
        self._gradients = [torch.zeros_like(parameter) for parameter in self.parameters]
        for parameter, gradient in zip(self.parameters, self._gradients, strict=True):
            parameter.grad = gradient
        # A CUDA graph would freeze a rate that is a number, but reads a tensor afresh.
        device = self.parameters[0].device
        on_gpu = device.type == "cuda"
        options = [
            {"params": group, "lr": torch.zeros((), device=device) if on_gpu else 0.0}
            for group in trainable
        ]
        self._adam = torch.optim.Adam(options, fused=True, capturable=on_gpu)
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
        gradients = torch.autograd.grad(scaler.scale(loss), self.parameters, materialize_grads=True)
        torch._foreach_copy_(self._gradients, gradients)
        self._ranks.average(self._gradients)
        scaler.step(self._adam)
        scaler.update()

    def state_dict(self) -> dict[str, Any]:
        """The moments alone: the groups' options belong to the config and the device."""
        return {"state": self._adam.state_dict()["state"]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._adam.load_state_dict({**self._adam.state_dict(), "state": state["state"]})
