"""The simulation layer: scenes, entities, sensors and the backend contract."""

from unilab_core.sim.app import Renderer, SimApp
from unilab_core.sim.assets import copy_model
from unilab_core.sim.backend import Backend, BackendSpec, SimControl, SimParameters, SimState
from unilab_core.sim.cfg import ContactSensorCfg, EntityCfg, RenderCfg, SceneCfg, Servo, SimCfg
from unilab_core.sim.confinement import within_run
from unilab_core.sim.drives import Drive, drive_of
from unilab_core.sim.entity import Entity
from unilab_core.sim.loading import load_model
from unilab_core.sim.notices import ModelWarning
from unilab_core.sim.scene import Scene
from unilab_core.sim.shapes import geom_mesh

__all__ = [
    "Backend",
    "BackendSpec",
    "ContactSensorCfg",
    "Drive",
    "Entity",
    "EntityCfg",
    "ModelWarning",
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
    "copy_model",
    "drive_of",
    "geom_mesh",
    "load_model",
    "within_run",
]
