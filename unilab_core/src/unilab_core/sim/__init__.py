"""The simulation layer: scenes, entities, sensors and the backend contract."""

from unilab_core.sim.backend import Backend, BackendSpec, SimControl, SimState
from unilab_core.sim.cfg import ContactSensorCfg, EntityCfg, SceneCfg, SimCfg
from unilab_core.sim.entity import Entity
from unilab_core.sim.scene import Scene

__all__ = [
    "Backend",
    "BackendSpec",
    "ContactSensorCfg",
    "Entity",
    "EntityCfg",
    "Scene",
    "SceneCfg",
    "SimCfg",
    "SimControl",
    "SimState",
]
