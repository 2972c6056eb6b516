"""Reading a compiled model: an entity's parts by name, rows of its fields, and geoms as meshes."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

import mujoco
import numpy as np

from unilab_core.errors import UserError, unknown

Names = str | Sequence[str] | None
"""Names or glob patterns, in the order wanted. None selects all, in the model's order."""

SCALAR_JOINTS = (int(mujoco.mjtJoint.mjJNT_HINGE), int(mujoco.mjtJoint.mjJNT_SLIDE))
_Geom = mujoco.mjtGeom
ASSET_GEOMS = [int(_Geom.mjGEOM_MESH), int(_Geom.mjGEOM_HFIELD), int(_Geom.mjGEOM_SDF)]
"""The types of geom whose size comes from an asset."""

_VARIABLE_BY_PREFIX = {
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
VARIABLE_FIELDS = tuple(
    prefix + name for prefix, names in _VARIABLE_BY_PREFIX.items() for name in names.split()
)
"""The `MjModel` fields that may differ between envs: real numbers that affect the dynamics."""

_SHAPE_BY_PREFIX = {
    "body_": "bvhadr bvhnum conaffinity contype gravcomp inertia ipos iquat margin mass pos quat "
    "sameframe",
    "geom_": "aabb adhesion conaffinity condim contype dataid fluid friction gap group margin "
    "matid pos priority quat rbound rgba sameframe size solimp solref surfacevel type",
}
SHAPE_FIELDS = tuple(
    kind + name for kind, names in _SHAPE_BY_PREFIX.items() for name in names.split()
)
"""The `MjModel` fields in which the variants of an entity may differ."""
_AMOUNTS = "armature damping density friction frictionloss inertia mass size stiffness viscosity"
NON_NEGATIVE_FIELDS = {
    field for field in VARIABLE_FIELDS if field.endswith(tuple(_AMOUNTS.split()))
}

_PART_KINDS = {"jnt": "joint", "dof": "joint", "eq": "equality"}
_COUNTS = {"joint": "njnt", "equality": "neq", "camera": "ncam"}
_LIMIT_FLAGS = {
    "actuator_forcerange": "actuator_forcelimited",
    "jnt_actfrcrange": "jnt_actfrclimited",
    "jnt_range": "jnt_limited",
}
_MESH_SIDES, _MESH_RINGS = 24, 6


def parts_of(model: mujoco.MjModel, entity: str, kind: str) -> dict[str, int]:
    """Map the names of an entity's parts of one kind, such as "body" or "geom", to their IDs."""
    count, prefix = getattr(model, _COUNTS.get(kind, f"n{kind}")), f"{entity}/"
    names = (getattr(model, kind)(index).name for index in range(count))
    return {name.removeprefix(prefix): i for i, name in enumerate(names) if name.startswith(prefix)}


def joints_of(
    model: mujoco.MjModel, entity: str, types: Collection[int] = SCALAR_JOINTS
) -> dict[str, int]:
    """Map the names of an entity's joints of these types to their IDs."""
    joints = parts_of(model, entity, "joint")
    return {name: joint for name, joint in joints.items() if model.jnt_type[joint] in types}


def dofs_of(model: mujoco.MjModel, joints: Iterable[int]) -> list[int]:
    """List the joints' indices in `qvel`."""
    return [int(dof) for joint in joints for dof in np.flatnonzero(model.dof_jntid == joint)]


def match_names(kind: str, available: Mapping[str, int], names: Names) -> dict[str, int]:
    """Return the entries of `available` that `names` selects, in the order of `names`."""
    if names is None:
        return dict(available)
    chosen: dict[str, int] = {}
    for pattern in [names] if isinstance(names, str) else names:
        found = [name for name in available if name == pattern or fnmatchcase(name, pattern)]
        if not found:
            if ".*" in pattern or "|" in pattern:
                raise UserError(
                    f"No {kind} matches {pattern!r}. Patterns are globs, such as '*_hip', and not "
                    f"regular expressions. Choices: {', '.join(available) or 'none'}."
                )
            raise UserError(unknown(kind, pattern, available))
        chosen.update((name, available[name]) for name in found)
    return chosen


def field_values(model: mujoco.MjModel, field: str) -> np.ndarray:
    """Return a copy of a model's field as (rows, columns). An option has one row."""
    if field.startswith("opt."):
        return np.array(getattr(model.opt, field.removeprefix("opt."))).reshape(1, -1)
    values = getattr(model, field).copy()
    return values[:, None] if values.ndim == 1 else values


def field_rows(model: mujoco.MjModel, entity: str, field: str, names: Names) -> list[int]:
    """List the field's rows for the entity's named parts. A `dof_` field has one for each DOF."""
    if field.startswith("opt."):
        if names is not None:
            raise UserError(f"{field} belongs to the whole scene, so it takes no names.")
        return [0]
    prefix = field.partition("_")[0]
    kind = _PART_KINDS.get(prefix, prefix)
    parts = match_names(kind, parts_of(model, entity, kind), names)
    if kind == "joint" and names is None:
        # Armature or damping on a free joint would change how the whole entity falls.
        free = mujoco.mjtJoint.mjJNT_FREE
        parts = {name: i for name, i in parts.items() if model.jnt_type[i] != free}
    if not parts:
        raise UserError(f"{field} needs a named {kind}, and there is none.")
    for name, part in parts.items():
        if reason := _why_fixed(model, field, part):
            raise UserError(f"{field} of {name!r} cannot vary: {reason}.")
    return dofs_of(model, parts.values()) if prefix == "dof" else list(parts.values())


def _why_fixed(model: mujoco.MjModel, field: str, part: int) -> str | None:
    if field == "geom_size" and model.geom_type[part] in ASSET_GEOMS:
        return "its shape comes from an asset"
    if field == "body_pos" and model.body_weldid[part] == 0:
        return "it is fixed to the world"
    if field == "body_pos" and model.body_dofnum[part] == 6 and model.body_jntnum[part] == 1:
        return "it is free, so `reset_root` places it"
    if field in _LIMIT_FLAGS and not getattr(model, _LIMIT_FLAGS[field])[part]:
        return "it has no limit in the model"
    return None


def geom_mesh(model: mujoco.MjModel, geom: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a geom's vertices in its own frame, (n, 3), and its outward faces, (m, 3).

    Both are empty for a plane.
    """
    kind, size, data = _Geom(model.geom_type[geom]), model.geom_size[geom], model.geom_dataid[geom]
    if kind in (_Geom.mjGEOM_MESH, _Geom.mjGEOM_SDF):
        vertices = model.mesh_vert[model.mesh_vertadr[data] :][: model.mesh_vertnum[data]]
        return vertices, model.mesh_face[model.mesh_faceadr[data] :][: model.mesh_facenum[data]]
    if kind == _Geom.mjGEOM_HFIELD:
        return _height_field_mesh(model, data)
    if kind == _Geom.mjGEOM_PLANE:
        return np.zeros((0, 3)), np.zeros((0, 3), int)
    if kind in (_Geom.mjGEOM_BOX, _Geom.mjGEOM_CYLINDER):
        profile = np.array([[0, -1], [1, -1], [1, 1], [0, 1]])
        if kind == _Geom.mjGEOM_BOX:
            return _revolve(profile * [np.sqrt(2), 1], 4, size)
        return _revolve(profile, 2 * _MESH_SIDES, size[[0, 0, 1]])
    latitude = np.linspace(0, np.pi / 2, _MESH_RINGS)
    dome = np.stack([np.cos(latitude), np.sin(latitude)], 1)
    if kind == _Geom.mjGEOM_CAPSULE:
        dome[:, 1] += size[1] / size[0]
    radii = size if kind == _Geom.mjGEOM_ELLIPSOID else size[[0, 0, 0]]
    return _revolve(np.concatenate([dome[::-1] * [1, -1], dome]), _MESH_SIDES, radii)


def _revolve(profile: np.ndarray, sides: int, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Revolve a profile of (radius, height) points, from the bottom up, about the z axis."""
    angles = (np.arange(sides + 1) + 0.5) * 2 * np.pi / sides
    radius, height = profile.T[..., None]
    grid = np.broadcast_arrays(radius * np.cos(angles), radius * np.sin(angles), height)
    return _triangulate(np.stack(grid, -1) * scale)


def _height_field_mesh(model: mujoco.MjModel, field: int) -> tuple[np.ndarray, np.ndarray]:
    rows, columns = model.hfield_nrow[field], model.hfield_ncol[field]
    heights = model.hfield_data[model.hfield_adr[field] :][: rows * columns].reshape(rows, columns)
    x, y = np.meshgrid(np.linspace(-1, 1, columns), np.linspace(-1, 1, rows))
    return _triangulate(np.stack([x, y, heights], -1) * model.hfield_size[field, :3])


def _triangulate(grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    ids = np.arange(grid[..., 0].size).reshape(grid.shape[:2])
    a, b, c, d = ids[:-1, :-1], ids[:-1, 1:], ids[1:, 1:], ids[1:, :-1]
    return grid.reshape(-1, 3), np.stack([a, b, c, a, c, d], -1).reshape(-1, 3)
