"""Reads the supports that objects stand on from a USD file of cylinders and cubes."""

from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
from pxr import Sdf, Tf, Usd, UsdGeom
from scipy.spatial.transform import Rotation

from unilab_chord.scene.geometry import as_quat
from unilab_chord.scene.reference import Support
from unilab_core import UserError
from unilab_core.errors import located, notify

# Which of a cylinder's own axes become a support's x, y and z.
_CYLINDER_AXES = {"X": [1, 2, 0], "Y": [2, 0, 1], "Z": [0, 1, 2]}
# For each up axis, the rows say where the file's x, y and z point once z is up.
_TO_Z_UP = {"Z": np.eye(3), "Y": np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])}
_CONVENTIONS = {"metersPerUnit": 1.0, "upAxis": "Z"}
"""A file that states no conventions has the recording's."""
_TIME = Usd.TimeCode.EarliestTime()


def read_supports(path: Path) -> tuple[Support, ...]:
    """Return the supports in metres with z up, with sublayers, references and instances."""
    stage = _open(path)
    with located(str(path)):
        to_world = _to_world(stage, path)
        supports = []
        for prim in stage.Traverse(Usd.TraverseInstanceProxies()):
            if prim.IsA(UsdGeom.Gprim) or prim.IsA(UsdGeom.PointInstancer):
                supports.append(_read_support(prim, to_world))
    return tuple(supports)


def _open(path: Path) -> Usd.Stage:
    # USD refuses a byte-order mark, so it is given the text. To find its sublayers that needs a
    # path, which no other open layer may have. Nothing is written there.
    alias = f"{path.absolute()}.{uuid4().hex}.usda"
    try:
        layer = Sdf.Layer.New(Sdf.FileFormat.FindById("usda"), alias)
        layer.ImportFromString(path.read_text(encoding="utf-8-sig"))
        stage = Usd.Stage.Open(layer)
    except (Tf.ErrorException, UnicodeDecodeError) as error:
        cause = str(error).replace(alias, str(path)).strip()
        raise UserError(f"{path} is not a text USD file: {cause}") from error
    for problem in stage.GetCompositionErrors():
        raise UserError(f"{path} cannot be read whole: {str(problem).replace(alias, str(path))}")
    return stage


def _to_world(stage: Usd.Stage, path: Path) -> np.ndarray:
    """Return the (3, 3) matrix that takes the file's row vectors to the world frame."""
    used = _CONVENTIONS | _stated_conventions(stage.GetRootLayer())
    for layer in stage.GetUsedLayers():
        for key, value in _stated_conventions(layer).items():
            if value != used[key]:
                notify(
                    f"{layer.identifier} has {key} = {value}, but in USD the outermost "
                    f"file decides, and {path} has {used[key]}."
                )
    meters, up = used["metersPerUnit"], used["upAxis"]
    if up not in _TO_Z_UP:
        raise UserError(f"upAxis must be Y or Z, not {up!r}.")
    if not isinstance(meters, float) or not meters > 0:
        raise UserError(f"metersPerUnit must be positive, not {meters}.")
    return meters * _TO_Z_UP[str(up)]


def _stated_conventions(layer: Sdf.Layer) -> dict[str, object]:
    root = layer.pseudoRoot
    return {key: root.GetInfo(key) for key in _CONVENTIONS if root.HasInfo(key)}


def _read_support(prim: Usd.Prim, to_world: np.ndarray) -> Support:
    name, is_round = prim.GetPath(), prim.IsA(UsdGeom.Cylinder)
    if is_round:
        radius, height, axis = (_value(prim, key) for key in ("radius", "height", "axis"))
        if axis not in _CYLINDER_AXES:
            raise UserError(f"{name} has the axis {axis!r}, not X, Y or Z.")
        size, axes = [radius, radius, height / 2], _CYLINDER_AXES[axis]
    elif prim.IsA(UsdGeom.Cube):
        size, axes = [_value(prim, "size") / 2] * 3, _CYLINDER_AXES["Z"]
    else:
        raise UserError(f"{name} is neither a Cylinder nor a Cube.")
    matrix = np.array(UsdGeom.Xformable(prim).ComputeLocalToWorldTransform(_TIME))
    basis, pos = matrix[axes, :3] @ to_world, matrix[3, :3] @ to_world
    scale = np.linalg.norm(basis, axis=1)
    half_size = scale * size
    if not (np.isfinite([pos, half_size]).all() and half_size.min() > 0):
        raise UserError(f"{name} needs a finite position, and a size above 0 along every axis.")
    turn = basis.T / scale
    sheared = not np.allclose(turn.T @ turn, np.eye(3), atol=1e-3)
    if sheared or (is_round and not np.isclose(half_size[0], half_size[1], rtol=1e-3)):
        raise UserError(f"{name} is scaled so that it is no longer a round cylinder or a box.")
    if np.linalg.det(turn) < 0:
        turn[:, 0] *= -1  # Both shapes are their own mirror images.
    return Support(is_round, pos, as_quat(Rotation.from_matrix(turn)), half_size)


def _value(prim: Usd.Prim, attribute: str) -> Any:
    return prim.GetAttribute(attribute).Get(_TIME)
