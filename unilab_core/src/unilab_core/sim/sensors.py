"""Contact sensors."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import mujoco
from torch import Tensor

from unilab_core.errors import UserError, unknown
from unilab_core.sim.cfg import ContactSensorCfg, Names
from unilab_core.sim.compose import match, parts_of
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

    def __init__(self, physics: Physics, pairs: SensedPairs, first_pair: int) -> None:
        self.body_names = pairs.body_names
        state, span = physics.backend.state, slice(first_pair, first_pair + len(pairs.ids))
        shape = (len(pairs.body_names), -1)
        self._force = state.contact_force_w[:, span].unflatten(1, shape)
        self._pos = state.contact_pos_w[:, span].unflatten(1, shape)

    @property
    def force_w(self) -> Tensor:
        """Net force on the sensed body in the last substep, friction included, in N."""
        return self._force.clone()

    @property
    def pos_w(self) -> Tensor:
        """The mean of the contact points, weighted by their forces, in metres."""
        return self._pos.clone()
