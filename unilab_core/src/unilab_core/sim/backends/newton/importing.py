"""Importing the scene into Newton, checking that it is faithful, and mapping MuJoCo's IDs."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import mujoco
import newton
import numpy as np
import warp as wp
from newton.solvers import SolverMuJoCo

from unilab_core.errors import UserError
from unilab_core.sim.backends.base import BackendSpec
from unilab_core.sim.model.cfg import read_option
from unilab_core.sim.model.loading import warn_about_model

_Obj = mujoco.mjtObj

_OPTIONS_SET_SEPARATELY = ("dt", "gravity")
_FLAGS_IN_MODEL = {"filterparent", "gravity"}
"""The flags that Newton builds into its own model, so that its solver's flags do not show them."""
_COUNTS = {
    "nactuator": "actuators",
    "nu": "actuators of several inputs, such as <pid>",
    "na": "actuator dynamics",
    "ntendon": "tendons",
    "neq": "equality constraints",
    "npair": "contact pairs",
    "nflex": "flexes",
}
_COMPARED_FIELDS = {
    "body": "mass gravcomp",
    "jnt": "stiffness stiffnesspoly margin",
    "dof": "armature damping dampingpoly frictionloss",
    "geom": "friction condim priority margin gap solref solimp adhesion surfacevel",
    "pair": "friction dim margin solref solimp",
    "tendon": "stiffness damping frictionloss armature",
    "actuator": "gaintype biastype dyntype gainprm gear ctrlrange forcerange armature damping",
}


@dataclass(frozen=True)
class ImportedScene:
    """Newton's model of the scene, with tables that map MuJoCo's IDs onto it."""

    model: newton.Model
    body_rows: dict[int, int]
    geom_shapes: dict[int, int]
    """The shape index within one env for each geom ID that Newton keeps."""
    joint_starts: list[tuple[int, int]]
    """The start of each joint's position and velocity in one env's Newton arrays, by joint ID."""


def import_scene(spec: BackendSpec, device: wp.Device) -> ImportedScene:
    source = spec.model
    if source.nv == 0:
        raise UserError("The newton backend needs a scene with at least one joint.")
    if spec.sim.solver == "pgs":
        raise UserError("The newton backend has no solver pgs. Set env.sim.solver to newton or cg.")
    _check_tendons(source)
    template, builder = _builder(), _builder()
    try:
        # Newton would keep 64 vertices of a hull that states no limit, where MuJoCo keeps all.
        template.add_mjcf(_as_xml(spec), ctrl_direct=True, parse_cameras=False, mesh_maxhullvert=-1)
    except (ValueError, NotImplementedError, OSError) as error:
        raise UserError(f"Newton cannot import this scene: {error}") from error
    rows = _indices_by_id(template.body_label, source, "body", range(1, source.nbody))
    found = template.joint_coord_count, template.joint_dof_count, len(rows)
    if found != (source.nq, source.nv, source.nbody - 1):
        raise UserError("Newton imports this scene with other joints or bodies than MuJoCo does.")
    builder.replicate(template, spec.num_envs)
    with warnings.catch_warnings():
        # Height fields are fixed, so MuJoCo never collides two of them either.
        warnings.filterwarnings("ignore", "Heightfield-vs-heightfield")
        model = builder.finalize(device=device)
    model.set_gravity((0.0, 0.0, 0.0) if "gravity" in spec.sim.disable else spec.sim.gravity)
    shapes = _indices_by_id(template.shape_label, source, "geom", range(source.ngeom))
    return ImportedScene(model, rows, shapes, _joint_starts(template, source, rows))


def _joint_starts(
    template: newton.ModelBuilder, source: mujoco.MjModel, rows: dict[int, int]
) -> list[tuple[int, int]]:
    """Find each joint's addresses in Newton, which merges all of a body's joints into one."""
    starts = []
    for joint, body in enumerate(source.jnt_bodyid):
        first, merged = source.body_jntadr[body], template.joint_child.index(rows[body])
        q = template.joint_q_start[merged] + source.jnt_qposadr[joint] - source.jnt_qposadr[first]
        qd = template.joint_qd_start[merged] + source.jnt_dofadr[joint] - source.jnt_dofadr[first]
        starts.append((q, qd))
    return starts


def _builder() -> newton.ModelBuilder:
    builder = newton.ModelBuilder()
    builder.rigid_gap = 0.0  # the default reports contacts 10 cm apart, which only cost time
    SolverMuJoCo.register_custom_attributes(builder)
    return builder


def _as_xml(spec: BackendSpec) -> str:
    """Write the scene with the inertias that MuJoCo compiled, so that Newton derives none."""
    mjspec = spec.mjspec.copy()
    for body in mjspec.bodies[1:]:
        compiled = spec.model.body(body.name)
        if compiled.mass[0] > 0:
            body.explicitinertial, body.mass = True, compiled.mass[0]
            body.ipos, body.iquat, body.inertia = compiled.ipos, compiled.iquat, compiled.inertia
            body.fullinertia = [np.nan] * 6
    # Newton reads a height field's file only if its size is stated, which MJCF forbids.
    for index, field in enumerate(mjspec.hfields):
        if field.file:
            heights = spec.model.hfield(index).data
            field.file, field.content_type = "", ""
            (field.nrow, field.ncol), field.userdata = heights.shape, heights.ravel()
    return mjspec.to_xml()


def _indices_by_id(
    labels: Sequence[str], model: mujoco.MjModel, kind: str, ids: range
) -> dict[int, int]:
    """Map IDs to Newton's indices. Its labels are paths that end in a name, with `-` made `_`."""
    expected = {getattr(model, kind)(i).name.replace("-", "_"): i for i in ids}
    found = {}
    for index, label in enumerate(labels):
        parts = label.replace("-", "_").split("/")
        tails = ("/".join(parts[start:]) for start in range(len(parts)))
        name = next((tail for tail in tails if tail in expected), None)
        if name is not None:
            found[expected[name]] = index
    return found


def solver_dofs(source: mujoco.MjModel, imported: ImportedScene, solver: SolverMuJoCo) -> list[int]:
    """List the solver's index for each of the scene's degrees of freedom."""
    dof_ids = _inverse(solver.mjc_dof_to_newton_dof)
    starts = imported.joint_starts
    return [
        dof_ids[starts[joint][1] + dof - source.jnt_dofadr[joint]]
        for dof, joint in enumerate(source.dof_jntid)
    ]


def solver_ids(
    source: mujoco.MjModel, imported: ImportedScene, solver: SolverMuJoCo
) -> dict[int, dict[int, int]]:
    """Map the scene's IDs to the solver's, for each `mjtObj` type, where the solver keeps them."""
    built = solver.mj_model
    body_ids, geom_ids = (
        _inverse(solver.mjc_body_to_newton),
        _inverse(solver.mjc_geom_to_newton_shape),
    )
    bodies = {0: 0} | {body: body_ids[row] for body, row in imported.body_rows.items()}
    shapes = imported.geom_shapes
    dofs = np.array(solver_dofs(source, imported, solver))
    # The solver names a site by its label and its shape's index.
    sites = [built.site(site).name.rpartition("_")[0] for site in range(built.nsite)]
    tendons = [built.tendon(tendon).name for tendon in range(built.ntendon)]
    return {
        int(_Obj.mjOBJ_BODY): bodies,
        int(_Obj.mjOBJ_XBODY): bodies,
        int(_Obj.mjOBJ_GEOM): {g: geom_ids[at] for g, at in shapes.items() if at in geom_ids},
        int(_Obj.mjOBJ_JOINT): dict(enumerate(built.dof_jntid[dofs[source.jnt_dofadr]].tolist())),
        int(_Obj.mjOBJ_SITE): _indices_by_id(sites, source, "site", range(source.nsite)),
        int(_Obj.mjOBJ_TENDON): _indices_by_id(tendons, source, "tendon", range(source.ntendon)),
        int(_Obj.mjOBJ_ACTUATOR): _inverse(solver.mjc_actuator_to_newton_idx),
    }


def _inverse(to_newton: object) -> dict[int, int]:
    """Invert one of the solver's index tables, for the first env."""
    if to_newton is None:
        return {}
    table = np.atleast_2d(to_newton.numpy())[0]  # type: ignore[attr-defined]
    return {in_newton: index for index, in_newton in enumerate(table.tolist())}


def check_import(source: mujoco.MjModel, imported: mujoco.MjModel) -> None:
    """Refuse features that Newton leaves out, and warn of numbers that it changes."""
    missing = _ignored_options(source.opt, imported.opt)
    missing += [
        kind for size, kind in _COUNTS.items() if getattr(imported, size) < getattr(source, size)
    ]
    if missing:
        raise UserError(
            f"The newton backend cannot simulate this scene's {', '.join(missing)}. "
            "Use the mujoco backend."
        )
    arrays = (
        f"{kind}_{name}" for kind, names in _COMPARED_FIELDS.items() for name in names.split()
    )
    changed = [
        name
        for name in arrays
        if not _all_present(_distinct_values(source, name), _distinct_values(imported, name))
    ]
    if changed:
        warn_about_model(f"Newton does not keep this scene's {', '.join(changed)} as MuJoCo does.")


def _check_tendons(source: mujoco.MjModel) -> None:
    """Refuse a fixed tendon over a joint that Newton merges with others, and so leaves out."""
    for tendon in range(source.ntendon):
        path = source.tendon_adr[tendon] + np.arange(source.tendon_num[tendon])
        on_joints = path[source.wrap_type[path] == int(mujoco.mjtWrap.mjWRAP_JOINT)]
        for joint in source.wrap_objid[on_joints]:
            if source.body_jntnum[source.jnt_bodyid[joint]] > 1:
                raise UserError(
                    f"The newton backend cannot run the tendon {source.tendon(tendon).name!r} over "
                    f"{source.joint(joint).name!r}, whose body has other joints. Give that joint "
                    "a body of its own, or use the mujoco backend."
                )


def _ignored_options(source: mujoco.MjOption, imported: mujoco.MjOption) -> list[str]:
    used, ignored = read_option(imported), []
    for name, expected in read_option(source).items():
        if name in ("disable", "enable"):
            flags = set(expected).symmetric_difference(used[name]) - _FLAGS_IN_MODEL
            ignored += [f"flag {flag}" for flag in sorted(flags)]
        elif name not in _OPTIONS_SET_SEPARATELY and not _same_option(expected, used[name]):
            ignored.append(f"{name} {expected}")
    return ignored


def _same_option(expected: Any, used: Any) -> bool:
    if isinstance(expected, str) or np.shape(expected) != np.shape(used):
        return expected == used
    return bool(np.allclose(expected, used, rtol=1e-4, atol=0))


def _distinct_values(model: mujoco.MjModel, name: str) -> np.ndarray:
    """Return a field's distinct values, since Newton reorders parts and drops visual geoms."""
    values = getattr(model, name)
    if name.startswith("geom_"):
        values = values[(model.geom_contype | model.geom_conaffinity) != 0]
    return np.unique(values[values != 0])


def _all_present(expected: np.ndarray, used: np.ndarray) -> bool:
    return all(np.isclose(value, used, rtol=1e-3, atol=0).any() for value in expected)
