"""The simulation: scenes, entities, sensors and the interface of a physics backend."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from unilab_core.files.paths import within_run
    from unilab_core.sim.app import RenderCfg, Renderer
    from unilab_core.sim.backends.base import (
        Backend,
        BackendSpec,
        SimControl,
        SimState,
    )
    from unilab_core.sim.bodies import Bodies, FreeRoot, Geoms, Sites
    from unilab_core.sim.cameras import Appearance, ColorCamera
    from unilab_core.sim.cores import usable_cores
    from unilab_core.sim.entity import Entity, Keyframe
    from unilab_core.sim.jacobians import Jacobian
    from unilab_core.sim.joints import Actuators, BallJoints, Joints
    from unilab_core.sim.model.actuators import Drive, SpeedLimit, actuators_on, drive_of
    from unilab_core.sim.model.cfg import (
        ColorCameraCfg,
        ContactSensorCfg,
        DepthCameraCfg,
        EntityCfg,
        HeightScannerCfg,
        PenetrationSensorCfg,
        SceneCfg,
        Servo,
        SimCfg,
        TerrainCfg,
    )
    from unilab_core.sim.model.loading import ModelWarning, copy_model, load_model, resolve_address
    from unilab_core.sim.model.parts import Names, geom_mesh
    from unilab_core.sim.physics import ModelField, Variants
    from unilab_core.sim.rays import DepthCamera, HeightScanner
    from unilab_core.sim.rendering import OffscreenRenderer
    from unilab_core.sim.scene import Scene
    from unilab_core.sim.sensors import ContactSensor, PenetrationSensor, Sensors
    from unilab_core.sim.terrain import Terrain
else:
    from unilab_core._lazy import lazy_exports

    __getattr__ = lazy_exports(__name__, __file__)

__all__ = [
    "Actuators",
    "Appearance",
    "Backend",
    "BackendSpec",
    "BallJoints",
    "Bodies",
    "ColorCamera",
    "ColorCameraCfg",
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
    "OffscreenRenderer",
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
