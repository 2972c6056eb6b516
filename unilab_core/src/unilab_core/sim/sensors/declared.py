"""The sensors that an entity's model declares in its `<sensor>` section."""

from collections.abc import Mapping

from torch import Tensor

from unilab_core.errors import UserError
from unilab_core.sim.model.options import read_option
from unilab_core.sim.physics import Physics


class Sensors:
    """Readings in MuJoCo's units and frames, cut off at `cutoff`, and without `noise`.

    Those that depend on positions and velocities alone describe the present. Those that need
    forces or accelerations describe the start of the last substep, under the controls that it
    applied. Until an episode's first step they describe the present, as `mj_forward` does.
    """

    names: tuple[str, ...]
    """The sensors' names in the entity's own model."""
    sizes: tuple[int, ...]
    """How many of the `values` each has."""

    def __init__(self, physics: Physics, ids: Mapping[str, int]) -> None:
        if not ids:
            raise UserError("No sensor is chosen. A model declares its own in <sensor>.")
        if "sensor" in read_option(physics.model.opt)["disable"]:
            raise UserError("A model's sensors need the flag `sensor`, which SimCfg disables.")
        self._physics = physics
        self.names = tuple(ids)
        self.sizes = tuple(physics.model.sensor_dim[list(ids.values())].tolist())
        physics.commit()
        self._read = physics.backend.sensor_reader(list(ids.values()))

    @property
    def values(self) -> Tensor:
        """One sensor's after another's, (num_envs, sum of sizes)."""
        self._physics.commit()
        return self._read()
