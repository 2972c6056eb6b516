"""The scene: entities and sensors on a running backend."""

import copy
import warnings
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any, TypeVar, overload

import mujoco
import torch

from unilab_core import plugins
from unilab_core.errors import UserError, located, look_up, unknown
from unilab_core.masks import EnvIds
from unilab_core.overlays import Ghost
from unilab_core.sim.backends.base import Backend, BackendSpec, SimState
from unilab_core.sim.cameras import Appearance, ColorCamera
from unilab_core.sim.entity import Entity, set_default_state
from unilab_core.sim.model.actuators import speed_limits
from unilab_core.sim.model.cfg import (
    ColorCameraCfg,
    EntityCfg,
    HeightScannerCfg,
    RaySensorCfg,
    SceneCfg,
    SimCfg,
)
from unilab_core.sim.model.compose import compose_with_variants
from unilab_core.sim.physics import Physics, Variants
from unilab_core.sim.rays import DepthCamera, HeightScanner
from unilab_core.sim.sensors import AccumulatingSensor, ContactSensor, SensorLayout
from unilab_core.sim.terrain import TERRAIN_ENTITY, Terrain, TerrainGenerator

SensorT = TypeVar("SensorT")
_STEPS_BETWEEN_OVERFLOW_CHECKS = 1000


class Scene:
    """`num_envs` independent simulations of one composed model. `scene["name"]` is an entity."""

    model: mujoco.MjModel
    """The composed model, in which a part is named `entity/part`. Do not modify it.

    It holds the first variant of an entity that has several.
    """
    backend: Backend
    """The physics engine."""
    num_envs: int
    """The number of parallel envs."""
    device: torch.device
    """The device of every tensor."""
    entities: dict[str, Entity]
    """The entities by name, in the order of the config."""
    cameras: dict[str, ColorCamera]
    """The colour cameras among the sensors, by name."""

    def __init__(
        self,
        cfg: SceneCfg,
        sim: SimCfg = SimCfg(),
        num_envs: int = 1,
        backend: str = "mujoco",
        threads: int = 0,
    ) -> None:
        build_backend = plugins.resolve("unilab_backends", backend)
        generator = None if cfg.terrain is None else TerrainGenerator(cfg.terrain)
        if generator is not None:
            if TERRAIN_ENTITY in cfg.entities:
                raise UserError(
                    f"The entity {TERRAIN_ENTITY!r} needs another name: the terrain has it."
                )
            cfg = replace(
                cfg, entities={**cfg.entities, TERRAIN_ENTITY: EntityCfg(generator.spec())}
            )
        self._mjspec, self.model, self._variant_tables = compose_with_variants(cfg, sim)
        layout = SensorLayout(cfg, sim, self.model)
        self.backend = build_backend(
            BackendSpec(
                self._mjspec,
                self.model,
                layout.body_pairs,
                sim,
                num_envs,
                threads,
                layout.geom_pairs,
                layout.tree_pairs,
            )
        )
        if limits := speed_limits(self.model, cfg):
            self.backend.limit_speeds(limits)
        self.num_envs, self.device = num_envs, self.backend.device

        self._physics = Physics(self.backend, self.model)
        set_default_state(self._physics, cfg.entities)
        self.entities = {
            name: Entity(name, entity, self._physics, self._variant_tables.get(name))
            for name, entity in cfg.entities.items()
        }
        self._terrain = None if generator is None else Terrain(generator, self.device)
        self._sensors = layout.build(self._physics)
        self._ray_cfgs = {n: s for n, s in cfg.sensors.items() if isinstance(s, RaySensorCfg)}
        for name, sensor in cfg.sensors.items():
            if isinstance(sensor, RaySensorCfg | ColorCameraCfg):
                with located(f"sensor {name!r}"):
                    self._sensors[name] = self._mounted_sensor(sensor)
        self.cameras = {n: s for n, s in self._sensors.items() if isinstance(s, ColorCamera)}
        self._accumulating = [
            s for s in self._sensors.values() if isinstance(s, AccumulatingSensor)
        ]
        self._all_envs = self._physics.env_mask(None)
        self._warned, self._steps = False, 0
        self.reset()

    def __getitem__(self, name: str | Entity) -> Entity:
        """Return the entity of that name. An entity is returned as it is."""
        return name if isinstance(name, Entity) else look_up("entity", name, self.entities)

    @overload
    def sensor(self, name: str) -> ContactSensor: ...
    @overload
    def sensor(self, name: str, kind: type[SensorT]) -> SensorT: ...
    def sensor(self, name: str, kind: type = object) -> Any:
        """Return the sensor of that name, checked to be of class `kind`."""
        if name not in self._sensors:
            raise UserError(
                f"{unknown('sensor', name, self._sensors)} Those are the scene's. "
                "A model's own <sensor> is read with `mdp.sensor` or `entity.sensors(name)`."
            )
        sensor = self._sensors[name]
        if not isinstance(sensor, kind):
            choices = [key for key, other in self._sensors.items() if isinstance(other, kind)]
            raise UserError(
                f"The sensor {name!r} is of class {type(sensor).__name__}, not {kind.__name__}. "
                f"Choices: {', '.join(choices) or 'none'}."
            )
        return sensor

    @property
    def terrain(self) -> Terrain:
        """The procedural terrain. It raises a `UserError` if the scene has none."""
        if self._terrain is None:
            raise UserError("The scene has no terrain. Give it SceneCfg(terrain=TerrainCfg()).")
        return self._terrain

    @cached_property
    def appearance(self) -> Appearance:
        """The lighting and the colours that the colour cameras see in each env."""
        return Appearance(self._physics)

    @property
    def state(self) -> SimState:
        """The backend's state, with every write so far taken into account. Do not modify it."""
        return self._physics.state

    @property
    def default_qpos(self) -> torch.Tensor:
        """A copy of the positions after a reset and before any event, (nq,)."""
        return self._physics.default_qpos.clone()

    @property
    def variants(self) -> dict[str, Variants]:
        """The `Variants` of each entity that has any, by the entity's name."""
        return {name: self[name].variants for name in self._variant_tables}

    def spec(self) -> mujoco.MjSpec:
        """Return a copy of the composed spec, from which `model` was compiled."""
        return self._mjspec.copy()

    def model_with(
        self, variants: Mapping[str, int], spec: mujoco.MjSpec | None = None
    ) -> mujoco.MjModel:
        """Return a copy of `model` with these variants, by entity. It has no randomised values.

        `spec` is a result of `spec()` to compile instead, with other looks but the same parts.
        """
        model = spec.compile() if spec else copy.copy(self.model)
        for name, index in variants.items():
            look_up("entity with variants", name, self._variant_tables).write(model, index)
        return model

    def ghost_qpos(self, ghost: Ghost) -> torch.Tensor:
        """Return the `qpos` that puts a ghost's entity in the ghost's pose, (num_envs, nq)."""
        qpos = self.state.qpos.clone()
        for name, values in ghost.joint_pos.items():
            start = self.model.joint(f"{ghost.entity}/{name}").qposadr[0]
            columns = values.reshape(len(qpos), -1)
            qpos[:, start : start + columns.shape[1]] = columns
        return qpos

    def step(
        self,
        substeps: int = 1,
        feedback: Callable[[], None] | None = None,
        reads_only_coordinates: bool = False,
    ) -> None:
        """Advance physics by `substeps`, calling `feedback` before each.

        With no feedback and no accumulating sensor, this is one call to the backend. Set
        `reads_only_coordinates` if `feedback` reads only joints and free roots: bodies are then
        updated only after the last substep.
        """
        if feedback is None and not self._accumulating:
            self._physics.commit()
            self.backend.step(substeps)
        else:
            for sensor in self._accumulating:
                sensor.clear(self._all_envs)
            coordinates_only = reads_only_coordinates and not self._accumulating
            for remaining in reversed(range(substeps)):
                if feedback is not None:
                    feedback()
                self._physics.commit()
                if coordinates_only and remaining:
                    self.backend.step_coordinates(1)
                else:
                    self.backend.step(1)
                for sensor in self._accumulating:
                    sensor.add_substep(1 / substeps)
        self._steps += 1
        if self.device.type == "cpu" or self._steps % _STEPS_BETWEEN_OVERFLOW_CHECKS == 0:
            self.warn_of_overflow()

    def step_only(self, envs: torch.Tensor, substeps: int = 1) -> None:
        """Advance the envs with these indices in one call to the backend. The rest stand still."""
        if self._accumulating:
            raise UserError("A scene with an accumulating sensor steps all of its envs together.")
        self._physics.commit()
        self.backend.step_only(envs, substeps)
        self.warn_of_overflow()

    def save(self, envs: torch.Tensor) -> torch.Tensor:
        """Return the state and controls of the envs with these indices, one opaque row each.

        Model values, such as randomised masses, are not included.
        """
        self._physics.commit()
        return self.backend.save(envs)

    def restore(self, envs: torch.Tensor, saved: torch.Tensor) -> None:
        """Put a row from `save` into each of these envs. Their steps then repeat bit for bit.

        Force and contact sensors are stale until the next step.
        """
        self._physics.commit()
        self.backend.restore(envs, saved)

    def reset(self, mask: EnvIds = None) -> None:
        """Put the selected envs at rest in their default pose, which position servos hold."""
        mask = self._physics.env_mask(mask)
        self._physics.reset(mask)
        for sensor in self._accumulating:
            sensor.clear(mask)

    def warn_of_overflow(self) -> None:
        """Warn once if contacts were dropped.

        It waits for a GPU, so there `step` seldom calls it.
        """
        if not self._warned and self.backend.state.overflows.any():
            self._warned = True
            warnings.warn(
                "Physics ran out of buffer space and dropped contacts or constraints. "
                + self.backend.overflow_advice(),
                RuntimeWarning,
                stacklevel=2,
            )

    def describe(self) -> dict[str, Any]:
        """Return the physics timestep, each entity's hinges and slides, and any ray sensors."""
        joints = {name: entity.joints() for name, entity in self.entities.items()}
        rays = {name: asdict(cfg) for name, cfg in self._ray_cfgs.items()}
        return {
            **({"ray_sensors": rays} if rays else {}),
            "physics_dt": self.backend.dt,
            "joints": {
                name: {"names": list(view.names), "default_pos": view.default_pos.tolist()}
                for name, view in joints.items()
            },
        }

    def close(self) -> None:
        """Release the backend. Calling it again does nothing."""
        self.warn_of_overflow()
        for camera in self.cameras.values():
            camera.close()
        self.backend.close()

    def _mounted_sensor(
        self, cfg: RaySensorCfg | ColorCameraCfg
    ) -> HeightScanner | DepthCamera | ColorCamera:
        if cfg.entity is not None:
            look_up("entity", cfg.entity, self.entities)
        if isinstance(cfg, HeightScannerCfg):
            return HeightScanner(cfg, self._physics, self._terrain)
        if isinstance(cfg, ColorCameraCfg):
            return ColorCamera(cfg, self._physics, self.appearance)
        return DepthCamera(cfg, self._physics)
