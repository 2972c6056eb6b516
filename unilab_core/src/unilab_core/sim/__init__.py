"""The simulation layer: scenes, entities, sensors and the backend contract."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from unilab_core.contracts.backend import (
        Backend,
        BackendSpec,
        SimControl,
        SimParameters,
        SimState,
        SpeedLimit,
    )
    from unilab_core.contracts.rendering import Renderer
    from unilab_core.sim.actuators import Actuators
    from unilab_core.sim.app import RenderCfg, SimApp
    from unilab_core.sim.entity import Entity
    from unilab_core.sim.fields import ModelField
    from unilab_core.sim.frames import Sites
    from unilab_core.sim.jacobians import Jacobian
    from unilab_core.sim.keyframes import Keyframe
    from unilab_core.sim.model.addresses import resolve_address
    from unilab_core.sim.model.assets import copy_model
    from unilab_core.sim.model.cfg import (
        ContactSensorCfg,
        EntityCfg,
        Names,
        PenetrationSensorCfg,
        SceneCfg,
        Servo,
        SimCfg,
    )
    from unilab_core.sim.model.confinement import within_run
    from unilab_core.sim.model.drives import Drive, actuators_on, drive_of
    from unilab_core.sim.model.loading import load_model
    from unilab_core.sim.model.notices import ModelWarning
    from unilab_core.sim.model.ray_cfg import DepthCameraCfg, HeightScannerCfg
    from unilab_core.sim.model.shapes import geom_mesh
    from unilab_core.sim.model.terrain.cfg import TerrainCfg
    from unilab_core.sim.scene import Scene
    from unilab_core.sim.sensors.contact import ContactSensor
    from unilab_core.sim.sensors.declared import Sensors
    from unilab_core.sim.sensors.depth import DepthCamera
    from unilab_core.sim.sensors.height import HeightScanner
    from unilab_core.sim.sensors.penetration import PenetrationSensor
    from unilab_core.sim.terrain import Terrain
    from unilab_core.sim.variants import Variants
    from unilab_core.sim.views import BallJoints, Bodies, FreeRoot, Geoms, Joints

__all__ = [
    "Actuators",
    "Backend",
    "BackendSpec",
    "BallJoints",
    "Bodies",
    "ContactSensor",
    "ContactSensorCfg",
    "DepthCamera",
    "DepthCameraCfg",
    "Drive",
    "Entity",
    "EntityCfg",
    "FreeRoot",
    "Geoms",
    "HeightScanner",
    "HeightScannerCfg",
    "Jacobian",
    "Joints",
    "Keyframe",
    "ModelField",
    "ModelWarning",
    "Names",
    "PenetrationSensor",
    "PenetrationSensorCfg",
    "RenderCfg",
    "Renderer",
    "Scene",
    "SceneCfg",
    "Sensors",
    "Servo",
    "SimApp",
    "SimCfg",
    "SimControl",
    "SimParameters",
    "SimState",
    "Sites",
    "SpeedLimit",
    "Terrain",
    "TerrainCfg",
    "Variants",
    "actuators_on",
    "copy_model",
    "drive_of",
    "geom_mesh",
    "load_model",
    "resolve_address",
    "within_run",
]

# Those that need no torch come first, so that a command which only reads models does not load it.
_HOMES = (
    *("sim.model.addresses", "sim.model.assets", "sim.model.cfg", "sim.model.drives"),
    *("sim.model.notices", "sim.model.ray_cfg", "sim.model.shapes", "contracts.backend"),
    *("contracts.rendering", "sim.app", "sim.scene", "sim.entity", "sim.views"),
)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in __all__:
            for home in _HOMES:
                members = vars(import_module(f"unilab_core.{home}"))
                if name in members:
                    return members[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
