"""The simulation layer: scenes, entities, sensors and the backend contract."""

from unilab_core.sim.app import Renderer, SimApp
from unilab_core.sim.backend import Backend, BackendSpec, SimControl, SimParameters, SimState
from unilab_core.sim.cfg import ContactSensorCfg, EntityCfg, RenderCfg, SceneCfg, Servo, SimCfg
from unilab_core.sim.entity import Entity
from unilab_core.sim.scene import Scene
from unilab_core.sim.shapes import geom_mesh

__all__ = [
    "Backend",
    "BackendSpec",
    "ContactSensorCfg",
    "Entity",
    "EntityCfg",
    "RenderCfg",
    "Renderer",
    "Scene",
    "SceneCfg",
    "Servo",
    "SimApp",
    "SimCfg",
    "SimControl",
    "SimParameters",
    "SimState",
    "geom_mesh",
]
