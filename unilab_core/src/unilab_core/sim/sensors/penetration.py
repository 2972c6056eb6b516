"""How deep soft contacts let an entity sink into itself and into others."""

from collections.abc import Collection, Sequence
from itertools import combinations_with_replacement, product

import mujoco
from torch import Tensor

from unilab_core.errors import UserError, unknown
from unilab_core.sim.model.cfg import PenetrationSensorCfg
from unilab_core.sim.model.naming import parts_of
from unilab_core.sim.physics import Physics


class PenetrationSensor:
    """Reads the deepest contact among those that its `PenetrationSensorCfg` names."""

    def __init__(self, physics: Physics, columns: Sequence[int]) -> None:
        self._physics, self._columns = physics, physics.indices(columns)

    @property
    def depth(self) -> Tensor:
        """Metres in the present state, with every write so far, or 0 if none, (num_envs,)."""
        self._physics.commit()
        return self._physics.backend.penetrations().index_select(1, self._columns).amax(1)


def penetration_pairs(
    cfg: PenetrationSensorCfg, model: mujoco.MjModel, entities: Collection[str]
) -> list[tuple[int, int]]:
    """The pairs of kinematic trees to sense, by the IDs of their root bodies."""

    def trees(entity: str) -> list[int]:
        if entity not in entities:
            raise UserError(unknown("entity", entity, entities))
        geoms = list(parts_of(model, entity, "geom").values())
        if not geoms:
            raise UserError(f"Entity {entity!r} has no geom.")
        return sorted(set(model.body_rootid[model.geom_bodyid[geoms]].tolist()))

    own, others = trees(cfg.entity), [tree for name in cfg.others for tree in trees(name)]
    return [*combinations_with_replacement(own, 2), *product(own, others)]
