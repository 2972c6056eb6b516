"""What a contact sensor asks of the backend."""

from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import chain
from typing import Self

import mujoco
import numpy as np

from unilab_core.contracts.backend import GeomPair
from unilab_core.errors import UserError, unknown
from unilab_core.sim.model.cfg import ContactSensorCfg, Names
from unilab_core.sim.model.naming import match, parts_of


@dataclass(frozen=True)
class SensedPairs:
    """Every sensed part against every other part, in that order, as bodies or else as geoms."""

    names: tuple[str, ...]
    of_bodies: list[tuple[int, int | None]] = field(default_factory=list)
    of_geoms: list[GeomPair] = field(default_factory=list)

    @classmethod
    def of(cls, cfg: ContactSensorCfg, model: mujoco.MjModel, entities: Collection[str]) -> Self:
        _check(cfg, entities)
        sensed = _Side.of(model, cfg.entity, cfg.bodies, cfg.geoms, cfg.merged)
        if cfg.other is None:
            others = None
        else:
            others = _Side.of(model, cfg.other, cfg.other_bodies, cfg.other_geoms, cfg.merged)
        names = tuple(sensed.geoms)
        if sensed.bodies and (others is None or others.bodies):
            bodies = [None] if others is None else others.bodies
            return cls(names, of_bodies=[(a, b) for a in sensed.bodies for b in bodies])
        sets = [None] if others is None else others.geoms.values()
        return cls(names, of_geoms=[(a, b) for a in sensed.geoms.values() for b in sets])


@dataclass(frozen=True)
class _Side:
    geoms: dict[str, tuple[int, ...]]
    """The geoms of each part that has a reading of its own."""
    bodies: list[int]
    """Those parts' IDs if they are bodies, and otherwise empty."""

    @classmethod
    def of(
        cls, model: mujoco.MjModel, entity: str, bodies: Names, geoms: Names, merged: bool
    ) -> Self:
        found = {} if geoms is not None else match("body", parts_of(model, entity, "body"), bodies)
        if found:
            parts = {
                name: tuple(np.flatnonzero(model.geom_bodyid == body).tolist())
                for name, body in found.items()
            }
        else:
            chosen = match("geom", parts_of(model, entity, "geom"), geoms)
            if not chosen or bodies is not None:
                raise UserError(f"No body or geom of entity {entity!r} is chosen.")
            parts = {name: (geom,) for name, geom in chosen.items()}
        if merged or (not found and geoms is None):
            return cls({entity: tuple(chain(*parts.values()))}, [])
        return cls(parts, list(found.values()))


def _check(cfg: ContactSensorCfg, entities: Collection[str]) -> None:
    for entity in (cfg.entity, cfg.other):
        if entity is not None and entity not in entities:
            raise UserError(unknown("entity", entity, entities))
    if cfg.bodies is not None and cfg.geoms is not None:
        raise UserError("Give `bodies` or `geoms`, not both.")
    if cfg.other_bodies is not None and cfg.other_geoms is not None:
        raise UserError("Give `other_bodies` or `other_geoms`, not both.")
    if cfg.other is None and cfg.other_geoms is not None:
        raise UserError("`other_geoms` needs `other`, the entity that has them.")
