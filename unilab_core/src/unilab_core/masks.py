"""Per-world values. Worlds are chosen with masks, which, unlike indices, never stall a GPU."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from unilab_core.errors import UserError

__all__ = ["assign", "maybe_any", "select"]

EnvIds = Sequence[int] | np.ndarray | Tensor | None
"""Worlds by index or as a boolean mask. None means all."""


def as_mask(env_ids: EnvIds, num_envs: int, device: torch.device) -> Tensor:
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
    """`chosen` in the masked worlds and `otherwise`, (num_envs, ...), in the rest."""
    return torch.where(mask.view(-1, *[1] * (otherwise.dim() - 1)), chosen, otherwise)


def assign(buffer: Tensor, mask: Tensor, value: Tensor | float) -> None:
    """Overwrite the masked worlds of `buffer` in place; `value` broadcasts to the whole buffer."""
    buffer.copy_(select(mask, value, buffer))


def maybe_any(mask: Tensor) -> bool:
    """False when no world is masked and finding that out is free, as on a CPU."""
    return not mask.is_cpu or bool(mask.any())


def draw_uniform(
    rng: torch.Generator, low: float | Tensor, high: float | Tensor, *shape: int
) -> Tensor:
    return low + (high - low) * torch.rand(shape, generator=rng, device=rng.device)
