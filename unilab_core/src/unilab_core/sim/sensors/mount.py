"""The body that carries a sensor."""

from typing import Self

from torch import Tensor

from unilab_core.errors import UserError, unknown
from unilab_core.sim.model.naming import parts_of
from unilab_core.sim.physics import Physics


class Mount:
    def __init__(self, physics: Physics, body: int) -> None:
        self.body = body
        self._physics, self._row = physics, physics.backend.body_rows.get(body)
        # The world body has no row.
        self._world = physics.floats([[0, 0, 0, 1, 0, 0, 0]]).repeat(physics.backend.num_envs, 1)

    @classmethod
    def named(cls, physics: Physics, entity: str, body: str) -> Self:
        bodies = parts_of(physics.model, entity, "body")
        if body not in bodies:
            raise UserError(unknown("body", body, bodies))
        return cls(physics, bodies[body])

    @property
    def pos_w(self) -> Tensor:
        if self._row is None:
            return self._world[:, :3]
        return self._physics.state.body_pos_w[:, self._row].clone()

    @property
    def quat_w(self) -> Tensor:
        if self._row is None:
            return self._world[:, 3:]
        return self._physics.state.body_quat_w[:, self._row].clone()
