"""Selecting envs with boolean masks, which, unlike indices, never make the host wait for a GPU."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from unilab_core.errors import UserError

__all__ = ["assign", "maybe_any", "select"]

EnvIds = Sequence[int] | np.ndarray | Tensor | None
"""A selection of envs, as indices or as a boolean mask. None selects all."""


def as_mask(env_ids: EnvIds, num_envs: int, device: torch.device) -> Tensor:
    """Convert a selection of envs to a mask, (num_envs,) bool."""
    if env_ids is None:
        return torch.ones(num_envs, dtype=torch.bool, device=device)
    ids = torch.as_tensor(env_ids, device=device)
    mask = torch.zeros(num_envs, dtype=torch.bool, device=device)
    try:
        mask[ids if ids.numel() else ids.long()] = True
    except IndexError as error:
        raise UserError(f"env_ids must be indices below {num_envs}, or a mask: {error}") from error
    return mask


def select(mask: Tensor, chosen: Tensor | float, otherwise: Tensor) -> Tensor:
    """Return `chosen` in the masked envs, and `otherwise`, (num_envs, ...), in the rest."""
    return torch.where(mask.view(-1, *[1] * (otherwise.dim() - 1)), chosen, otherwise)


def assign(buffer: Tensor, mask: Tensor, value: Tensor | float) -> None:
    """Overwrite the masked envs of `buffer` in place. `value` broadcasts to the whole buffer."""
    buffer.copy_(select(mask, value, buffer))


def maybe_any(mask: Tensor) -> bool:
    """Return whether any env may be masked. On a GPU it is always True, to avoid waiting."""
    return not mask.is_cpu or bool(mask.any())


def sample_uniform(
    rng: torch.Generator, low: float | Tensor, high: float | Tensor, *shape: int
) -> Tensor:
    return low + (high - low) * torch.rand(shape, generator=rng, device=rng.device)
