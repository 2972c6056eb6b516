"""Contact sensors."""

import torch
from torch import Tensor

from unilab_core.masks import assign
from unilab_core.sim.physics import Physics


class ContactSensor:
    """Tensors are (num_envs, bodies, others, 3); with no `other` entity, `others` is 1.

    Without contact, and after a reset, they are zero.
    """

    body_names: tuple[str, ...]
    """The sensed bodies or geoms, along the second axis. If `merged`, their entity's name."""

    def __init__(self, physics: Physics, body_names: tuple[str, ...], columns: list[int]) -> None:
        self.body_names = body_names
        self._state, self._columns = physics.backend.state, physics.indices(columns)

    @property
    def force_w(self) -> Tensor:
        """Net force on the sensed part, friction included, in N."""
        return self._read(self._state.contact_force_w)

    @property
    def pos_w(self) -> Tensor:
        """The mean of the contact points, weighted by their forces, in metres."""
        return self._read(self._state.contact_pos_w)

    def _read(self, pairs: Tensor) -> Tensor:
        return pairs.index_select(1, self._columns).unflatten(1, (len(self.body_names), -1))


class AccumulatingSensor(ContactSensor):
    """Gives means over the substeps of the last step."""

    def __init__(self, physics: Physics, body_names: tuple[str, ...], columns: list[int]) -> None:
        super().__init__(physics, body_names, columns)
        self._force, self._moment = super().force_w, super().pos_w
        self._weight = self._force[..., :1].clone()

    @property
    def force_w(self) -> Tensor:
        return self._force.clone()

    @property
    def pos_w(self) -> Tensor:
        return self._moment / self._weight.clamp_min(1e-12)

    def add_substep(self, share: float) -> None:
        force = share * super().force_w
        size = torch.linalg.vector_norm(force, dim=-1, keepdim=True)
        self._force += force
        self._moment += size * super().pos_w
        self._weight += size

    def clear(self, mask: Tensor) -> None:
        for total in (self._force, self._moment, self._weight):
            assign(total, mask, 0)
