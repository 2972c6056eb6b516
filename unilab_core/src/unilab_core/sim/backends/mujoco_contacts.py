"""Senses contacts between sets of geoms with MuJoCo's sensors, which know one geom or one body.

A set is split into as few such pieces as will do, and the pieces' readings are added up.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import mujoco
import numpy as np

from unilab_core.contracts.backend import GeomPair

Part = tuple[mujoco.mjtObj, str]
"""A body or a geom, by name."""

_BODY, _GEOM = mujoco.mjtObj.mjOBJ_BODY, mujoco.mjtObj.mjOBJ_GEOM
_MOST_LISTED_GEOMS = 16
_ROUNDING = 1e-9


@dataclass(frozen=True)
class _Piece:
    part: Part | None
    without: tuple[Part, ...] = ()


class GeomContacts:
    sensors: list[tuple[Part, Part | None]]
    """The net-force sensors that `combine` needs: (sensed, other), where None means anything."""

    def __init__(self, model: mujoco.MjModel, pairs: Sequence[GeomPair]) -> None:
        self._model = model
        self._collides = (model.geom_contype | model.geom_conaffinity) != 0
        self._collides[[*model.pair_geom1, *model.pair_geom2]] = True
        self.sensors = []
        self._exclusions: list[tuple[int, slice]] = []
        terms = []
        for pair, (geoms, others) in enumerate(pairs):
            against = [_Piece(None)] if others is None else self._split(others, may_exclude=True)
            for sensed in self._split(geoms, may_exclude=False):
                for other in against:
                    terms.append((pair, self._add(sensed, other)))
        self._sums = np.zeros((len(pairs), len(self.sensors)))
        for pair, sensor in terms:
            self._sums[pair, sensor] = 1
        self._one_each = np.array_equal(self._sums, np.eye(len(pairs)))

    def combine(self, readings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each pair's force and position, from the sensors' (worlds, sensors, 6)."""
        if self._one_each:
            return readings[..., :3], readings[..., 3:]
        force, pos = readings[..., :3].copy(), readings[..., 3:]
        size = _size(force)
        moment = size * pos
        for whole, excluded in self._exclusions:
            rest = force[:, whole] - force[:, excluded].sum(1)
            rest *= _size(rest) > _ROUNDING * size[:, whole]
            force[:, whole], size[:, whole] = rest, _size(rest)
            total = size[:, whole] + size[:, excluded].sum(1)
            moment[:, whole] = total * pos[:, whole] - moment[:, excluded].sum(1)
            moment[:, whole] *= size[:, whole] > 0
        weight = np.maximum(self._sums @ size, np.finfo(float).tiny)
        return self._sums @ force, self._sums @ moment / weight

    def _add(self, sensed: _Piece, other: _Piece) -> int:
        assert sensed.part is not None
        first = len(self.sensors)
        self.sensors += [(sensed.part, part) for part in (other.part, *other.without)]
        if other.without:
            self._exclusions.append((first, slice(first + 1, len(self.sensors))))
        return first

    def _split(self, geoms: Sequence[int], may_exclude: bool) -> list[_Piece]:
        """Most of a body's many geoms, such as a terrain, are that body without the others."""
        model, pieces = self._model, []
        chosen = np.zeros(model.ngeom, bool)
        chosen[list(geoms)] = True
        for body in np.unique(model.geom_bodyid[chosen & self._collides]).tolist():
            own = (model.geom_bodyid == body) & self._collides
            inside, outside = np.flatnonzero(own & chosen), np.flatnonzero(own & ~chosen)
            is_most = may_exclude and len(inside) > max(len(outside), _MOST_LISTED_GEOMS)
            if is_most or not len(outside):
                without = tuple((_GEOM, model.geom(geom).name) for geom in outside)
                pieces.append(_Piece((_BODY, model.body(body).name), without))
            else:
                pieces += [_Piece((_GEOM, model.geom(geom).name)) for geom in inside]
        return pieces


def _size(force: np.ndarray) -> np.ndarray:
    return np.linalg.norm(force, axis=-1, keepdims=True)
