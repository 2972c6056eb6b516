"""Compares the wrenches that two sets of contacts could exert on an object."""

import math
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unilab_core.spatial import cross

_DIRECTIONS, _FRICTION, _CONE_RAYS = 512, 0.1, 8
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
        angles = (2 * math.pi * ray / _CONE_RAYS for ray in range(_CONE_RAYS))
        edges = [(1, _FRICTION * math.cos(angle), _FRICTION * math.sin(angle)) for angle in angles]
        rays = torch.tensor([(1, 0, 0), *edges], device=device)
        self._rays = rays / rays.norm(dim=1, keepdim=True)

    def __call__(self, points: Tensor, normals: Tensor) -> Tensor:
        """(..., slots, 3) in the object's frame to (..., 512). A zero normal is an empty slot."""
        *groups, slots, _ = points.shape
        points, normals = points.reshape(-1, 3), normals.reshape(-1, 3)
        used = torch.linalg.vector_norm(normals, dim=1) > _PRESENT
        # Most slots are empty. Skipping them is free on a CPU, but would stall a GPU.
        rows = used.nonzero()[:, 0] if used.is_cpu else torch.arange(len(used), device=used.device)
        normals = normals[rows]
        frames = torch.stack([normals, *tangents(normals)], 1)  # (rows, 3 axes, 3)
        forces = self._rays @ (frames * used[rows, None, None])  # (rows, rays, 3)
        torques = cross(points[rows, None] / self._radius, forces)
        wrenches = torch.cat([forces, torques], -1)  # (rows, rays, 6)
        # With every slot of thousands of worlds, all the rays at once would take gigabytes.
        parts = [wrenches] if used.is_cpu else wrenches.split(1, dim=1)
        reach = reduce(torch.maximum, ((part @ self.basis).amax(1) for part in parts))

        # A group reaches as far as the farthest of its slots, and at least to zero.
        support = reach.new_zeros(len(used) // slots, _DIRECTIONS)
        group_of_row = (rows // slots).unsqueeze(1).expand_as(reach)
        support.scatter_reduce_(0, group_of_row, reach, "amax")
        return support.view(*groups, _DIRECTIONS)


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
    wanted = (demanded > _PRESENT).float()
    present = (actual > _PRESENT).float()
    met = wanted * present
    excess = ((actual - demanded).abs() - _TOLERANCE * demanded).clamp_min(0)
    closeness = torch.exp(excess * excess / -_LOSS_SCALE)

    # From here on, one value for each pair of a hand and a body: (num_envs, hands, bodies).
    wanted_count = wanted.sum(-1)
    matched = (met * closeness).sum(-1)
    unmet_count = wanted_count - met.sum(-1)
    should_touch = wanted_count > 0

    # These weights average over a pair's wanted directions, then over the bodies that its hand
    # should touch, then over the hands that should touch any.
    busy_bodies = should_touch.sum(2, keepdim=True)  # (num_envs, hands, 1)
    busy_hands = (busy_bodies > 0).sum(1, keepdim=True)  # (num_envs, 1, 1)
    weights = should_touch / (wanted_count * busy_bodies * busy_hands).clamp_min(1)

    bodies = should_touch.shape[2]
    idle_bodies = (bodies - busy_bodies).clamp_min(1)
    touches = present.amax(-1)
    mean_square = (actual * actual).mean(-1)
    stray = touches / bodies + mean_square / idle_bodies
    return WrenchScores(
        support=(weights * matched).sum((1, 2)),
        missed=(weights * unmet_count).sum((1, 2)),
        unintended=(stray * ~should_touch).sum((1, 2)),
    )
