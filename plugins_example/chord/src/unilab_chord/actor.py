"""An actor that starts as the zero residual and explores gently around it."""

import math

import torch
from pydantic import Field
from torch import Tensor, nn

from unilab_core import Config
from unilab_core.hookspecs import ActorSpec, ParamGroup
from unilab_rl import Trunk, UnitLinear

_MIN_LOG_STD, _MAX_STD_RATIO = -10.0, 1.5


class ResidualOptions(Config):
    """The keys of `algo.actor.options`."""

    residual_lr_multiplier: float = Field(default=0.1, ge=0)
    """The factor on the learning rate of the mean's gain and bias, which leave the reference."""
    initial_std: float = Field(default=0.1, ge=1e-3)
    """The initial standard deviation of exploration, before the tanh. It can grow by half."""


class GatedHead(nn.Module):
    """Computes gain ⊙ (W z) + bias, with unit rows in W and a gain that starts at zero."""

    def __init__(self, width: int, outputs: int, bias: float) -> None:
        super().__init__()
        self.linear = UnitLinear(width, outputs)
        self.gain = nn.Parameter(torch.zeros(outputs))
        self.bias = nn.Parameter(torch.full((outputs,), bias))

    def forward(self, features: Tensor) -> Tensor:
        return self.gain * self.linear(features)[0].T + self.bias


class ResidualActor(nn.Module):
    """A Gaussian policy whose mean starts at zero, and whose standard deviation is bounded."""

    def __init__(self, spec: ActorSpec) -> None:
        super().__init__()
        self.options = ResidualOptions.parse(spec.options, "algo.actor.options.")
        self._span = math.log(_MAX_STD_RATIO * self.options.initial_std) - _MIN_LOG_STD
        share = 1 - math.log(_MAX_STD_RATIO) / self._span
        self.trunk = Trunk(spec.observation_size, spec.width, spec.blocks)
        self.mean_head = GatedHead(spec.width, spec.action_size, 0.0)
        self.log_std_head = GatedHead(spec.width, spec.action_size, math.atanh(2 * share - 1))

    def forward(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        features = self.trunk(obs)
        share = (1 + self.log_std_head(features).tanh()) / 2
        return self.mean_head(features), _MIN_LOG_STD + self._span * share


def param_groups(actor: ResidualActor, spec: ActorSpec) -> list[ParamGroup]:
    """Give the mean's gain and bias a learning rate of their own."""
    mean = actor.mean_head
    rest = [*actor.trunk.parameters(), mean.linear.weight, *actor.log_std_head.parameters()]
    return [
        ParamGroup("network", rest),
        ParamGroup("residual", [mean.gain, mean.bias], actor.options.residual_lr_multiplier),
    ]
