"""Rays against a chosen part of the scene."""

import copy
from collections.abc import Callable

import mujoco
import numpy as np
import torch
from torch import Tensor

from unilab_core.sim.model.fields import values_of
from unilab_core.sim.physics import Physics

Field = Callable[[str], Tensor]
"""Gives a field of the model by its name, as (1 or num_envs, rows, columns)."""

_PLACING = ("body_pos", "body_quat", "jnt_pos", "geom_pos", "geom_quat")
_SHAPING = ("geom_type", "geom_size", "geom_dataid", "geom_rgba", "geom_matid")
_CHOOSING = ("geom_group", "geom_contype", "geom_conaffinity")


class Rays:
    """They meet each env's own geoms, of which `chosen` gives a mask, (1 or num_envs, geoms).

    As in `mj_ray`, they pass through what is invisible. If `solid` they do not, and planes have no
    edge, as for a contact.
    """

    def __init__(self, physics: Physics, chosen: Callable[[Field], Tensor], solid: bool) -> None:
        self._physics, self._chosen, self._solid = physics, chosen, solid
        model = copy.copy(physics.model)
        model.geom_group = ~chosen(self._nominal)[0].cpu().numpy()
        is_plane = model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE
        self._size_factors = physics.floats(~(is_plane[:, None] & solid))
        if solid:
            model.geom_matid, model.geom_rgba = -1, 1
            model.geom_size[is_plane] = 0
        self._cast = physics.backend.ray_caster(model)
        self._writes: dict[str, int] = {}

    def lengths(self, origins: Tensor, directions: Tensor, limit: float) -> Tensor:
        """In multiples of `directions`, up to `limit`: (num_envs, rays, 3) to (num_envs, rays)."""
        self._follow_the_envs()
        # A world that has diverged must not index a height field with NaN.
        rays = (part.nan_to_num(1.0, 1.0, 1.0) for part in (origins, directions))
        lengths = self._cast(*torch.broadcast_tensors(*rays))
        return torch.where(lengths >= 0, lengths.clamp_max(limit), limit)

    def _follow_the_envs(self) -> None:
        variation = self._physics.variation
        writes = {name: variation.writes[name] for name in (*_PLACING, *_SHAPING, *_CHOOSING)}
        changed = [name for name in writes if writes[name] != self._writes.get(name, 0)]
        ignored = (*_CHOOSING, "geom_rgba", "geom_matid") if self._solid else _CHOOSING
        fields = {name: variation.values(name) for name in changed if name not in ignored}
        if "geom_size" in fields:
            fields["geom_size"] = fields["geom_size"] * self._size_factors
        if set(changed) & set(_CHOOSING):
            hidden = ~self._chosen(self._own).expand(self._physics.backend.num_envs, -1)
            fields["geom_group"] = hidden.unsqueeze(-1).float()
        if fields:
            self._physics.backend.vary_rays(self._cast, fields)
        self._writes = writes

    def _nominal(self, name: str) -> Tensor:
        return self._physics.floats(values_of(self._physics.model, name)[np.newaxis])

    def _own(self, name: str) -> Tensor:
        variation = self._physics.variation
        return variation.values(name) if variation.writes[name] else self._nominal(name)
