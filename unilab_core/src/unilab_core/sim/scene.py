"""Entities and sensors on a running backend."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from torch import Tensor

from unilab_core import plugins
from unilab_core.errors import UserError, located, unknown
from unilab_core.masks import as_mask
from unilab_core.sim.backend import Backend, BackendSpec, SimState
from unilab_core.sim.cfg import SceneCfg, SimCfg
from unilab_core.sim.compose import compose
from unilab_core.sim.entity import Entity
from unilab_core.sim.physics import Physics
from unilab_core.sim.sensors import ContactSensor, SensedPairs

Part = TypeVar("Part")


class Scene:
    """`num_envs` independent copies of a composed model. `scene["name"]` is an entity."""

    def __init__(
        self,
        cfg: SceneCfg,
        sim: SimCfg = SimCfg(),
        num_envs: int = 1,
        backend: str = "mujoco",
        threads: int = 0,
    ) -> None:
        build_backend = plugins.resolve("unilab_backends", backend)
        mjspec, self.model = compose(cfg, sim)
        sensed = {}
        for name, sensor in cfg.sensors.items():
            with located(f"sensor {name!r}"):
                sensed[name] = SensedPairs.of(sensor, self.model, cfg.entities)
        pairs = [pair for group in sensed.values() for pair in group.ids]
        self.backend: Backend = build_backend(
            BackendSpec(mjspec, self.model, pairs, sim, num_envs, threads)
        )
        self.num_envs, self.device = num_envs, self.backend.device
        self._physics = Physics(self.backend, self.model)
        self.entities = {
            name: Entity(name, entity, self._physics) for name, entity in cfg.entities.items()
        }
        self._sensors: dict[str, ContactSensor] = {}
        first_pair = 0
        for name, group in sensed.items():
            self._sensors[name] = ContactSensor(self._physics, group, first_pair)
            first_pair += len(group.ids)
        self.reset()

    def __getitem__(self, name: str) -> Entity:
        return _look_up("entity", name, self.entities)

    def sensor(self, name: str) -> ContactSensor:
        return _look_up("sensor", name, self._sensors)

    @property
    def state(self) -> SimState:
        """The backend's state, with every write so far taken into account. Read-only."""
        return self._physics.state

    def step(self, substeps: int = 1, feedback: Callable[[], None] | None = None) -> None:
        """Advance physics. `feedback` runs before each substep; without it there is one call."""
        if feedback is None:
            self._physics.step(substeps)
            return
        for _ in range(substeps):
            feedback()
            self._physics.step(1)

    def reset(self, mask: Tensor | None = None) -> None:
        """Put the masked worlds at rest in their default pose, with no controls or contacts."""
        self._physics.reset(as_mask(None, self.num_envs, self.device) if mask is None else mask)

    def close(self) -> None:
        self.backend.close()


def _look_up(kind: str, name: str, parts: Mapping[str, Part]) -> Part:
    if name not in parts:
        raise UserError(unknown(kind, name, parts))
    return parts[name]
