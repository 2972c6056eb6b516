"""A backend whose writes are gathered and committed once, before the next read or step."""

import mujoco
import torch
from torch import Tensor

from unilab_core.contracts.backend import Backend, SimState
from unilab_core.masks import EnvIds, as_mask, assign, select
from unilab_core.sim.variation import Variation


class Physics:
    def __init__(self, backend: Backend, model: mujoco.MjModel) -> None:
        self.backend = backend
        self.model = model
        self.control = backend.control
        self.parameters = backend.parameters
        self.default_qpos = self.floats(model.qpos0.copy())
        self.default_ctrl = self.floats([0.0] * model.nu)
        self._written: Tensor | None = None
        self.variation = Variation(backend, model)
        self.encoder_bias: Tensor | None = None
        """What each coordinate's encoder adds, (num_envs, nq), once any has a bias."""

    def floats(self, values: object) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self.backend.device)

    def indices(self, values: object) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self.backend.device)

    @property
    def state(self) -> SimState:
        self.commit()
        return self.backend.state

    @property
    def coordinates(self) -> SimState:
        """The state, of which only `qpos` and `qvel` are sure to be current."""
        return self.backend.state

    def step(self, substeps: int, coordinates_suffice: bool = False) -> None:
        self.commit()
        self.backend.coordinates_suffice = coordinates_suffice
        try:
            self.backend.step(substeps)
        finally:
            self.backend.coordinates_suffice = False

    def write(self, buffer: Tensor, columns: Tensor, value: Tensor, mask: Tensor | None) -> None:
        """Set `columns` of `coordinates.qpos` or `.qvel` in the masked worlds."""
        mask = self.worlds(mask)
        buffer[:, columns] = select(mask, self.floats(value), buffer[:, columns])
        self.mark(mask)

    def write_parameter(
        self, buffer: Tensor, columns: Tensor, value: Tensor, mask: Tensor | None
    ) -> None:
        """As `write`, for one of `parameters`."""
        self.write(buffer, columns, value, mask)
        self.variation.note_parameter(buffer)

    def worlds(self, mask: EnvIds) -> Tensor:
        if isinstance(mask, Tensor) and mask.dtype == torch.bool:
            return mask
        return as_mask(mask, self.backend.num_envs, self.backend.device)

    def reset(self, mask: Tensor) -> None:
        self.backend.clear(mask)
        state, control = self.backend.state, self.control
        assign(state.qpos, mask, self.default_qpos)
        assign(control.ctrl, mask, self.default_ctrl)
        sensed = (state.qvel, state.contact_force_w, state.contact_pos_w, state.diverged)
        for buffer in (*sensed, control.joint_effort, control.body_wrench_w):
            assign(buffer, mask, 0)
        self.mark(mask)

    def commit(self) -> None:
        """Pass every write so far on to the backend."""
        if self._written is not None:
            self.variation.apply(self._written)
            self.backend.commit(self._written)
            self._written = None

    def mark(self, mask: Tensor) -> None:
        self._written = mask.clone() if self._written is None else self._written | mask

    def applied_effort(self) -> Tensor:
        self.commit()
        return self.backend.applied_effort()
