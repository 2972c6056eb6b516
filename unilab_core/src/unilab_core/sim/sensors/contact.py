"""Contact sensors."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import mujoco
import torch
from torch import Tensor

from unilab_core.errors import UserError, unknown
from unilab_core.masks import assign
from unilab_core.sim.model.cfg import ContactSensorCfg, Names
from unilab_core.sim.model.naming import match, parts_of
from unilab_core.sim.physics import Physics


@dataclass(frozen=True)
class SensedPairs:
    """Every sensed body against every other body, body-major."""

    body_names: tuple[str, ...]
    ids: list[tuple[int, int | None]]

    @classmethod
    def of(cls, cfg: ContactSensorCfg, model: mujoco.MjModel, entities: Collection[str]) -> Self:
        def bodies(entity: str, names: Names) -> dict[str, int]:
            if entity not in entities:
                raise UserError(unknown("entity", entity, entities))
            found = match("body", parts_of(model, entity, "body"), names)
            if not found:
                raise UserError(f"Entity {entity!r} has no body; put its geoms in one.")
            return found

        sensed = bodies(cfg.entity, cfg.bodies)
        others = [None] if cfg.other is None else bodies(cfg.other, cfg.other_bodies).values()
        return cls(tuple(sensed), [(body, other) for body in sensed.values() for other in others])


class ContactSensor:
    """Tensors are (num_envs, bodies, others, 3); with no `other` entity, `others` is 1.

    Without contact, and after a reset, they are zero.
    """

    body_names: tuple[str, ...]
    """The sensed bodies, in the order of the tensors' second axis."""

    def __init__(self, physics: Physics, body_names: tuple[str, ...], columns: list[int]) -> None:
        self.body_names = body_names
        self._state, self._columns = physics.backend.state, physics.indices(columns)

    @property
    def force_w(self) -> Tensor:
        """Net force on the sensed body, friction included, in N."""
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
