"""Contact wrenches: which ones a set of contacts can exert, and the forces that hold an object."""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor

from unilab_core.spatial import cross

GRAVITY = 9.81

_NUM_DIRECTIONS = 512
_REWARD_FRICTION, _GRIP_FRICTION = 0.1, 0.5
"""The coefficients of the friction cones that the reward and the grip forces assume."""
_MIN_SUPPORT = 1e-3
"""A direction with less support than this counts as having none."""
_TOLERANCE = 0.1
"""A support within this fraction of the demanded one is a perfect match."""
_LOSS_SCALE = 0.1
_BALANCE_WEIGHT = 30.0


class WrenchSupport:
    """The support function of the contacts' wrench cone, along 512 fixed directions."""

    def __init__(self, body: int, radius: float, device: torch.device) -> None:
        """The body's index seeds the directions, and torques are divided by its `radius`."""
        basis = np.random.default_rng(body).standard_normal((_NUM_DIRECTIONS, 6))
        basis /= np.linalg.norm(basis, axis=1, keepdims=True)
        self.basis = torch.tensor(basis.T, dtype=torch.float32, device=device).contiguous()
        self._radius = radius

    def __call__(self, points_b: Tensor, normals_b: Tensor) -> Tensor:
        """Map (..., slots, 3) contacts to (..., 512) supports. A zero normal is an empty slot."""
        used = torch.linalg.vector_norm(normals_b, dim=-1) > _MIN_SUPPORT
        forces = torch.stack([normals_b, *_tangents(normals_b)])  # (3 axes, ..., slots, 3)
        wrenches = torch.cat([forces, cross(points_b / self._radius, forces)], -1)
        if not used.is_cpu:
            return self._cone_support(wrenches).mul_(used.unsqueeze(-1)).amax(-2).clamp_min_(0)
        # Most slots are empty. Skipping them is free on a CPU, but would stall a GPU.
        *groups, slots = used.shape
        rows = np.flatnonzero(used.numpy())
        each = self._cone_support(torch.from_numpy(wrenches.numpy().reshape(3, -1, 6)[:, rows]))
        support = each.new_zeros(math.prod(groups), _NUM_DIRECTIONS)
        group_of_row = torch.from_numpy(rows[:, None] // slots).expand_as(each)
        return support.scatter_reduce_(0, group_of_row, each, "amax").view(*groups, _NUM_DIRECTIONS)

    def _cone_support(self, wrenches: Tensor) -> Tensor:
        """Return each contact's largest support over its normal and its cone's eight unit edges.

        `wrenches` are those of unit forces along the normal and the two tangents, (3, ..., 6).
        """
        projections = wrenches @ self.basis
        normal, (first, second) = projections[0], projections[1:].abs_()
        # The edges lean along the tangents and along their diagonals.
        diagonal = (first + second).mul_(math.sqrt(0.5))
        sideways = first.clamp_min_(second).clamp_min_(diagonal)
        edge = torch.add(normal, sideways, alpha=_REWARD_FRICTION, out=diagonal)
        return edge.div_(math.hypot(1, _REWARD_FRICTION)).clamp_min_(normal)


class WrenchScores(NamedTuple):
    """How the actual contacts compare with the demanded ones. Each score is (num_envs,)."""

    support: Tensor
    """How well the demanded directions are matched, from 0 to 1."""
    missed: Tensor
    """The fraction of demanded directions that no contact supports."""
    unintended: Tensor
    """The amount of contact between hands and bodies that should have none."""


def compare_supports(demanded: Tensor, actual: Tensor) -> WrenchScores:
    """Compare two support functions, each (num_envs, hands, bodies, 512)."""
    # These tensors are the largest of a step, so they are changed in place where possible.
    wanted = demanded > _MIN_SUPPORT
    met = (wanted & (actual > _MIN_SUPPORT)).float()
    excess = (actual - demanded).abs_().sub_(demanded, alpha=_TOLERANCE).clamp_min_(0)
    closeness = excess.square_().mul_(-1 / _LOSS_SCALE).exp_()

    # From here on there is one value for each pair of a hand and a body.
    wanted_count = wanted.float().sum(-1)
    matched = closeness.mul_(met).sum(-1)
    unmet_count = wanted_count - met.sum(-1)
    should_touch = wanted_count > 0

    # These weights average over a pair's wanted directions, then over the bodies that its hand
    # should touch, then over the hands that should touch any.
    active_bodies = should_touch.sum(2, keepdim=True)  # (num_envs, hands, 1)
    active_hands = (active_bodies > 0).sum(1, keepdim=True)  # (num_envs, 1, 1)
    weights = should_touch / (wanted_count * active_bodies * active_hands).clamp_min(1)

    bodies = should_touch.shape[2]
    idle_bodies = (bodies - active_bodies).clamp_min(1)
    touches = actual.amax(-1) > _MIN_SUPPORT
    stray = touches / bodies + (actual * actual).mean(-1) / idle_bodies
    return WrenchScores(
        support=(weights * matched).sum((1, 2)),
        missed=(weights * unmet_count).sum((1, 2)),
        unintended=(stray * ~should_touch).sum((1, 2)),
    )


def holding_forces(
    levers: np.ndarray, normals: np.ndarray, mass: float, radius: float
) -> np.ndarray:
    """Return forces on an object, (contacts, 3), that carry its weight with no net torque.

    They lie inside friction cones, as near as possible to one object weight along each of the
    inward `normals`. `levers` run from the centre of mass to the contacts, in the world frame.
    """
    rays, wrenches = _friction_cones(levers, normals, radius)
    wanted = mass * GRAVITY * np.concatenate([normals.ravel(), [0, 0, _BALANCE_WEIGHT, 0, 0, 0]])
    return _nearest_forces(rays, _BALANCE_WEIGHT * wrenches, wanted)


def internal_forces(levers: np.ndarray, normals: np.ndarray, radius: float) -> np.ndarray:
    """Return forces, (contacts, 3), that cancel as nearly as possible and press by 1 N in all."""
    rays, wrenches = _friction_cones(levers, normals, radius)
    wanted = np.concatenate([normals.ravel(), np.zeros(6)])
    forces = _nearest_forces(rays, _BALANCE_WEIGHT / 3 * wrenches, wanted)
    return forces / max((forces * normals).sum(), 1e-9)


def required_grip(levers: np.ndarray, normals: np.ndarray, radius: float, ups: np.ndarray) -> float:
    """Return the total normal force, in object weights, that holds it with any of `ups` upwards.

    `ups` is (n, 3). The result is infinite if no force holds the object.
    """
    rays, wrenches = _friction_cones(levers, normals, radius)
    system = np.vstack([wrenches, np.full(wrenches.shape[1], 0.01)])
    required = 0.0
    for up in ups:
        load = np.concatenate([up, np.zeros(3)])
        amounts, _ = nnls(system, np.append(load, 0), maxiter=400 * len(rays))
        if np.linalg.norm(wrenches @ amounts - load) > 0.2:
            return np.inf
        required = max(required, amounts.sum())
    return required


def _tangents(normal: Tensor) -> tuple[Tensor, Tensor]:
    """Complete (..., 3) unit normals to orthonormal frames (Duff et al., 2017)."""
    x, y, z = normal.unbind(-1)
    sign = torch.where(z >= 0, 1.0, -1.0)
    alpha = -1 / (sign + z)
    beta = alpha * x * y
    first = torch.stack([1 + sign * alpha * x * x, sign * beta, -sign * x], -1)
    return first, torch.stack([beta, sign + alpha * y * y, -y], -1)


def _friction_cones(
    levers: np.ndarray, normals: np.ndarray, radius: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the cones' rays, (contacts, 4, 3), and their wrenches, (6, 4 × contacts)."""
    first, second = (axis.numpy() for axis in _tangents(torch.from_numpy(normals)))
    rays = normals[:, None] + _GRIP_FRICTION * np.stack([first, -first, second, -second], 1)
    wrenches = np.concatenate([rays, np.cross(levers[:, None], rays) / radius], -1)
    return rays, wrenches.reshape(-1, 6).T


def _nearest_forces(rays: np.ndarray, balance: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Return the forces along `rays` nearest to `wanted`: each force, then their total wrench."""
    count = len(rays)
    each_force = np.einsum("ab,brx->axbr", np.eye(count), rays).reshape(3 * count, -1)
    amounts, _ = nnls(np.vstack([each_force, balance]), wanted, maxiter=400 * count)
    return np.einsum("cr,crx->cx", amounts.reshape(count, 4), rays)
