"""Entities and sensors on a running backend."""

import copy
import warnings
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from typing import Any, TypeVar, overload

import mujoco
import torch

from unilab_core import plugins
from unilab_core.contracts.backend import Backend, BackendSpec, SimState
from unilab_core.contracts.overlays import Ghost
from unilab_core.errors import UserError, located, unknown
from unilab_core.masks import EnvIds
from unilab_core.sim.entity import Entity
from unilab_core.sim.model.cfg import (
    ContactSensorCfg,
    EntityCfg,
    PenetrationSensorCfg,
    SceneCfg,
    SimCfg,
)
from unilab_core.sim.model.compose import compose_with_variants
from unilab_core.sim.model.drives import holding_ctrl
from unilab_core.sim.model.keys import Key
from unilab_core.sim.model.ray_cfg import HeightScannerCfg, RaySensorCfg
from unilab_core.sim.model.speed_limits import speed_limits
from unilab_core.sim.model.terrain.ground import ENTITY, Ground
from unilab_core.sim.physics import Physics
from unilab_core.sim.sensors.contact import AccumulatingSensor, ContactSensor
from unilab_core.sim.sensors.depth import DepthCamera
from unilab_core.sim.sensors.height import HeightScanner
from unilab_core.sim.sensors.pairs import SensedPairs
from unilab_core.sim.sensors.penetration import PenetrationSensor, penetration_pairs
from unilab_core.sim.terrain import Terrain
from unilab_core.sim.variants import Variants

Part = TypeVar("Part")
_STEPS_BETWEEN_CHECKS = 1000


class Scene:
    """`num_envs` independent copies of a composed model. `scene["name"]` is an entity."""

    model: mujoco.MjModel
    """The composed model, in which a part is named `entity/part`. Read-only.

    An entity that has variants is there as its first.
    """
    backend: Backend
    """The physics engine."""
    num_envs: int
    """How many worlds there are."""
    device: torch.device
    """Where every tensor is."""
    entities: dict[str, Entity]
    """By name, in the order of the config."""

    def __init__(
        self,
        cfg: SceneCfg,
        sim: SimCfg = SimCfg(),
        num_envs: int = 1,
        backend: str = "mujoco",
        threads: int = 0,
    ) -> None:
        build_backend = plugins.resolve("unilab_backends", backend)
        ground = None if cfg.terrain is None else Ground(cfg.terrain)
        cfg = cfg if ground is None else _standing_on(ground, cfg)
        mjspec, self.model, self._variant_tables = compose_with_variants(cfg, sim)
        contacts = {n: s for n, s in cfg.sensors.items() if isinstance(s, ContactSensorCfg)}
        overlaps = {}
        for name, overlap in cfg.sensors.items():
            if isinstance(overlap, PenetrationSensorCfg):
                with located(f"sensor {name!r}"):
                    overlaps[name] = penetration_pairs(overlap, self.model, cfg.entities)
        trees = list(dict.fromkeys(pair for group in overlaps.values() for pair in group))
        if (contacts or overlaps) and "sensor" in sim.disable:
            raise UserError("Contact sensors need the flag `sensor`, which SimCfg disables.")
        sensed = {}
        for name, sensor in contacts.items():
            with located(f"sensor {name!r}"):
                sensed[name] = SensedPairs.of(sensor, self.model, cfg.entities)
        pairs = list(dict.fromkeys(pair for group in sensed.values() for pair in group.of_bodies))
        sets = list(dict.fromkeys(pair for group in sensed.values() for pair in group.of_geoms))
        self.backend = build_backend(
            BackendSpec(mjspec, self.model, pairs, sim, num_envs, threads, sets, trees)
        )
        if limits := speed_limits(self.model, cfg):
            self.backend.limit_speeds(limits)
        self.num_envs, self.device = num_envs, self.backend.device
        self._physics = Physics(self.backend, self.model)
        self.entities = {
            name: Entity(name, entity, self._physics, self._variant_tables.get(name))
            for name, entity in cfg.entities.items()
        }
        self._hold_default_pose(cfg)
        self._sensors: dict[str, object] = {}
        for name, group in sensed.items():
            kind = AccumulatingSensor if contacts[name].accumulate else ContactSensor
            columns = [pairs.index(pair) for pair in group.of_bodies]
            columns += [len(pairs) + sets.index(pair) for pair in group.of_geoms]
            self._sensors[name] = kind(self._physics, group.names, columns)
        for name, of_trees in overlaps.items():
            self._sensors[name] = PenetrationSensor(self._physics, list(map(trees.index, of_trees)))
        self._terrain = None if ground is None else Terrain(ground, self.device)
        self._ray_cfgs = {n: s for n, s in cfg.sensors.items() if isinstance(s, RaySensorCfg)}
        for name, ray_cfg in self._ray_cfgs.items():
            with located(f"sensor {name!r}"):
                self._sensors[name] = self._ray_sensor(ray_cfg)
        self._accumulating = [
            s for s in self._sensors.values() if isinstance(s, AccumulatingSensor)
        ]
        self._everywhere = self._physics.worlds(None)
        self._warned, self._steps = False, 0
        self.reset()

    def __getitem__(self, name: str | Entity) -> Entity:
        """The entity of that name. An entity is returned as it is."""
        return name if isinstance(name, Entity) else _look_up("entity", name, self.entities)

    @overload
    def sensor(self, name: str | ContactSensor) -> ContactSensor: ...
    @overload
    def sensor(self, name: str | Part, kind: type[Part]) -> Part: ...
    def sensor(self, name: Any, kind: type = object) -> Any:
        """The sensor of that name, checked to be a `kind`. A sensor is returned as it is."""
        sensor = _look_up("sensor", name, self._sensors) if isinstance(name, str) else name
        if not isinstance(sensor, kind):
            fitting = [key for key, other in self._sensors.items() if isinstance(other, kind)]
            raise UserError(
                f"The sensor {name!r} is of class {type(sensor).__name__}, not {kind.__name__}. "
                f"Choices: {', '.join(fitting) or 'none'}."
            )
        return sensor

    @property
    def terrain(self) -> Terrain:
        """The generated ground. It is an error to ask a scene that has none."""
        if self._terrain is None:
            raise UserError("The scene has no terrain. Give it SceneCfg(terrain=TerrainCfg()).")
        return self._terrain

    @property
    def state(self) -> SimState:
        """The backend's state, with every write so far taken into account. Read-only."""
        return self._physics.state

    @property
    def variants(self) -> dict[str, Variants]:
        """Those of each entity that has any, by its name."""
        return {name: self[name].variants for name in self._variant_tables}

    def model_with(self, variants: Mapping[str, int]) -> mujoco.MjModel:
        """A copy of `model` with these variants, by entity. Randomised values are left out."""
        model = copy.copy(self.model)
        for name, index in variants.items():
            _look_up("entity with variants", name, self._variant_tables).write(model, index)
        return model

    def ghost_qpos(self, ghost: Ghost) -> torch.Tensor:
        """The coordinates that put an overlay's entity in its pose, (num_envs, nq)."""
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
        """Advance physics, calling `feedback` before each substep.

        With no feedback and no accumulating sensor, this is one call to the backend. A
        feedback that reads only joints and free roots may say so, which spares updating bodies.
        """
        if feedback is None and not self._accumulating:
            self._physics.step(substeps)
        else:
            for sensor in self._accumulating:
                sensor.clear(self._everywhere)
            briefly = reads_only_coordinates and not self._accumulating
            for left in reversed(range(substeps)):
                if feedback is not None:
                    feedback()
                self._physics.step(1, coordinates_suffice=briefly and left > 0)
                for sensor in self._accumulating:
                    sensor.add_substep(1 / substeps)
        self._steps += 1
        if self.device.type == "cpu" or self._steps % _STEPS_BETWEEN_CHECKS == 0:
            self.warn_of_overflow()

    def step_only(self, envs: torch.Tensor, substeps: int = 1) -> None:
        """Advance the envs with these indices, in one call to the backend. The rest stand still."""
        if self._accumulating:
            raise UserError("A scene with an accumulating sensor steps all of its envs together.")
        self._physics.commit()
        self.backend.step_only(envs, substeps)
        self.warn_of_overflow()

    def save(self, envs: torch.Tensor) -> torch.Tensor:
        """The state and controls of the envs with these indices, as one opaque row for each.

        Model values, such as randomised masses, are not part of it.
        """
        self._physics.commit()
        return self.backend.save(envs)

    def restore(self, envs: torch.Tensor, saved: torch.Tensor) -> None:
        """Put a row from `save` into each of these envs. Their steps then repeat bit for bit.

        Sensors of forces and contacts are stale until the next step.
        """
        self._physics.commit()
        self.backend.restore(envs, saved)

    def reset(self, mask: EnvIds = None) -> None:
        """Put the chosen worlds at rest in their default pose, which their position servos hold."""
        mask = self._physics.worlds(mask)
        self._physics.reset(mask)
        for sensor in self._accumulating:
            sensor.clear(mask)

    def warn_of_overflow(self) -> None:
        """Warn, once, if contacts were dropped. It waits for a GPU, so there it is seldom done."""
        if not self._warned and self.backend.state.overflows.any():
            self._warned = True
            warnings.warn(
                "Physics ran out of room and dropped contacts or constraints. "
                + self.backend.overflow_advice(),
                RuntimeWarning,
                stacklevel=2,
            )

    def describe(self) -> dict[str, Any]:
        """The physics step, each entity's hinges and slides in the model's order, and any rays."""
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
        self.backend.close()

    def _ray_sensor(self, cfg: RaySensorCfg) -> HeightScanner | DepthCamera:
        _look_up("entity", cfg.entity, self.entities)
        if isinstance(cfg, HeightScannerCfg):
            return HeightScanner(cfg, self._physics, self._terrain)
        return DepthCamera(cfg, self._physics)

    @property
    def default_qpos(self) -> torch.Tensor:
        """A copy of the positions after a reset and before any event, (nq,)."""
        return self._physics.default_qpos.clone()

    def _hold_default_pose(self, cfg: SceneCfg) -> None:
        servoed = [
            joint
            for name, entity in cfg.entities.items()
            for joint in self[name].joints(list(entity.servos)).ids
        ]
        pose = self._physics.default_qpos.cpu().numpy()
        ctrl = holding_ctrl(self.model, pose, servoed)
        for name, entity in cfg.entities.items():
            if entity.keyframe is not None:
                Key.of(self.model, name, entity, entity.keyframe).put_inputs(self.model, pose, ctrl)
        self._physics.default_ctrl = self._physics.floats(ctrl)


def _standing_on(ground: Ground, cfg: SceneCfg) -> SceneCfg:
    if ENTITY in cfg.entities:
        raise UserError(f"The entity {ENTITY!r} needs another name: the generated ground has it.")
    return replace(cfg, entities={**cfg.entities, ENTITY: EntityCfg(ground.spec())})


def _look_up(kind: str, name: str, parts: Mapping[str, Part]) -> Part:
    if name not in parts:
        raise UserError(unknown(kind, name, parts))
    return parts[name]
