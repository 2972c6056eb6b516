"""Worlds that go non-finite: how they are found, and what they earn."""

from functools import reduce

import torch
from torch import Tensor

from unilab_core.masks import select

# A learner bootstraps past a time limit, so even a short episode forfeits a discount's horizon.
_FEWEST_FORFEITED_STEPS, _STEPS_WITHOUT_LIMIT = 100, 1000


def non_finite(*tensors: Tensor) -> Tensor:
    """The worlds with a NaN or an infinity in any of these (num_envs, size) tensors."""
    totals = reduce(torch.add, [values.sum(1) for values in tensors])
    return (totals - totals).isnan()  # a third of the time that `isfinite` takes


class Forfeit:
    """The reward for diverging, which must beat neither failing nor going on.

    It is the lowest reward seen in any step, and at most 0. Where steps cost more than they earn,
    ending early would be a gain, so the cost of a whole episode is added.
    """

    def __init__(self, num_envs: int, device: torch.device, episode_steps: int | None) -> None:
        self._forfeited_steps = max(episode_steps or _STEPS_WITHOUT_LIMIT, _FEWEST_FORFEITED_STEPS)
        self._num_envs, self._device = num_envs, device
        self.forget()

    def forget(self) -> None:
        self._lowest, self._earned = torch.zeros(2, self._num_envs, device=self._device)
        self._steps = torch.zeros((), dtype=torch.long, device=self._device)

    def observe(self, reward: Tensor, terminated: Tensor) -> None:
        """Take one step's rewards, which are 0 in the worlds that diverged."""
        self._lowest = torch.minimum(self._lowest, reward)
        self._earned = self._earned + torch.where(terminated, 0, reward)
        self._steps = self._steps + 1

    def reward(self, claimed: Tensor) -> Tensor:
        """For each world, if it diverged in a step for which its task gave `claimed`."""
        worst_step = torch.minimum(claimed.nan_to_num(0, 0, 0), self._lowest.min())
        running_cost = (self._earned.min() / self._steps).clamp_max(0)
        return (worst_step + self._forfeited_steps * running_cost).nan_to_num()


def terms_summing_to(
    reward: Tensor, terms: dict[str, Tensor], worth: Tensor, diverged: Tensor
) -> dict[str, Tensor]:
    """`terms`, with Σ worth × term made `reward` in the diverged worlds.

    Replay may recombine a reward from its terms, and must not lose the forfeit when it does. The
    term with the largest weight takes up the difference.
    """
    values = torch.stack(list(terms.values())).float()
    largest = torch.arange(len(worth), device=worth.device) == worth.abs().argmax()
    per_reward = torch.where(largest & (worth != 0), 1 / worth, 0).unsqueeze(1)
    charged = (values + per_reward * (reward - worth @ values)).nan_to_num()
    return {
        name: select(diverged, new, terms[name]) for name, new in zip(terms, charged, strict=True)
    }
