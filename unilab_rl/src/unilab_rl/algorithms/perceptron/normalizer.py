"""Running means and deviations."""

import torch
from torch import Tensor, nn

from unilab_rl.contracts import Ranks

# A feature that has been constant so far must not swamp the others when it first moves.
_LEAST_SCALE, _MOST_DEVIATIONS = 0.01, 10.0


def moments(rows: Tensor, ranks: Ranks) -> tuple[Tensor, Tensor]:
    """The mean and variance along the first axis, over every rank's equally many rows."""
    mean = rows.mean(0)
    ranks.average([mean])
    variance = (rows - mean).square().mean(0)
    ranks.average([variance])
    return mean, variance


class Normalizer(nn.Module):
    """Standardises by all that it has observed. Until then it changes nothing."""

    mean: Tensor
    variance: Tensor
    scale: Tensor
    count: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("variance", torch.ones(size))
        self.register_buffer("scale", torch.ones(size))
        self.register_buffer("count", torch.tensor(0))

    def forward(self, values: Tensor) -> Tensor:
        return ((values - self.mean) / self.scale).clamp(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)

    def observe(self, values: Tensor, ranks: Ranks) -> None:
        """`values` is (..., size)."""
        rows = values.flatten(0, -2)
        mean, variance = moments(rows, ranks)
        added = len(rows) * ranks.count
        self.count += added
        share, shift = added / self.count, mean - self.mean
        self.variance.lerp_(variance, share).add_(share * (1 - share) * shift.square())
        self.mean.lerp_(mean, share)
        self.scale.copy_(self.variance.sqrt() + _LEAST_SCALE)
