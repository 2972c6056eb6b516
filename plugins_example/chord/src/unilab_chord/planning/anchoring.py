"""Lays a plan's approach in the frame of an object as it really lies.

The objects are measured once, as an episode starts. A hand near one that has not yet been picked
up is shifted and turned with it, along the table. Once it is held, that fades.
"""

import torch
from torch import Tensor

from unilab_core.spatial import quat_inv, quat_mul, quat_to_rotvec, rotate


def displacement(poses: Tensor, expected: Tensor) -> Tensor:
    """Metres along x and y, and radians about z, (..., 3), between (..., 7) poses."""
    turn = quat_to_rotvec(quat_mul(poses[..., 3:], quat_inv(expected[..., 3:])))
    return torch.cat([poses[..., :2] - expected[..., :2], turn[..., 2:]], -1)


def anchored(
    pos: Tensor, quat: Tensor, weights: Tensor, displaced: Tensor, pivots: Tensor
) -> tuple[Tensor, Tensor]:
    """Wrists' poses, (..., H, 3) and (..., H, 4), moved with the free bodies.

    `weights` is (..., H, roots) and `displaced` (..., roots, 3). `pivots` is where the bodies were
    recorded in the first frame, (roots, 3) or (..., 1, roots, 3).
    """
    displaced, levers = displaced.unsqueeze(-3), pos.unsqueeze(-2) - pivots
    shifts = torch.nn.functional.pad(displaced[..., :2], (0, 1))
    moves = shifts + rotate(_about_z(displaced[..., 2]), levers) - levers
    turn = _about_z((weights * displaced[..., 2]).sum(-1))
    return pos + (weights.unsqueeze(-1) * moves).sum(-2), quat_mul(turn, quat)


def _about_z(angle: Tensor) -> Tensor:
    zero = torch.zeros_like(angle)
    return torch.stack([(angle / 2).cos(), zero, zero, (angle / 2).sin()], -1)
