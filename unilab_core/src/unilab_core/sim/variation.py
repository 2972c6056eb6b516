"""Each world's own model values, kept apart by cause and combined for the backend."""

from collections import Counter

import mujoco
import torch
from torch import Tensor

from unilab_core.contracts.backend import Backend
from unilab_core.errors import UserError, unknown
from unilab_core.sim.model.fields import SHAPE_FIELDS, values_of


class Variation:
    """A field is its own values, times the scale of mass or of strength that bears on it.

    Nothing is stored for a field until it is asked for, and a field goes to the backend only when
    it has been written.
    """

    def __init__(self, backend: Backend, model: mujoco.MjModel) -> None:
        self._backend, self._model = backend, model
        self._values: dict[str, Tensor] = {}
        self._factors: dict[str, Tensor] = {}
        self._stale: set[str] = set()
        self.writes: Counter[str] = Counter()
        """How often each field has been written, for what keeps a copy of it."""
        parameters = backend.parameters
        self._scales_mass = parameters.mass_scale
        self._bodies, self._rows = (
            torch.tensor(list(ids), dtype=torch.long, device=backend.device)
            for ids in (backend.body_rows, backend.body_rows.values())
        )
        # The columns that `parameters` holds, which stay the one place where they are kept.
        self._in_parameters = {
            "geom_friction": (parameters.friction, slice(0, 1)),
            "actuator_gainprm": (parameters.actuator_gain, slice(0, 1)),
            "actuator_biasprm": (parameters.actuator_bias, slice(1, 3)),
        }

    def require(self, field: str) -> None:
        """Refuse a field that the backend cannot vary."""
        if field not in self._backend.variable_fields:
            raise UserError(
                f"{type(self._backend).__name__} cannot vary this between worlds. "
                + unknown("field", str(field), self._backend.variable_fields)
            )

    def current(self, field: str, rows: Tensor, nominal: Tensor) -> Tensor:
        """Each world's values of these rows or, if none was ever written, their `nominal` ones."""
        varied = self._values.get(field)
        return nominal if varied is None else varied.index_select(1, rows)

    def values(self, field: str) -> Tensor:
        """The field's own values, (num_envs, rows, columns). Call `note_values` after a write."""
        if field not in self._values:
            if not (self._backend.varies_shapes and field in SHAPE_FIELDS):
                self.require(field)
            nominal = torch.from_numpy(values_of(self._model, field)).float()
            self._values[field] = nominal.to(self._backend.device).repeat(
                self._backend.num_envs, 1, 1
            )
        values = self._values[field]
        if field in self._in_parameters:
            held, columns = self._in_parameters[field]
            values[..., columns] = held.view_as(values[..., columns])
        return values

    def note_values(self, field: str) -> None:
        if field in self._in_parameters:
            held, columns = self._in_parameters[field]
            held.copy_(self._values[field][..., columns].reshape(held.shape))
        self.writes[field] += 1
        self._stale.add(field)

    def strength(self, field: str) -> Tensor:
        """The motors' factor on each row of the field, (num_envs, rows), to be written."""
        if field not in self._factors:
            self._factors[field] = torch.ones_like(self.values(field)[..., 0])
        self._stale.add(field)
        return self._factors[field]

    def note_parameter(self, buffer: Tensor) -> None:
        """`buffer`, one of the backend's `parameters`, was written."""
        if buffer is self._scales_mass:
            self._stale.update(("body_mass", "body_inertia"))
        self._stale.update(
            name for name, (held, _) in self._in_parameters.items() if held is buffer
        )

    def apply(self, mask: Tensor) -> None:
        """Give the backend what was written, all of it in the masked worlds."""
        if self._stale and self._values:
            fields = {field: self._combined(field) for field in sorted(self._stale)}
            self._backend.apply_fields(mask, fields)
        elif self._stale:
            self._backend.apply_parameters(mask)
        self._stale.clear()

    def _combined(self, field: str) -> Tensor:
        values = self.values(field)
        if field in ("body_mass", "body_inertia"):
            values = values.clone()
            values[:, self._bodies] *= self._scales_mass[:, self._rows, None]
        if field in self._factors:
            values = values * self._factors[field][..., None]
        return values
