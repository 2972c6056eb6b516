"""Rays against a chosen part of the scene."""

import copy
from typing import Self

import mujoco
import numpy as np
import torch
from torch import Tensor

from unilab_core.compiling import eager
from unilab_core.contracts.backend import RayCaster
from unilab_core.sim.physics import Physics


class Rays:
    def __init__(self, cast: RayCaster) -> None:
        self._cast = eager(cast)

    @classmethod
    def as_drawn(cls, physics: Physics, geoms: np.ndarray) -> Self:
        """Against the masked geoms, as `mj_ray` has them: it passes through invisible ones."""
        return cls(physics.backend.ray_caster(_showing(physics.model, geoms)))

    @classmethod
    def as_touched(cls, physics: Physics, geoms: np.ndarray) -> Self:
        """Against the masked geoms, whatever their colour, with planes that have no edge."""
        model = _showing(physics.model, geoms)
        model.geom_matid, model.geom_rgba = -1, 1
        model.geom_size[model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE, :2] = 0
        return cls(physics.backend.ray_caster(model))

    def lengths(self, origins: Tensor, directions: Tensor, limit: float) -> Tensor:
        """In multiples of `directions`, up to `limit`: (num_envs, rays, 3) to (num_envs, rays)."""
        # A world that has diverged must not index a height field with NaN.
        rays = (part.nan_to_num(1.0, 1.0, 1.0) for part in (origins, directions))
        lengths = self._cast(*torch.broadcast_tensors(*rays))
        return torch.where(lengths >= 0, lengths.clamp_max(limit), limit)


def _showing(model: mujoco.MjModel, geoms: np.ndarray) -> mujoco.MjModel:
    model = copy.copy(model)
    model.geom_group = ~geoms
    return model
