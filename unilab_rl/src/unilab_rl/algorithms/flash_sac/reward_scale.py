"""Scales rewards so that discounted returns fit the critics' support."""

import torch
from torch import Tensor, nn


class RewardScale(nn.Module):
    """Statistics of each world's running discounted return, in the order of collection."""

    returns: Tensor
    largest: Tensor
    mean: Tensor
    variance: Tensor
    count: Tensor

    def __init__(self, num_envs: int, gamma: float, value_bound: float) -> None:
        super().__init__()
        self._gamma, self._bound = gamma, value_bound
        self.register_buffer("returns", torch.zeros(num_envs).double(), persistent=False)
        for name, start in {"largest": 0, "mean": 0, "variance": 1, "count": 0}.items():
            self.register_buffer(name, torch.tensor(start).double())

    def observe(self, reward: Tensor, done: Tensor) -> None:
        """Take one vector step's raw one-step rewards, (num_envs,)."""
        self.returns = self._gamma * ~done * self.returns + reward
        self.largest = torch.maximum(self.largest, self.returns.abs().max())
        added = len(reward)
        shift, total = self.returns.mean() - self.mean, self.count + added
        self.variance = (
            self.variance * (self.count + 1e-4)
            + self.returns.var(correction=0) * added
            + shift.square() * self.count * added / total
        ) / total
        self.mean, self.count = self.mean + shift * added / total, total

    def rebase(self, returns: Tensor, mean: Tensor, variance: Tensor, needed: Tensor) -> None:
        """Adopt, if `needed`, the statistics that the same history has under another reward.

        The largest return is not known under it, and keeps its ratio to the root mean square.
        """
        before = self.variance + self.mean.square()
        largest = self.largest * ((variance + mean.square()) / before.clamp_min(1e-16)).sqrt()
        rebased = {"returns": returns, "largest": largest, "mean": mean, "variance": variance}
        for name, value in rebased.items():
            setattr(self, name, torch.where(needed, value, getattr(self, name)))

    @property
    def divisor(self) -> Tensor:
        return torch.maximum((self.variance + 1e-8).sqrt(), self.largest / self._bound).float()
