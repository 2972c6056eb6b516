"""Adam with clipped gradients, and a learning rate that stays on the device."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from unilab_rl.algorithms.adam import Adam
from unilab_rl.contracts import Ranks


class Descent:
    def __init__(
        self, networks: Iterable[Iterable[Tensor]], rate: float, most_norm: float, ranks: Ranks
    ) -> None:
        """Each of `networks` is clipped by itself, so that one's errors do not slow another."""
        self._networks = [list(parameters) for parameters in networks]
        self._parameters = [parameter for network in self._networks for parameter in network]
        self._most_norm, self._ranks = most_norm, ranks
        self.rate = torch.tensor(rate, device=self._parameters[0].device)
        self._adam = Adam([self._parameters], [self.rate])

    def differentiate(self, loss: Tensor, also_averaged: Sequence[Tensor] = ()) -> None:
        gradients = torch.autograd.grad(loss, self._parameters)
        self._ranks.average([*gradients, *also_averaged])
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            parameter.grad = gradient.contiguous()

    def step(self) -> None:
        for network in self._networks:
            torch.nn.utils.clip_grad_norm_(network, self._most_norm, foreach=True)
        self._adam.step()

    def state_dict(self) -> dict[str, Any]:
        return {"moments": self._adam.moments(), "rate": self.rate}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._adam.load_moments(state["moments"])
        self.rate.copy_(state["rate"])
