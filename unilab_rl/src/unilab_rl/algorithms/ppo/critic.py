"""The value of a state."""

import torch
from torch import Tensor, nn

from unilab_rl.algorithms.perceptron.network import Layers
from unilab_rl.algorithms.perceptron.normalizer import Normalizer
from unilab_rl.algorithms.ppo.config import ValueCfg
from unilab_rl.contracts import Ranks


class Critic(nn.Module):
    """Its `layers` give values in standard deviations of the returns that it has followed."""

    def __init__(self, cfg: ValueCfg, observation_size: int) -> None:
        super().__init__()
        self.normalizer = Normalizer(observation_size)
        self.layers = Layers(observation_size, cfg.hidden, 1)
        self.returns = Normalizer(1)

    def forward(self, obs: Tensor) -> Tensor:
        """In the rewards' own units, (...,) for `obs` of (..., size)."""
        return self.layers(self.normalizer(obs))[..., 0] * self.returns.scale + self.returns.mean

    def standardized(self, values: Tensor) -> Tensor:
        return (values - self.returns.mean) / self.returns.scale

    @torch.no_grad()
    def follow(self, returns: Tensor, ranks: Ranks) -> None:
        """Take in new returns, and rescale the head so that no value changes (PopArt)."""
        head, mean, scale = self.layers.head, self.returns.mean.clone(), self.returns.scale.clone()
        self.returns.observe(returns.unsqueeze(-1), ranks)
        head.weight *= scale / self.returns.scale
        head.bias.copy_(self.standardized(head.bias * scale + mean))
