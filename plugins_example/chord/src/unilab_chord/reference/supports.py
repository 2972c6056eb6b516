"""Reads what an object stands on from a USD file of cylinders and cubes."""

from pathlib import Path

import numpy as np
from pxr import Sdf, Tf, Usd, UsdGeom
from scipy.spatial.transform import Rotation

from unilab_chord.reference.model import Support, quaternions
from unilab_core import UserError

# Which of a cylinder's own axes become a support's x, y and z.
_AXES = {"X": [1, 2, 0], "Y": [2, 0, 1], "Z": [0, 1, 2]}


def read_supports(path: Path) -> tuple[Support, ...]:
    try:
        layer = Sdf.Layer.CreateAnonymous(".usda")
        layer.ImportFromString(path.read_text(encoding="utf-8-sig"))
        stage = Usd.Stage.Open(layer)
    except (Tf.ErrorException, UnicodeDecodeError) as error:
        raise UserError(f"{path} is not a text USD file: {str(error).strip()}") from error
    supports = []
    for prim in stage.Traverse():
        if prim.IsA(UsdGeom.Cylinder):
            cylinder = UsdGeom.Cylinder(prim)
            radius, height = cylinder.GetRadiusAttr().Get(), cylinder.GetHeightAttr().Get()
            size, axes = [radius, radius, height / 2], _AXES[cylinder.GetAxisAttr().Get()]
        elif prim.IsA(UsdGeom.Cube):
            size, axes = [UsdGeom.Cube(prim).GetSizeAttr().Get() / 2] * 3, _AXES["Z"]
        elif prim.IsA(UsdGeom.Gprim):
            raise UserError(f"{path}: {prim.GetPath()} is neither a Cylinder nor a Cube.")
        else:
            continue
        matrix = np.array(UsdGeom.Xformable(prim).ComputeLocalToWorldTransform(Usd.TimeCode()))
        basis = matrix[axes, :3]
        scale = np.linalg.norm(basis, axis=1)
        quat = quaternions(Rotation.from_matrix(basis.T / scale))
        supports.append(Support(prim.IsA(UsdGeom.Cylinder), matrix[3, :3], quat, scale * size))
    return tuple(supports)
