"""The simulation layer: scenes, entities, sensors and the backend contract."""

from typing import TYPE_CHECKING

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
    from unilab_core.cores import usable_cores
    from unilab_core.sim.actuators import Actuators
    from unilab_core.sim.app import RenderCfg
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
else:
    from unilab_core.lazy import lazy_exports

    __getattr__ = lazy_exports(__name__, __file__)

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
    "usable_cores",
    "within_run",
]
