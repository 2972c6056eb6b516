"""Rewards recombined from stored raw terms, and a reward scale that follows the weights."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from unilab_core.masks import maybe_any
from unilab_rl.algorithms.flash_sac.reward_scale import RewardScale


class Relabeller(nn.Module):
    """Keeps the mean and covariance of each term's discounted return.

    A reward is linear in the terms, so these give the mean and variance that the whole history
    would have had under any weights.
    """

    weights: Tensor
    returns: Tensor
    sums: Tensor
    products: Tensor
    count: Tensor

    def __init__(
        self, combine: Callable[[Tensor, Tensor], Tensor], terms: int, num_envs: int, gamma: float
    ) -> None:
        super().__init__()
        self._combine, self._gamma = combine, gamma
        self.register_buffer("weights", torch.zeros(terms))
        self.register_buffer("returns", torch.zeros(num_envs, terms).double(), persistent=False)
        for name, shape in {"sums": (terms,), "products": (terms, terms), "count": ()}.items():
            self.register_buffer(name, torch.zeros(shape).double())

    def forward(self, terms: Tensor) -> Tensor:
        """(batch, terms) to (batch,), under the current weights."""
        return self._combine(terms, self.weights)

    def observe(self, terms: Tensor, done: Tensor) -> None:
        self.returns = self._gamma * ~done.unsqueeze(1) * self.returns + terms
        self.sums += self.returns.sum(0)
        self.products += self.returns.T @ self.returns
        self.count += len(terms)

    def follow(self, weights: Tensor, scale: RewardScale, new_stage: bool) -> None:
        """Adopt the task's weights and, after any change, give `scale` their statistics."""
        changed = ((weights != self.weights).any() | new_stage) & (self.count > 0)
        self.weights.copy_(weights)
        if not maybe_any(changed):
            return
        worth = self(torch.eye(len(self.weights), device=self.weights.device)).to(self.sums)
        mean = worth @ self.sums / self.count
        variance = (worth @ self.products @ worth / self.count - mean.square()).clamp_min(0)
        scale.rebase(self.returns @ worth, mean, variance, changed)
