"""An actor that starts at the zero action, for robots whose default pose is a good one."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn

from unilab_core import UserError
from unilab_core.hookspecs import ActorSpec

_INITIAL_STD = 0.15
_LOG_STD_RANGE = (-5.0, 1.0)


class CalmActor(nn.Module):
    """A perceptron of `blocks` + 1 hidden layers, with one learned deviation for each action.

    FlashSAC's own actor starts with large, erratic actions, and its weights of fixed norm take
    thousands of updates to quieten. A legged robot spends those falling.
    """

    def __init__(self, spec: ActorSpec) -> None:
        super().__init__()
        if spec.options:
            raise UserError(f"The calm actor takes no options, not {', '.join(spec.options)}.")
        layers: list[nn.Module] = [
            nn.BatchNorm1d(spec.observation_size, momentum=0.01, affine=False)
        ]
        sizes = [spec.observation_size, *[spec.width] * (spec.blocks + 1)]
        for inputs, outputs in pairwise(sizes):
            layers += [nn.Linear(inputs, outputs), nn.ELU()]
        self.trunk = nn.Sequential(*layers)
        self.mean_head = nn.Linear(spec.width, spec.action_size)
        nn.init.zeros_(self.mean_head.weight)
        nn.init.zeros_(self.mean_head.bias)
        self.log_std = nn.Parameter(torch.full((spec.action_size,), math.log(_INITIAL_STD)))

    def forward(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        mean = self.mean_head(self.trunk(obs))
        return mean, self.log_std.clamp(*_LOG_STD_RANGE).expand_as(mean)
