"""Finds the scene's parts in the MuJoCo model that Newton's solver builds for itself."""

import mujoco
import numpy as np
from newton.solvers import SolverMuJoCo

from unilab_core.sim.backends.newton.importing import Imported, by_id

_Kind = mujoco.mjtObj


def solver_dofs(source: mujoco.MjModel, imported: Imported, solver: SolverMuJoCo) -> list[int]:
    """The solver's address of each degree of freedom."""
    of_newton = _inverse(solver.mjc_dof_to_newton_dof)
    starts = imported.joint_starts
    return [
        of_newton[starts[joint][1] + dof - source.jnt_dofadr[joint]]
        for dof, joint in enumerate(source.dof_jntid)
    ]


def solver_ids(
    source: mujoco.MjModel, imported: Imported, solver: SolverMuJoCo
) -> dict[int, dict[int, int]]:
    """By `mjtObj`, the solver's ID for each of the scene's that it keeps."""
    built = solver.mj_model
    of_row, of_shape = (
        _inverse(solver.mjc_body_to_newton),
        _inverse(solver.mjc_geom_to_newton_shape),
    )
    bodies = {0: 0} | {body: of_row[row] for body, row in imported.body_rows.items()}
    shapes = imported.geom_shapes
    dofs = np.array(solver_dofs(source, imported, solver))
    # The solver names a site by its label and its shape's index.
    sites = [built.site(site).name.rpartition("_")[0] for site in range(built.nsite)]
    tendons = [built.tendon(tendon).name for tendon in range(built.ntendon)]
    return {
        int(_Kind.mjOBJ_BODY): bodies,
        int(_Kind.mjOBJ_XBODY): bodies,
        int(_Kind.mjOBJ_GEOM): {g: of_shape[at] for g, at in shapes.items() if at in of_shape},
        int(_Kind.mjOBJ_JOINT): dict(enumerate(built.dof_jntid[dofs[source.jnt_dofadr]].tolist())),
        int(_Kind.mjOBJ_SITE): by_id(sites, source, "site", range(source.nsite)),
        int(_Kind.mjOBJ_TENDON): by_id(tendons, source, "tendon", range(source.ntendon)),
        int(_Kind.mjOBJ_ACTUATOR): _inverse(solver.mjc_actuator_to_newton_idx),
    }


def _inverse(to_newton: object) -> dict[int, int]:
    """Of one of the solver's tables, for the first world."""
    if to_newton is None:
        return {}
    table = np.atleast_2d(to_newton.numpy())[0]  # type: ignore[attr-defined]
    return {newton: own for own, newton in enumerate(table.tolist())}
