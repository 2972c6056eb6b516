"""n-step windows over the steps that are not yet in replay."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Transitions(NamedTuple):
    """One transition per world. Observations are named by their slots in the replay's ring."""

    slot: Tensor
    next_slot: Tensor
    action: Tensor
    reward: Tensor
    """(num_envs, channels): the task's reward, or its raw terms."""
    discount: Tensor
    """What multiplies the value of the observation at `next_slot`."""


def fold(window: Sequence[tuple[Transitions, Tensor]]) -> Transitions:
    """Join consecutive one-step transitions, each with its `done`, up to an episode's end."""
    joined = window[-1][0]
    for step, done in reversed(window[:-1]):
        carried = step.discount * ~done
        joined = step._replace(
            next_slot=torch.where(done, step.next_slot, joined.next_slot),
            reward=step.reward + carried.unsqueeze(1) * joined.reward,
            discount=torch.where(done, step.discount, step.discount * joined.discount),
        )
    return joined
