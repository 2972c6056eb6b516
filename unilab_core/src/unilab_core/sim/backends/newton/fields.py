"""Writing per-env values of MuJoCo's fields into the arrays of Newton's model."""

from collections.abc import Iterable
from functools import reduce
from operator import attrgetter, or_

import mujoco
import numpy as np
import torch
import warp as wp
from newton import ModelFlags
from torch import Tensor

from unilab_core.sim.backends.newton.importing import ImportedScene
from unilab_core.sim.model.parts import ASSET_GEOMS

_BODY, _SHAPE = ModelFlags.BODY_INERTIAL_PROPERTIES, ModelFlags.SHAPE_PROPERTIES
_FORCE, _ACTUATOR = ModelFlags.JOINT_DOF_FORCE_PROPERTIES, ModelFlags.ACTUATOR_PROPERTIES
_FRICTIONS = "shape_material_mu shape_material_mu_torsional shape_material_mu_rolling"
_NEWTON_ARRAYS = {
    "actuator_biasprm": ("mujoco.actuator_biasprm", _ACTUATOR),
    "actuator_forcerange": ("mujoco.actuator_forcerange", _ACTUATOR),
    "actuator_gainprm": ("mujoco.actuator_gainprm", _ACTUATOR),
    "body_gravcomp": ("mujoco.gravcomp", _BODY),
    "body_inertia": ("body_inertia", _BODY),
    "body_ipos": ("body_com", _BODY),
    "body_mass": ("body_mass", _BODY),
    "dof_armature": ("joint_armature", ModelFlags.JOINT_DOF_INERTIAL_PROPERTIES),
    "dof_damping": ("joint_damping", _FORCE),
    "dof_frictionloss": ("joint_friction", _FORCE),
    "geom_friction": (_FRICTIONS, _SHAPE),
    "geom_size": ("shape_scale", _SHAPE),
    "geom_solimp": ("mujoco.geom_solimp", _SHAPE),
    "jnt_actfrcrange": ("joint_effort_limit", _FORCE),
    "jnt_stiffness": ("joint_stiffness", _FORCE),
    "opt.gravity": ("gravity", ModelFlags.MODEL_PROPERTIES),
    "pair_friction": ("mujoco.pair_friction", _SHAPE),
}
"""For each field, the Newton arrays that share its columns, and the flag that reports a change."""
NEWTON_FIELDS = tuple(_NEWTON_ARRAYS)


def change_flags(fields: Iterable[str]) -> int:
    return reduce(or_, (int(_NEWTON_ARRAYS[field][1]) for field in fields))


class FieldWriter:
    """Copies one field from MuJoCo's rows and columns to Newton's."""

    def __init__(
        self, source: mujoco.MjModel, imported: ImportedScene, num_envs: int, field: str
    ) -> None:
        self._field = field
        arrays = [
            wp.to_torch(attrgetter(a)(imported.model)) for a in _NEWTON_ARRAYS[field][0].split()
        ]
        if field == "opt.gravity":
            arrays = [arrays[0][:num_envs]]
        self._arrays = [array.view(num_envs, len(array) // num_envs, -1) for array in arrays]
        device = arrays[0].device
        pairs = torch.tensor(_row_pairs(field, source, imported), dtype=torch.long, device=device)
        self._source_rows, self._target_rows = pairs.view(-1, 2).T
        if field == "body_inertia":
            axes = np.zeros((source.nbody, 9))
            for body, quat in enumerate(source.body_iquat):
                mujoco.mju_quat2Mat(axes[body], quat)
            self._axes = torch.tensor(axes, dtype=torch.float32, device=device)[self._source_rows]
            # Newton raises inertias that are too small for float32, and they stay that large.
            is_tiny = (source.body_inertia < 1e-10) & (source.body_mass[:, None] > 0)
            self._min_inertia = torch.tensor(1e-6 * is_tiny).to(self._axes)[self._source_rows]

    def write(self, values: Tensor) -> None:
        """Write `values`, (num_envs, rows, columns), which are laid out as in the `MjModel`."""
        values = values[:, self._source_rows]
        if self._field == "body_inertia":
            axes, moments = self._axes.view(-1, 3, 3), values.maximum(self._min_inertia)
            values = ((axes * moments[..., None, :]) @ axes.mT).flatten(2)
        elif self._field == "jnt_actfrcrange":
            values = values.abs().amax(2, keepdim=True)
        for array, columns in zip(self._arrays, values.chunk(len(self._arrays), 2), strict=True):
            array[:, self._target_rows] = columns


def _row_pairs(
    field: str, source: mujoco.MjModel, imported: ImportedScene
) -> list[tuple[int, int]]:
    """Pair each row of the field that Newton keeps with its row in one env of Newton's arrays."""
    if field.startswith("body_"):
        return list(imported.body_rows.items())
    if field.startswith("geom_"):
        fixed = [*ASSET_GEOMS, int(mujoco.mjtGeom.mjGEOM_PLANE)] * (field == "geom_size")
        return [
            pair for pair in imported.geom_shapes.items() if source.geom_type[pair[0]] not in fixed
        ]
    if field.startswith("actuator_"):
        return [(actuator, actuator) for actuator in range(source.nactuator)]
    if field.startswith("pair_"):
        return _match_contact_pairs(source, imported)
    if field.startswith("opt."):
        return [(0, 0)]
    dofs = [
        (dof, int(joint), imported.joint_starts[joint][1] + dof - int(source.jnt_dofadr[joint]))
        for dof, joint in enumerate(source.dof_jntid)
    ]
    if field.startswith("dof_"):
        return [(dof, row) for dof, _, row in dofs]
    is_limit = field == "jnt_actfrcrange"
    return [
        (joint, row) for _, joint, row in dofs if source.jnt_actfrclimited[joint] or not is_limit
    ]


def _match_contact_pairs(source: mujoco.MjModel, imported: ImportedScene) -> list[tuple[int, int]]:
    """Match `<pair>`s by their geoms, since MuJoCo sorts them and Newton keeps the file's order."""
    attributes, shapes = imported.model.mujoco, imported.geom_shapes
    ends = (
        array.numpy()[: source.npair] for array in (attributes.pair_geom1, attributes.pair_geom2)
    )
    in_newton = [set(pair) for pair in zip(*ends, strict=True)]
    return [
        (pair, in_newton.index({shapes[first], shapes[second]}))
        for pair, (first, second) in enumerate(
            zip(source.pair_geom1, source.pair_geom2, strict=True)
        )
    ]
