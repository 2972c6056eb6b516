"""Contact forces that would hold the object, which a recording of positions does not contain."""

import numpy as np
import torch
from scipy.optimize import nnls

from unilab_chord.physics.wrench import tangents

GRAVITY = 9.81
_FRICTION, _BALANCE_WEIGHT = 0.5, 30.0


def holding_forces(
    levers: np.ndarray, normals: np.ndarray, mass: float, radius: float
) -> np.ndarray:
    """Forces on the object, (contacts, 3), that carry its weight with no net torque.

    They stay inside four-ray friction cones, and as near as they can to one object weight along
    each of the inward `normals`. `levers` run from the centre of mass, in the world frame.
    """
    rays, wrenches = _cones(levers, normals, radius)
    wanted = mass * GRAVITY * np.concatenate([normals.ravel(), [0, 0, _BALANCE_WEIGHT, 0, 0, 0]])
    return _nearest(rays, _BALANCE_WEIGHT * wrenches, wanted)


def squeezing_forces(levers: np.ndarray, normals: np.ndarray, radius: float) -> np.ndarray:
    """Forces that cancel each other, (contacts, 3), and press by 1 N in all.

    Where the contacts cannot oppose each other, these are the ones that come nearest.
    """
    rays, wrenches = _cones(levers, normals, radius)
    wanted = np.concatenate([normals.ravel(), np.zeros(6)])
    forces = _nearest(rays, _BALANCE_WEIGHT / 3 * wrenches, wanted)
    return forces / max((forces * normals).sum(), 1e-9)


def squeeze_needed(
    levers: np.ndarray, normals: np.ndarray, radius: float, ups: np.ndarray
) -> float:
    """The total pressure, in weights, that holds an object whichever of (n, 3) `ups` is up.

    It is infinite if no pressure does.
    """
    rays, wrenches = _cones(levers, normals, radius)
    needed = 0.0
    for up in ups:
        load = np.concatenate([up, np.zeros(3)])
        system = np.vstack([wrenches, np.full(wrenches.shape[1], 0.01)])
        amounts, _ = nnls(system, np.append(load, 0), maxiter=400 * len(rays))
        if np.linalg.norm(wrenches @ amounts - load) > 0.2:
            return np.inf
        needed = max(needed, amounts.sum())
    return needed


def _cones(levers: np.ndarray, normals: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """The friction cones' rays, (contacts, 4, 3), and their wrenches, (6, 4 × contacts)."""
    first, second = (axis.numpy() for axis in tangents(torch.from_numpy(normals)))
    rays = normals[:, None] + _FRICTION * np.stack([first, -first, second, -second], 1)
    wrenches = np.concatenate([rays, np.cross(levers[:, None], rays) / radius], -1)
    return rays, wrenches.reshape(-1, 6).T


def _nearest(rays: np.ndarray, balance: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The forces along `rays` that come nearest to `wanted`: each force, then their wrench."""
    count = len(rays)
    each_force = np.einsum("ab,brx->axbr", np.eye(count), rays).reshape(3 * count, -1)
    amounts, _ = nnls(np.vstack([each_force, balance]), wanted, maxiter=400 * count)
    return np.einsum("cr,crx->cx", amounts.reshape(count, 4), rays)
