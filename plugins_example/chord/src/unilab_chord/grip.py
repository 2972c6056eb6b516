"""Contact forces that would hold the object, which a recording of positions does not contain."""

import numpy as np
import torch
from scipy.optimize import nnls

from unilab_chord.wrench import tangents

GRAVITY = 9.81
_FRICTION, _BALANCE_WEIGHT = 0.5, 30.0


def holding_forces(
    levers: np.ndarray, normals: np.ndarray, mass: float, radius: float
) -> np.ndarray:
    """Forces on the object, (contacts, 3), that carry its weight with no net torque.

    They stay inside four-ray friction cones, and as near as they can to one object weight along
    each of the inward `normals`. `levers` run from the centre of mass, in the world frame.
    """
    count, weight = len(normals), mass * GRAVITY
    first, second = (axis.numpy() for axis in tangents(torch.from_numpy(normals)))
    rays = normals[:, None] + _FRICTION * np.stack([first, -first, second, -second], 1)
    wrenches = np.concatenate([rays, np.cross(levers[:, None], rays) / radius], -1)
    each_force = np.einsum("ab,brx->axbr", np.eye(count), rays).reshape(3 * count, -1)
    balance = _BALANCE_WEIGHT * wrenches.reshape(-1, 6).T
    wanted = weight * np.concatenate([normals.ravel(), [0, 0, _BALANCE_WEIGHT, 0, 0, 0]])
    amounts, _ = nnls(np.vstack([each_force, balance]), wanted, maxiter=400 * count)
    return np.einsum("cr,crx->cx", amounts.reshape(count, 4), rays)
