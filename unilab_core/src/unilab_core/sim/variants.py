"""Which of an entity's models each world has."""

import torch
from torch import Tensor

from unilab_core.errors import UserError
from unilab_core.masks import select
from unilab_core.sim.model.variants import VariantTable, require_among
from unilab_core.sim.physics import Physics


class Variants:
    """Variant 0 is the entity's `model`. World i starts with variant i, modulo their count."""

    count: int
    """How many there are, with the entity's own model."""
    index: Tensor
    """Each world's variant, (num_envs,). Change it with `choose`."""

    def __init__(self, physics: Physics, table: VariantTable) -> None:
        backend = physics.backend
        if not backend.varies_shapes:
            raise UserError(
                f"{type(backend).__name__} gives every world one model, so an entity cannot have "
                "`variants`. Use the mujoco backend."
            )
        self._physics, self.count = physics, table.count
        self.index = torch.arange(backend.num_envs, device=backend.device) % table.count
        self._fields = {
            field: (physics.indices(rows), physics.floats(table.values[field].astype(float)))
            for field, rows in table.rows.items()
        }
        self._write(self.index, physics.worlds(None))
        differing = {field: table.differing(field) for field in table.rows}
        self._fields = {
            field: (rows[differing[field]], values[:, differing[field]])
            for field, (rows, values) in self._fields.items()
            if differing[field].any()
        }

    def choose(self, index: Tensor | int, mask: Tensor | None = None) -> None:
        """Give the masked worlds, or all, these variants. They last over resets.

        Do it as an episode starts. A mass scale stays, and multiplies the new variant's masses. A
        friction that was set stays too.
        """
        mask = self._physics.worlds(mask)
        chosen = select(mask, index, self.index)
        if chosen.is_cpu:
            require_among(self.count, int(chosen.min()), int(chosen.max()))
        self._write(chosen, mask, keep_what_was_set=True)
        self.index.copy_(chosen)

    def _write(self, chosen: Tensor, mask: Tensor, keep_what_was_set: bool = False) -> None:
        physics = self._physics
        for field, (rows, values) in self._fields.items():
            whole, wanted = physics.variation.values(field), values[chosen]
            if keep_what_was_set and field == "geom_friction":
                wanted = wanted.where(whole[:, rows] == values[self.index], whole[:, rows])
            physics.write(whole, rows, wanted, mask)
            physics.variation.note_values(field)
