"""Chosen actuators of an entity, whatever they act on."""

from collections.abc import Mapping

import numpy as np
from torch import Tensor

from unilab_core.sim.physics import Physics


class Actuators:
    """Tensors have a column for each input. Most actuators have one, and a `<pid>` has several."""

    names: tuple[str, ...]
    """The actuators' names in the entity's own model."""
    ids: list[int]
    """IDs in the scene's MuJoCo model."""
    inputs: tuple[str, ...]
    """Each column's name: its actuator's, or `name[0]`, `name[1]`, … where that has several."""
    ctrl_limits: Tensor
    """Lower and upper, infinite where there is none, (inputs, 2)."""

    def __init__(self, physics: Physics, ids: Mapping[str, int]) -> None:
        self._physics = physics
        self.names = tuple(ids)
        self.ids = list(ids.values())
        model, inputs, controls = physics.model, [], []
        for name, actuator in ids.items():
            count = model.actuator_ctrlnum[actuator]
            for index in range(count):
                inputs.append(name if count == 1 else f"{name}[{index}]")
                controls.append(model.actuator_ctrladr[actuator] + index)
        self.inputs = tuple(inputs)
        self._controls = physics.indices(controls)
        limited = model.actuator_ctrllimited[controls, None]
        self.ctrl_limits = physics.floats(
            np.where(limited, model.actuator_ctrlrange[controls], [-np.inf, np.inf])
        )

    @property
    def ctrl(self) -> Tensor:
        """The inputs as last set, before physics clamps them, (num_envs, inputs)."""
        return self._physics.control.ctrl.index_select(1, self._controls)

    def set_ctrl(self, ctrl: Tensor) -> None:
        """Set the raw inputs, as in MuJoCo, until overwritten or reset."""
        self._physics.control.ctrl[:, self._controls] = self._physics.floats(ctrl)
