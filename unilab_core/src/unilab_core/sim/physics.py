"""A backend whose writes are gathered and committed once, before the next read or step."""

import mujoco
import torch
from torch import Tensor

from unilab_core.masks import assign, select
from unilab_core.sim.backend import Backend, SimState


class Physics:
    def __init__(self, backend: Backend, model: mujoco.MjModel) -> None:
        self.backend = backend
        self.model = model
        self.control = backend.control
        self.default_qpos = self.floats(model.qpos0)
        self._written: Tensor | None = None

    def floats(self, values: object) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self.backend.device)

    def indices(self, values: object) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self.backend.device)

    @property
    def state(self) -> SimState:
        self._commit()
        return self.backend.state

    @property
    def coordinates(self) -> SimState:
        """The state, of which only `qpos` and `qvel` are sure to be current."""
        return self.backend.state

    def step(self, substeps: int) -> None:
        self._commit()
        self.backend.step(substeps)

    def write(self, buffer: Tensor, columns: Tensor, value: Tensor, mask: Tensor | None) -> None:
        """Set `columns` of `coordinates.qpos` or `.qvel` in the masked worlds."""
        if mask is None:
            mask = torch.ones_like(self.backend.state.diverged)
        value = torch.as_tensor(value, dtype=buffer.dtype, device=buffer.device)
        buffer[:, columns] = select(mask, value, buffer[:, columns])
        self._mark(mask)

    def reset(self, mask: Tensor) -> None:
        self.backend.clear(mask)
        state, control = self.backend.state, self.control
        assign(state.qpos, mask, self.default_qpos)
        sensed = (state.qvel, state.contact_force_w, state.contact_pos_w, state.diverged)
        for buffer in (*sensed, control.ctrl, control.joint_effort, control.body_wrench_w):
            assign(buffer, mask, 0)
        self._mark(mask)

    def _mark(self, mask: Tensor) -> None:
        self._written = mask.clone() if self._written is None else self._written | mask

    def _commit(self) -> None:
        if self._written is not None:
            self.backend.commit(self._written)
            self._written = None
