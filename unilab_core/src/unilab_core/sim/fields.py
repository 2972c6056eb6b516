"""Any one array of the model, with its own values in each world."""

from collections.abc import Sequence

from torch import Tensor

from unilab_core.errors import UserError
from unilab_core.masks import select
from unilab_core.sim.model.fields import values_of
from unilab_core.sim.model.notices import announce
from unilab_core.sim.physics import Physics


class ModelField:
    """Chosen rows and columns of an `MjModel` field, in MuJoCo's units and frames."""

    nominal: Tensor
    """The model's own values, (rows, columns)."""
    least: float
    """The smallest of them, which can be read without waiting for a GPU."""

    def __init__(
        self, physics: Physics, field: str, rows: Sequence[int], columns: Sequence[int] | None
    ) -> None:
        self._physics, self._field = physics, field
        values = values_of(physics.model, field)
        width = values.shape[1]
        columns = range(width) if columns is None else columns
        if not columns or not all(type(c) is int and 0 <= c < width for c in columns):
            raise UserError(f"{field} has the columns 0 to {width - 1}, not {list(columns)}.")
        self._rows, self._columns = physics.indices(rows)[:, None], physics.indices(columns)
        nominal = values[list(rows)][:, list(columns)]
        self.nominal = physics.floats(nominal)
        self.least = float(nominal.min())
        self._scaling_is_idle = not nominal.any()

    @property
    def values(self) -> Tensor:
        """Before any scaling of mass or of motor strength, (num_envs, rows, columns)."""
        return self._physics.variation.values(self._field)[:, self._rows, self._columns]

    def scale(self, factors: Tensor, mask: Tensor | None = None) -> None:
        """Write `nominal` × `factors`. It warns, once, if `nominal` is all zero."""
        if self._scaling_is_idle:
            self._scaling_is_idle = False
            announce(
                f"{self._field} is 0 in the model, so scaling does nothing. Add to it instead."
            )
        self.write(self.nominal * self._physics.floats(factors), mask)

    def write(self, values: Tensor, mask: Tensor | None = None) -> None:
        """Set `values` in the masked worlds, or in all. They survive resets."""
        physics, mask = self._physics, self._physics.worlds(mask)
        whole, chosen = physics.variation.values(self._field), (self._rows, self._columns)
        whole[:, *chosen] = select(mask, physics.floats(values), whole[:, *chosen])
        physics.variation.note_values(self._field)
        physics.mark(mask)
