"""Builds Newton's model from the composed scene, and maps MuJoCo's IDs onto it."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import mujoco
import newton
import numpy as np
import warp as wp
from newton.solvers import SolverMuJoCo

from unilab_core.contracts.backend import BackendSpec
from unilab_core.errors import UserError
from unilab_core.sim.backends.newton.fidelity import check_tendons


@dataclass(frozen=True)
class Imported:
    model: newton.Model
    body_rows: dict[int, int]
    geom_shapes: dict[int, int]
    """Geom ID to the shape's index within a world, for the geoms that Newton keeps."""
    joint_starts: list[tuple[int, int]]
    """By joint ID, where its position and its velocity begin in one world's Newton arrays."""


def import_scene(spec: BackendSpec, device: wp.Device) -> Imported:
    source = spec.model
    if source.nv == 0:
        raise UserError("The newton backend needs a scene with at least one joint.")
    if spec.sim.solver == "pgs":
        raise UserError("The newton backend has no solver pgs. Set env.sim.solver to newton or cg.")
    check_tendons(source)
    world, worlds = _builder(), _builder()
    try:
        # Newton would keep 64 vertices of a hull that states no limit, where MuJoCo keeps all.
        world.add_mjcf(_as_xml(spec), ctrl_direct=True, parse_cameras=False, mesh_maxhullvert=-1)
    except (ValueError, NotImplementedError, OSError) as error:
        raise UserError(f"Newton cannot import this scene: {error}") from error
    rows = by_id(world.body_label, source, "body", range(1, source.nbody))
    found = world.joint_coord_count, world.joint_dof_count, len(rows)
    if found != (source.nq, source.nv, source.nbody - 1):
        raise UserError("Newton imports this scene with other joints or bodies than MuJoCo does.")
    worlds.replicate(world, spec.num_envs)
    with warnings.catch_warnings():
        # Height fields are fixed, so MuJoCo never collides two of them either.
        warnings.filterwarnings("ignore", "Heightfield-vs-heightfield")
        model = worlds.finalize(device=device)
    model.set_gravity((0.0, 0.0, 0.0) if "gravity" in spec.sim.disable else spec.sim.gravity)
    shapes = by_id(world.shape_label, source, "geom", range(source.ngeom))
    return Imported(model, rows, shapes, _joint_starts(world, source, rows))


def _joint_starts(
    world: newton.ModelBuilder, source: mujoco.MjModel, rows: dict[int, int]
) -> list[tuple[int, int]]:
    """Newton makes one joint of all that a body has."""
    starts = []
    for joint, body in enumerate(source.jnt_bodyid):
        first, merged = source.body_jntadr[body], world.joint_child.index(rows[body])
        q = world.joint_q_start[merged] + source.jnt_qposadr[joint] - source.jnt_qposadr[first]
        qd = world.joint_qd_start[merged] + source.jnt_dofadr[joint] - source.jnt_dofadr[first]
        starts.append((q, qd))
    return starts


def _builder() -> newton.ModelBuilder:
    builder = newton.ModelBuilder()
    builder.rigid_gap = 0.0  # the default reports contacts 10 cm apart, which only cost time
    SolverMuJoCo.register_custom_attributes(builder)
    return builder


def _as_xml(spec: BackendSpec) -> str:
    """With every inertia stated as MuJoCo compiled it, so that Newton derives none of its own."""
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


def by_id(labels: Sequence[str], model: mujoco.MjModel, kind: str, ids: range) -> dict[int, int]:
    """Newton's labels are paths that end in the part's name, with hyphens made underscores."""
    wanted = {getattr(model, kind)(i).name.replace("-", "_"): i for i in ids}
    found = {}
    for index, label in enumerate(labels):
        parts = label.replace("-", "_").split("/")
        tails = ("/".join(parts[start:]) for start in range(len(parts)))
        name = next((tail for tail in tails if tail in wanted), None)
        if name is not None:
            found[wanted[name]] = index
    return found
