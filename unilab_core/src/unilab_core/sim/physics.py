"""The layer between views and a backend: batched writes, and per-env model values."""

from collections import Counter
from collections.abc import Sequence

import mujoco
import torch
from torch import Tensor

from unilab_core.errors import UserError, unknown
from unilab_core.masks import EnvIds, as_mask, assign, select
from unilab_core.sim.backends.base import Backend, SimState
from unilab_core.sim.model.loading import warn_about_model
from unilab_core.sim.model.parts import SHAPE_FIELDS, field_values
from unilab_core.sim.model.variants import VariantTable, check_variant_range


class Physics:
    """A backend whose writes are gathered, and committed once before the next read or step."""

    def __init__(self, backend: Backend, model: mujoco.MjModel) -> None:
        self.backend, self.model = backend, model
        self.control = backend.control
        # Writes go straight to these two, so they can be read without a commit.
        self.qpos, self.qvel = backend.state.qpos, backend.state.qvel
        self.default_qpos = self.floats(model.qpos0.copy())
        self.default_ctrl = self.floats([0.0] * model.nu)
        self.fields = PerEnvFields(backend, model)
        self.encoder_bias: Tensor | None = None
        """The bias of each coordinate's encoder, (num_envs, nq), or None while there is none."""
        self._dirty: Tensor | None = None

    def floats(self, values: object) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self.backend.device)

    def indices(self, values: object) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self.backend.device)

    def env_mask(self, envs: EnvIds) -> Tensor:
        if isinstance(envs, Tensor) and envs.dtype == torch.bool:
            return envs
        return as_mask(envs, self.backend.num_envs, self.backend.device)

    @property
    def state(self) -> SimState:
        """The backend's state, with every write so far committed."""
        self.commit()
        return self.backend.state

    def write(self, buffer: Tensor, columns: Tensor, value: Tensor, mask: Tensor | None) -> None:
        """Set `columns` of a per-env buffer in the masked envs, to be committed later."""
        mask = self.env_mask(mask)
        buffer[:, columns] = select(mask, self.floats(value), buffer[:, columns])
        self.mark_dirty(mask)

    def write_field(
        self, field: str, rows: Tensor, columns: int | slice, value: Tensor, mask: Tensor | None
    ) -> None:
        """Set some rows and columns of a model's field in the masked envs."""
        self.write(self.fields.values(field)[..., columns], rows, value, mask)
        self.fields.mark_written(field)

    def reset(self, mask: Tensor) -> None:
        """Put the masked envs at rest in the default pose, with the default controls."""
        self.backend.clear(mask)
        state, control = self.backend.state, self.control
        assign(state.qpos, mask, self.default_qpos)
        assign(control.ctrl, mask, self.default_ctrl)
        sensed = (state.qvel, state.contact_force_w, state.contact_pos_w, state.diverged)
        for buffer in (*sensed, control.joint_effort, control.body_wrench_w):
            assign(buffer, mask, 0)
        self.mark_dirty(mask)

    def mark_dirty(self, mask: Tensor) -> None:
        self._dirty = mask.clone() if self._dirty is None else self._dirty | mask

    def commit(self) -> None:
        """Pass every write so far on to the backend."""
        if self._dirty is not None:
            self.fields.apply(self._dirty)
            self.backend.commit(self._dirty)
            self._dirty = None


class PerEnvFields:
    """Each env's own values of `MjModel` fields, and the mass and strength scales on top.

    A field is stored only once it is asked for, and goes to the backend only once it is written.
    """

    def __init__(self, backend: Backend, model: mujoco.MjModel) -> None:
        self._backend, self._model = backend, model
        self._values: dict[str, Tensor] = {}
        self._scales: dict[str, Tensor] = {}
        self._pending: set[str] = set()
        self.write_counts: Counter[str] = Counter()
        """The number of writes to each field, by which a copy can tell that it is stale."""

    def require(self, field: str) -> None:
        """Refuse a field that the backend cannot vary."""
        if field not in self._backend.variable_fields:
            raise UserError(
                f"{type(self._backend).__name__} cannot vary this between envs. "
                + unknown("field", str(field), self._backend.variable_fields)
            )

    def current(self, field: str, rows: Tensor, nominal: Tensor) -> Tensor:
        """Return each env's values of these rows, or `nominal` if the field has never varied."""
        varied = self._values.get(field)
        return nominal if varied is None else varied.index_select(1, rows)

    def values(self, field: str) -> Tensor:
        """Return the unscaled field, (num_envs, rows, columns).

        Call `mark_written` after a write.
        """
        if field not in self._values:
            if not (self._backend.varies_shapes and field in SHAPE_FIELDS):
                self.require(field)
            nominal = torch.from_numpy(field_values(self._model, field)).float()
            self._values[field] = nominal.to(self._backend.device).repeat(
                self._backend.num_envs, 1, 1
            )
        return self._values[field]

    def mark_written(self, field: str) -> None:
        self.write_counts[field] += 1
        self._pending.add(field)

    def scale(self, field: str) -> Tensor:
        """Return the scale of mass or strength for each row, (num_envs, rows), to be written."""
        if field not in self._scales:
            self._scales[field] = torch.ones_like(self.values(field)[..., 0])
        self._pending.add(field)
        return self._scales[field]

    def apply(self, mask: Tensor) -> None:
        """Pass the written fields to the backend. All writes were in the masked envs."""
        if self._pending:
            fields = {field: self._scaled(field) for field in sorted(self._pending)}
            self._backend.apply_fields(mask, fields)
        self._pending.clear()

    def _scaled(self, field: str) -> Tensor:
        values = self.values(field)
        return values * self._scales[field][..., None] if field in self._scales else values


class ModelField:
    """Rows and columns of an `MjModel` field, with their own values in each env.

    `Entity.field` returns it. Values have MuJoCo's units and frames.
    """

    nominal: Tensor
    """The model's own values, (rows, columns)."""
    nominal_min: float
    """The smallest nominal value, which can be read without waiting for a GPU."""

    def __init__(
        self, physics: Physics, field: str, rows: Sequence[int], columns: Sequence[int] | None
    ) -> None:
        self._physics, self._field = physics, field
        values = field_values(physics.model, field)
        width = values.shape[1]
        columns = range(width) if columns is None else columns
        if not columns or not all(type(c) is int and 0 <= c < width for c in columns):
            raise UserError(f"{field} has the columns 0 to {width - 1}, not {list(columns)}.")
        self._rows, self._columns = physics.indices(rows)[:, None], physics.indices(columns)
        nominal = values[list(rows)][:, list(columns)]
        self.nominal = physics.floats(nominal)
        self.nominal_min = float(nominal.min())
        self._warn_on_scaling = not nominal.any()

    @property
    def values(self) -> Tensor:
        """Each env's values before any scaling of mass or strength, (num_envs, rows, columns)."""
        return self._physics.fields.values(self._field)[:, self._rows, self._columns]

    def scale(self, factors: Tensor, mask: Tensor | None = None) -> None:
        """Set the values to `nominal` × `factors`. It warns once if `nominal` is all zero."""
        if self._warn_on_scaling:
            self._warn_on_scaling = False
            warn_about_model(
                f"{self._field} is 0 in the model, so scaling does nothing. Add to it instead."
            )
        self.write(self.nominal * self._physics.floats(factors), mask)

    def write(self, values: Tensor, mask: Tensor | None = None) -> None:
        """Set the values in the masked envs, or in all. They survive resets."""
        physics, mask = self._physics, self._physics.env_mask(mask)
        field, index = physics.fields.values(self._field), (self._rows, self._columns)
        field[:, *index] = select(mask, physics.floats(values), field[:, *index])
        physics.fields.mark_written(self._field)
        physics.mark_dirty(mask)


class Variants:
    """The variant of an entity that each env has. `Entity.variants` returns it.

    Variant 0 is the entity's `model`. Env i starts with variant i, modulo their count.
    """

    count: int
    """The number of variants, including the entity's own model."""
    index: Tensor
    """Each env's variant, (num_envs,). Change it with `choose`."""

    def __init__(self, physics: Physics, table: VariantTable) -> None:
        backend = physics.backend
        if not backend.varies_shapes:
            raise UserError(
                f"{type(backend).__name__} gives every env one model, so an entity cannot have "
                "`variants`. Use the mujoco backend."
            )
        self._physics, self.count = physics, table.count
        self.index = torch.arange(backend.num_envs, device=backend.device) % table.count
        self._fields = {
            field: (physics.indices(rows), physics.floats(table.values[field].astype(float)))
            for field, rows in table.rows.items()
        }
        self._write(self.index, physics.env_mask(None))
        differing = {field: table.differing(field) for field in table.rows}
        self._fields = {
            field: (rows[differing[field]], values[:, differing[field]])
            for field, (rows, values) in self._fields.items()
            if differing[field].any()
        }

    def choose(self, index: Tensor | int, mask: Tensor | None = None) -> None:
        """Give the masked envs, or all, these variants. They survive resets.

        Call it as an episode starts. A mass scale stays, and multiplies the new variant's masses. A
        friction that was set stays too.
        """
        mask = self._physics.env_mask(mask)
        chosen = select(mask, index, self.index)
        if chosen.is_cpu:
            check_variant_range(self.count, int(chosen.min()), int(chosen.max()))
        self._write(chosen, mask, keep_friction=True)
        self.index.copy_(chosen)

    def _write(self, chosen: Tensor, mask: Tensor, keep_friction: bool = False) -> None:
        physics = self._physics
        for field, (rows, values) in self._fields.items():
            current, new = physics.fields.values(field), values[chosen]
            if keep_friction and field == "geom_friction":
                new = new.where(current[:, rows] == values[self.index], current[:, rows])
            physics.write_field(field, rows, slice(None), new, mask)
