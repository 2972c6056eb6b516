"""Variants: one compiled model that can take on any of an entity's shapes.

The model holds every variant's assets, and on each body as many geoms as any variant puts there.
A variant is then a set of values for those geoms and bodies, which each env can be given.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import mujoco
import numpy as np

from unilab_core.errors import UserError
from unilab_core.sim.model.parts import SHAPE_FIELDS, field_values, parts_of

_SHARED_PREFIXES = (
    "actuator_",
    "dof_",
    "eq_",
    "exclude_",
    "jnt_",
    "pair_",
    "qpos",
    "sensor_",
    "site_",
    "tendon_",
    "wrap_",
)
_DERIVED_SUFFIXES = (
    "invweight0",
    "M0",
    "acc0",
    "length0",
    "_length",
    "lengthrange",
    "simplenum",
    "sameframe",
    "matid",
)
_SHARED_FIELDS = [
    "body_parentid",
    "body_mocapid",
    *(
        name
        for name in dir(mujoco.MjModel)
        if name.startswith(_SHARED_PREFIXES) and not name.endswith(_DERIVED_SUFFIXES)
    ),
]
_WORLD_GEOM_FIELDS = ("geom_type", "geom_size", "geom_pos", "geom_quat", "geom_friction")
_SPARE_GEOM = {
    "geom_type": mujoco.mjtGeom.mjGEOM_SPHERE.value,
    "geom_size": 1e-6,
    "geom_rbound": 1e-6,
    "geom_dataid": -1,
    "geom_matid": -1,
    "geom_contype": 0,
    "geom_conaffinity": 0,
    "geom_rgba": 0,
}
# A bounding volume hierarchy fits only one set of geoms. Without it, MuJoCo tests each geom.
_NO_BVH = {"body_bvhadr": -1, "body_bvhnum": 0}


def check_same_structure(first: mujoco.MjModel, other: mujoco.MjModel) -> None:
    """Refuse a variant that differs in more than shape. Both models are the entity alone."""
    for difference in _differences(first, other):
        raise UserError(
            f"it differs from the entity's model in {difference}. Variants may differ only in "
            "their bodies' geoms and inertias, and in where the bodies that are not free stand."
        )


def _differences(first: mujoco.MjModel, other: mujoco.MjModel) -> Iterator[str]:
    for kind, count in (("body", "nbody"), ("joint", "njnt")):
        ours, theirs = (
            [getattr(model, kind)(index).name for index in range(getattr(model, count))]
            for model in (first, other)
        )
        if ours != theirs:
            yield f"the names or the order of its {'bodies' if kind == 'body' else 'joints'}"
    for field in _SHARED_FIELDS:
        if not np.array_equal(getattr(first, field), getattr(other, field)):
            yield "where a free body starts (qpos0)" if field == "qpos0" else field
    for field in _WORLD_GEOM_FIELDS:
        ours, theirs = (getattr(model, field)[model.geom_bodyid == 0] for model in (first, other))
        if not np.array_equal(ours, theirs):
            yield "a geom of its <worldbody>"


def add_spare_geoms(spec: mujoco.MjSpec, models: Sequence[mujoco.MjModel]) -> None:
    """Give each body of the entity's model as many geoms as it has in any of `models`."""
    max_geoms = np.max([model.body_geomnum for model in models], 0)
    for index, body in enumerate(spec.bodies[1:], start=1):
        if not all(model.body_simple[index] for model in models):
            body.simple = False  # a simple body's centre of mass must be at its origin
        for count in range(len(body.geoms), max_geoms[index]):
            spare = body.add_geom(name=f"spare_geom_{index}_{count}", size=[1e-6] * 3, mass=0)
            spare.type, spare.contype, spare.conaffinity = mujoco.mjtGeom.mjGEOM_SPHERE, 0, 0


def strip_to_assets(compiled: mujoco.MjSpec, model: mujoco.MjModel) -> mujoco.MjSpec:
    """Delete all but the assets from a spec. Meshes keep the convex hulls that `model` has."""
    if hasattr(mujoco.MjsMesh, "needhull"):  # MuJoCo 4.1 has no such flag, and keeps them unasked
        for mesh in compiled.meshes:
            mesh.needhull = model.mesh_graphadr[mesh.id] >= 0
    world = compiled.worldbody
    others = (*compiled.keys, *compiled.sensors, *compiled.actuators, *compiled.equalities)
    for part in (*others, *compiled.tendons, *compiled.pairs, *compiled.excludes):
        compiled.delete(part)
    for part in (*world.bodies, *world.geoms, *world.sites, *world.lights, *world.cameras):
        compiled.delete(part)
    return compiled


def check_variant_range(count: int, lowest: int, highest: int) -> None:
    if lowest < 0 or highest >= count:
        wrong = lowest if lowest < 0 else highest
        raise UserError(f"Variants are numbered 0 to {count - 1}, not {wrong}.")


def asset_prefix(variant: int) -> str:
    return f"variant_{variant}/" if variant else ""


@dataclass(frozen=True)
class VariantTable:
    """The values that each variant of one entity gives to the scene's model."""

    count: int
    rows: dict[str, np.ndarray]
    """The entity's rows in each field. Fields that no variant changes are left out."""
    values: dict[str, np.ndarray]
    """The values of each field, (variants, rows, columns)."""

    @classmethod
    def build(cls, scene: mujoco.MjModel, entity: str, models: Sequence[mujoco.MjModel]) -> Self:
        """Build the table from the scene's model and the variants, each compiled alone."""
        bodies = np.array([*parts_of(scene, entity, "body").values()], int)
        slots = np.flatnonzero(np.isin(scene.geom_bodyid, bodies))
        owners = np.searchsorted(bodies, scene.geom_bodyid[slots]) + 1
        places = slots - scene.body_geomadr[scene.geom_bodyid[slots]]
        filled = np.array([places < model.body_geomnum[owners] for model in models])
        rows, values = {}, {}
        for field in SHAPE_FIELDS:
            own = [
                _values_in_scene(scene, index, model, field) for index, model in enumerate(models)
            ]
            if field.startswith("body_"):
                rows[field], values[field] = bodies, np.array([column[1:] for column in own])
                continue
            table = np.zeros((len(models), len(slots), own[0].shape[1]), own[0].dtype)
            for index, model in enumerate(models):
                geoms = (model.body_geomadr[owners] + places)[filled[index]]
                table[index, filled[index]] = own[index][geoms]
            # A spare geom copies another variant's values, so that it adds no difference.
            spare = _SPARE_GEOM.get(field, table[filled.argmax(0), np.arange(len(slots))])
            rows[field], values[field] = slots, np.where(filled[..., None], table, spare)
        for field, value in _NO_BVH.items():
            values[field][...] = value
        changed = [f for f in rows if (values[f] != field_values(scene, f)[rows[f]]).any()]
        return cls(len(models), {f: rows[f] for f in changed}, {f: values[f] for f in changed})

    def differing(self, field: str) -> np.ndarray:
        """Return which of the field's `rows` differ between variants, (rows,) bool."""
        return np.ptp(self.values[field], axis=0).any(1)

    def write(self, model: mujoco.MjModel, variant: int) -> None:
        """Write one variant's values into the scene's model, or a copy of it."""
        check_variant_range(self.count, variant, variant)
        for field, rows in self.rows.items():
            whole = getattr(model, field)
            whole[rows] = self.values[field][variant].reshape(-1, *whole.shape[1:])
        mujoco.mj_setConst(model, mujoco.MjData(model))


def _values_in_scene(
    scene: mujoco.MjModel, variant: int, model: mujoco.MjModel, field: str
) -> np.ndarray:
    """Return a field of a variant compiled alone, with its asset IDs mapped to the scene's."""
    values = field_values(model, field)
    if field in ("geom_dataid", "geom_matid"):
        is_terrain = model.geom_type == mujoco.mjtGeom.mjGEOM_HFIELD.value
        for geom in np.flatnonzero(values >= 0).tolist():
            kind = "material" if field == "geom_matid" else "hfield" if is_terrain[geom] else "mesh"
            name = getattr(model, kind)(values[geom, 0]).name
            values[geom] = getattr(scene, kind)(asset_prefix(variant) + name).id
    return values
