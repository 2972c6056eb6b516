"""Compares the wrenches that two sets of contacts could exert on an object."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unilab_core.spatial import cross

_DIRECTIONS, _FRICTION = 512, 0.1
_PRESENT = 1e-3
_TOLERANCE = 0.1
"""A support within this share of the demanded one is a perfect match."""
_LOSS_SCALE = 0.1


def tangents(normal: Tensor) -> tuple[Tensor, Tensor]:
    """Two unit vectors that complete a unit normal, (..., 3), to a frame (Duff et al., 2017)."""
    x, y, z = normal.unbind(-1)
    sign = torch.where(z >= 0, 1.0, -1.0)
    alpha = -1 / (sign + z)
    beta = alpha * x * y
    first = torch.stack([1 + sign * alpha * x * x, sign * beta, -sign * x], -1)
    return first, torch.stack([beta, sign + alpha * y * y, -y], -1)


class WrenchSupport:
    """The support function of the contacts' wrench cone, along 512 fixed directions."""

    def __init__(self, body: int, radius: float, device: torch.device) -> None:
        basis = np.random.default_rng(body).standard_normal((_DIRECTIONS, 6))
        basis /= np.linalg.norm(basis, axis=1, keepdims=True)
        self.basis = torch.tensor(basis.T, dtype=torch.float32, device=device).contiguous()
        self._radius = radius

    def __call__(self, points: Tensor, normals: Tensor) -> Tensor:
        """(..., slots, 3) in the object's frame to (..., 512). A zero normal is an empty slot."""
        used = torch.linalg.vector_norm(normals, dim=-1) > _PRESENT
        forces = torch.stack([normals, *tangents(normals)])  # (3 axes, ..., slots, 3)
        wrenches = torch.cat([forces, cross(points / self._radius, forces)], -1)
        return _farthest(wrenches, used, self.basis)


def _farthest(wrenches: Tensor, used: Tensor, basis: Tensor) -> Tensor:
    """The reach of the farthest used slot, and at least zero."""
    if not used.is_cpu:
        return _reach(wrenches, basis).mul_(used.unsqueeze(-1)).amax(-2).clamp_min_(0)
    # Most slots are empty. Skipping them is free on a CPU, but would stall a GPU.
    *groups, slots = used.shape
    rows = np.flatnonzero(used.numpy())
    reach = _reach(torch.from_numpy(wrenches.numpy().reshape(3, -1, 6)[:, rows]), basis)
    support = reach.new_zeros(math.prod(groups), _DIRECTIONS)
    group_of_row = torch.from_numpy(rows[:, None] // slots).expand_as(reach)
    return support.scatter_reduce_(0, group_of_row, reach, "amax").view(*groups, _DIRECTIONS)


def _reach(wrenches: Tensor, basis: Tensor) -> Tensor:
    """The most that a cone's rays give along each direction: its normal, and eight unit edges.

    `wrenches` are those of unit forces along the normal and the two tangents, (3, ..., 6).
    """
    reaches = wrenches @ basis
    normal, (first, second) = reaches[0], reaches[1:].abs_()
    # The edges lean along the tangents and along their diagonals.
    diagonal = (first + second).mul_(math.sqrt(0.5))
    sideways = first.clamp_min_(second).clamp_min_(diagonal)
    edge = torch.add(normal, sideways, alpha=_FRICTION, out=diagonal)
    return edge.div_(math.hypot(1, _FRICTION)).clamp_min_(normal)


class WrenchScores(NamedTuple):
    """Each is (num_envs,)."""

    support: Tensor
    """How well the demanded directions are matched, 0 to 1."""
    missed: Tensor
    """The share of demanded directions that no contact supports."""
    unintended: Tensor
    """Contact between a hand and a body that should have none."""


def compare(demanded: Tensor, actual: Tensor) -> WrenchScores:
    """Both are support functions, (num_envs, hands, bodies, 512)."""
    # In place where that can be, since these tensors are the largest of a step.
    wanted = demanded > _PRESENT
    met = (wanted & (actual > _PRESENT)).float()
    excess = (actual - demanded).abs_().sub_(demanded, alpha=_TOLERANCE).clamp_min_(0)
    closeness = excess.square_().mul_(-1 / _LOSS_SCALE).exp_()

    # From here on, one value for each pair of a hand and a body: (num_envs, hands, bodies).
    wanted_count = wanted.float().sum(-1)
    matched = closeness.mul_(met).sum(-1)
    unmet_count = wanted_count - met.sum(-1)
    should_touch = wanted_count > 0

    # These weights average over a pair's wanted directions, then over the bodies that its hand
    # should touch, then over the hands that should touch any.
    busy_bodies = should_touch.sum(2, keepdim=True)  # (num_envs, hands, 1)
    busy_hands = (busy_bodies > 0).sum(1, keepdim=True)  # (num_envs, 1, 1)
    weights = should_touch / (wanted_count * busy_bodies * busy_hands).clamp_min(1)

    bodies = should_touch.shape[2]
    idle_bodies = (bodies - busy_bodies).clamp_min(1)
    touches = actual.amax(-1) > _PRESENT
    mean_square = (actual * actual).mean(-1)
    stray = touches / bodies + mean_square / idle_bodies
    return WrenchScores(
        support=(weights * matched).sum((1, 2)),
        missed=(weights * unmet_count).sum((1, 2)),
        unintended=(stray * ~should_touch).sum((1, 2)),
    )
