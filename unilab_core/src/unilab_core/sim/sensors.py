"""Contact sensors, penetration sensors, and the sensors that a model declares itself."""

from collections.abc import Mapping, Sequence
from itertools import chain, combinations_with_replacement, product
from typing import NamedTuple

import mujoco
import numpy as np
import torch
from torch import Tensor

from unilab_core.errors import UserError, located, look_up
from unilab_core.masks import assign
from unilab_core.sim.backends.base import GeomPair
from unilab_core.sim.bodies import View
from unilab_core.sim.model.cfg import (
    ContactSensorCfg,
    EntityCfg,
    PenetrationSensorCfg,
    SceneCfg,
    SimCfg,
    read_option,
)
from unilab_core.sim.model.parts import Names, match_names, parts_of
from unilab_core.sim.physics import Physics


class Sensors(View):
    """Sensors from a model's own `<sensor>` section, from `Entity.sensors`.

    Readings have MuJoCo's units and frames. `cutoff` applies, and `noise` does not. Position and
    velocity sensors describe the current state. Force and acceleration sensors describe the start
    of the last substep or, until an episode's first step, the current state, as after `mj_forward`.
    """

    sizes: tuple[int, ...]
    """The number of values that each sensor has."""

    def _setup(self, physics: Physics, model: mujoco.MjModel) -> None:
        if not self.ids:
            raise UserError("No sensor is chosen. A model declares its own in <sensor>.")
        if "sensor" in read_option(model.opt)["disable"]:
            raise UserError("A model's sensors need the flag `sensor`, which SimCfg disables.")
        self.sizes = tuple(model.sensor_dim[self.ids].tolist())
        physics.commit()
        self._read = physics.backend.sensor_reader(self.ids)

    @property
    def values(self) -> Tensor:
        """The readings, one sensor after another, (num_envs, sum of sizes)."""
        self._physics.commit()
        return self._read()


class ContactSensor:
    """The contact forces that a `ContactSensorCfg` describes, from `Scene.sensor`.

    Readings are (num_envs, parts, others, 3), where `others` is 1 if there is no `other` entity.
    They are zero without contact, and after a reset.
    """

    body_names: tuple[str, ...]
    """The names of the sensed bodies or geoms. If `merged`, it holds their entity's name."""

    def __init__(self, physics: Physics, body_names: tuple[str, ...], columns: list[int]) -> None:
        self.body_names = body_names
        self._state, self._columns = physics.backend.state, physics.indices(columns)

    @property
    def force_w(self) -> Tensor:
        """The net force on each sensed part, friction included, in N, in the world frame."""
        return self._read(self._state.contact_force_w)

    @property
    def pos_w(self) -> Tensor:
        """The force-weighted mean of the contact points, in metres, in the world frame."""
        return self._read(self._state.contact_pos_w)

    def _read(self, pairs: Tensor) -> Tensor:
        return pairs.index_select(1, self._columns).unflatten(1, (len(self.body_names), -1))


class AccumulatingSensor(ContactSensor):
    """A contact sensor that averages over the substeps of the last control step."""

    def __init__(self, physics: Physics, body_names: tuple[str, ...], columns: list[int]) -> None:
        super().__init__(physics, body_names, columns)
        self._force, self._moment = super().force_w, super().pos_w
        self._weight = self._force[..., :1].clone()

    @property
    def force_w(self) -> Tensor:
        return self._force.clone()

    @property
    def pos_w(self) -> Tensor:
        return self._moment / self._weight.clamp_min(1e-12)

    def add_substep(self, fraction: float) -> None:
        force = fraction * super().force_w
        magnitude = torch.linalg.vector_norm(force, dim=-1, keepdim=True)
        self._force += force
        self._moment += magnitude * super().pos_w
        self._weight += magnitude

    def clear(self, mask: Tensor) -> None:
        for total in (self._force, self._moment, self._weight):
            assign(total, mask, 0)


class PenetrationSensor:
    """The penetration that a `PenetrationSensorCfg` describes, from `Scene.sensor`."""

    def __init__(self, physics: Physics, columns: Sequence[int]) -> None:
        self._physics, self._columns = physics, physics.indices(columns)

    @property
    def depth(self) -> Tensor:
        """The deepest penetration in the current state, in metres, or 0 if none, (num_envs,)."""
        self._physics.commit()
        return self._physics.backend.penetrations().index_select(1, self._columns).amax(1)


class SensorLayout:
    """The pairs that a backend must sense for a scene's contact and penetration sensors.

    Sensors share the pairs that they have in common. Each reads its own columns of the result.
    """

    def __init__(self, cfg: SceneCfg, sim: SimCfg, model: mujoco.MjModel) -> None:
        self._contacts: dict[str, _ContactPairs] = {}
        self._trees: dict[str, list[tuple[int, int]]] = {}
        for name, sensor in cfg.sensors.items():
            with located(f"sensor {name!r}"):
                if isinstance(sensor, ContactSensorCfg):
                    self._contacts[name] = _contact_pairs(sensor, model, cfg.entities)
                elif isinstance(sensor, PenetrationSensorCfg):
                    self._trees[name] = _penetration_pairs(sensor, model, cfg.entities)
        if (self._contacts or self._trees) and "sensor" in sim.disable:
            raise UserError("Contact sensors need the flag `sensor`, which SimCfg disables.")
        contacts = self._contacts.values()
        self.body_pairs = list(dict.fromkeys(pair for each in contacts for pair in each.bodies))
        self.geom_pairs = list(dict.fromkeys(pair for each in contacts for pair in each.geoms))
        self.tree_pairs = list(dict.fromkeys(chain(*self._trees.values())))

    def build(self, physics: Physics) -> dict[str, object]:
        """Build the sensors, by name, on a backend that senses these pairs."""
        sensors: dict[str, object] = {}
        for name, pairs in self._contacts.items():
            columns = [self.body_pairs.index(pair) for pair in pairs.bodies]
            columns += [len(self.body_pairs) + self.geom_pairs.index(pair) for pair in pairs.geoms]
            kind = AccumulatingSensor if pairs.accumulate else ContactSensor
            sensors[name] = kind(physics, pairs.names, columns)
        for name, trees in self._trees.items():
            sensors[name] = PenetrationSensor(physics, list(map(self.tree_pairs.index, trees)))
        return sensors


class _ContactPairs(NamedTuple):
    """Every sensed part paired with every other part, as bodies or else as sets of geoms."""

    names: tuple[str, ...]
    bodies: list[tuple[int, int | None]]
    geoms: list[GeomPair]
    accumulate: bool


def _contact_pairs(
    cfg: ContactSensorCfg, model: mujoco.MjModel, entities: Mapping[str, EntityCfg]
) -> _ContactPairs:
    for entity in (cfg.entity, cfg.other):
        if entity is not None:
            look_up("entity", entity, entities)
    if cfg.bodies is not None and cfg.geoms is not None:
        raise UserError("Give `bodies` or `geoms`, not both.")
    if cfg.other_bodies is not None and cfg.other_geoms is not None:
        raise UserError("Give `other_bodies` or `other_geoms`, not both.")
    if cfg.other is None and cfg.other_geoms is not None:
        raise UserError("`other_geoms` needs `other`, the entity that has them.")

    geoms, bodies = _sensed_parts(model, cfg.entity, cfg.bodies, cfg.geoms, cfg.merged)
    other_bodies: Sequence[int | None] = [None]
    other_geoms: Sequence[tuple[int, ...] | None] = [None]
    if cfg.other is not None:
        others, other_bodies = _sensed_parts(
            model, cfg.other, cfg.other_bodies, cfg.other_geoms, cfg.merged
        )
        other_geoms = list(others.values())
    body_pairs = list(product(bodies, other_bodies))
    geom_pairs = [] if body_pairs else list(product(geoms.values(), other_geoms))
    return _ContactPairs(tuple(geoms), body_pairs, geom_pairs, cfg.accumulate)


def _sensed_parts(
    model: mujoco.MjModel, entity: str, bodies: Names, geoms: Names, merged: bool
) -> tuple[dict[str, tuple[int, ...]], list[int]]:
    """Return the geoms of each part that gets a reading, and the parts' IDs if they are bodies."""
    body_ids = match_names("body", parts_of(model, entity, "body"), bodies) if geoms is None else {}
    if body_ids:
        parts = {
            name: tuple(np.flatnonzero(model.geom_bodyid == body).tolist())
            for name, body in body_ids.items()
        }
    else:
        geom_ids = match_names("geom", parts_of(model, entity, "geom"), geoms)
        if not geom_ids or bodies is not None:
            raise UserError(f"No body or geom of entity {entity!r} is chosen.")
        parts = {name: (geom,) for name, geom in geom_ids.items()}
    if merged or (not body_ids and geoms is None):
        return {entity: tuple(chain(*parts.values()))}, []
    return parts, list(body_ids.values())


def _penetration_pairs(
    cfg: PenetrationSensorCfg, model: mujoco.MjModel, entities: Mapping[str, EntityCfg]
) -> list[tuple[int, int]]:
    """List the pairs of kinematic trees to sense, by the IDs of their root bodies."""

    def trees(entity: str) -> list[int]:
        look_up("entity", entity, entities)
        geoms = list(parts_of(model, entity, "geom").values())
        if not geoms:
            raise UserError(f"Entity {entity!r} has no geom.")
        return sorted(set(model.body_rootid[model.geom_bodyid[geoms]].tolist()))

    own, others = trees(cfg.entity), [tree for name in cfg.others for tree in trees(name)]
    return [*combinations_with_replacement(own, 2), *product(own, others)]
