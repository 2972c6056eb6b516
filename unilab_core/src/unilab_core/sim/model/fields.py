"""The arrays of an `MjModel` that can differ between worlds, and an entity's rows in them."""

import mujoco
import numpy as np

from unilab_core.errors import UserError
from unilab_core.sim.model.cfg import Names
from unilab_core.sim.model.drives import actuators_on
from unilab_core.sim.model.naming import match, parts_of

_BY_PREFIX = {
    "actuator_": "armature biasprm damping dynprm forcerange gainprm",
    "body_": "gravcomp inertia ipos mass pos",
    "dof_": "armature damping frictionloss solimp solref",
    "eq_": "solimp solref",
    "geom_": "friction gap margin pos size solimp solref",
    "jnt_": "actfrcrange margin pos range solimp solref stiffness",
    "opt.": "density gravity viscosity wind",
    "pair_": "friction gap margin solimp solref",
    "site_": "pos",
    "tendon_": "armature damping frictionloss lengthspring range stiffness",
}
FIELDS = tuple(prefix + name for prefix, names in _BY_PREFIX.items() for name in names.split())
"""Real numbers that shape the motion. The rest are structure, appearance, or derived from these."""

_OF_A_SHAPE = {
    "body_": "bvhadr bvhnum conaffinity contype gravcomp inertia ipos iquat margin mass pos quat "
    "sameframe",
    "geom_": "aabb adhesion conaffinity condim contype dataid fluid friction gap group margin "
    "matid pos priority quat rbound rgba sameframe size solimp solref surfacevel type",
}
SHAPE_FIELDS = tuple(kind + name for kind, names in _OF_A_SHAPE.items() for name in names.split())
"""Those in which the variants of an entity may differ."""
_AMOUNTS = "armature damping density friction frictionloss inertia mass size stiffness viscosity"
NEVER_NEGATIVE = {field for field in FIELDS if field.endswith(tuple(_AMOUNTS.split()))}

_FREE = mujoco.mjtJoint.mjJNT_FREE
_KINDS = {"jnt": "joint", "dof": "joint", "eq": "equality"}
_COUNTS = {"equality": "neq", "pair": "npair", "site": "nsite", "tendon": "ntendon"}
SIZED_BY_AN_ASSET = [
    int(getattr(mujoco.mjtGeom, f"mjGEOM_{kind}")) for kind in ("MESH", "HFIELD", "SDF")
]


def values_of(model: mujoco.MjModel, field: str) -> np.ndarray:
    """A copy of the field as (rows, columns). An option has one row."""
    if field.startswith("opt."):
        return np.array(getattr(model.opt, field.removeprefix("opt."))).reshape(1, -1)
    values = getattr(model, field).copy()
    return values[:, None] if values.ndim == 1 else values


def rows_of(model: mujoco.MjModel, entity: str, field: str, names: Names) -> list[int]:
    """The rows of the entity's parts that `names` chooses. A joint has one for each of its DOFs."""
    if field.startswith("opt."):
        if names is not None:
            raise UserError(f"{field} belongs to the whole world, so it takes no names.")
        return [0]
    prefix = field.partition("_")[0]
    kind = _KINDS.get(prefix, prefix)
    parts = match(kind, _named_parts(model, entity, kind), names)
    if kind == "joint" and names is None:
        # Armature or damping on a free joint would change how the whole entity falls.
        parts = {name: i for name, i in parts.items() if model.jnt_type[i] != _FREE}
    if not parts:
        raise UserError(f"{field} needs a named {kind}, and there is none.")
    for name, part in parts.items():
        if reason := _why_fixed(model, field, part):
            raise UserError(f"{field} of {name!r} cannot vary: {reason}.")
    if prefix == "dof":
        return [int(dof) for i in parts.values() for dof in np.flatnonzero(model.dof_jntid == i)]
    return list(parts.values())


def _named_parts(model: mujoco.MjModel, entity: str, kind: str) -> dict[str, int]:
    if kind in ("body", "geom", "joint"):
        return parts_of(model, entity, kind)
    count = model.nactuator if kind == "actuator" else getattr(model, _COUNTS[kind])
    names = [getattr(model, kind)(index).name for index in range(count)]
    if kind == "actuator":
        for joint in range(model.njnt):
            for actuator in actuators_on(model, joint):
                names[actuator] = names[actuator] or model.joint(joint).name
    prefix = f"{entity}/"
    return {name.removeprefix(prefix): i for i, name in enumerate(names) if name.startswith(prefix)}


def _why_fixed(model: mujoco.MjModel, field: str, part: int) -> str | None:
    if field == "geom_size" and model.geom_type[part] in SIZED_BY_AN_ASSET:
        return "its shape comes from an asset"
    if field == "body_pos" and model.body_weldid[part] == 0:
        return "it is fixed to the world"
    if field == "body_pos" and model.body_dofnum[part] == 6 and model.body_jntnum[part] == 1:
        return "it is free, so `reset_root` places it"
    if field == "actuator_forcerange" and not model.actuator_forcelimited[part]:
        return "it has no limit in the model"
    if field == "jnt_actfrcrange" and not model.jnt_actfrclimited[part]:
        return "it has no limit in the model"
    if field == "jnt_range" and not model.jnt_limited[part]:
        return "it has no limit in the model"
    return None
