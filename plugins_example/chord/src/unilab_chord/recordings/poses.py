"""Checks objects' poses that are given as rotation vectors or matrices, and converts them."""

from collections.abc import Container

import numpy as np
from scipy.spatial.transform import Rotation

from unilab_chord.scene.geometry import as_quat
from unilab_chord.scene.reference import UNIT_TOLERANCE
from unilab_core import UserError

POSE_ARRAYS = ("object_pos", "object_quat", "object_rotvec", "object_pose")
MAX_RADIANS = 7.0
"""An angle above this, a little over a full turn, is taken to be in degrees."""
_LAST_ROW, _LAST_ROW_TOLERANCE = np.array([0, 0, 0, 1]), 1e-3
_FORMS = "object_pos with object_quat or object_rotvec, or object_pose alone"


def rotation_array(names: Container[str]) -> str:
    """Return the name of the one array that holds the objects' orientations."""
    given = [name for name in POSE_ARRAYS if name in names]
    rotations = [name for name in given if name != "object_pos"]
    if len(rotations) > 1 or given == ["object_pos", "object_pose"]:
        raise UserError(
            f"The objects' poses are given twice, in {', '.join(given)}. Give {_FORMS}."
        )
    if not rotations:
        raise UserError(f"the array object_quat is missing. Give {_FORMS}.")
    return rotations[0]


def quats_from_rotvecs(rotvecs: np.ndarray, start: int) -> np.ndarray:
    """Convert (T, B, 3) rotation vectors in radians to wxyz quaternions, with NaN where lost.

    Messages count the first frame as `start`.
    """
    known = np.isfinite(rotvecs).all(-1)
    angles = np.linalg.norm(np.where(known[..., None], rotvecs, 0), axis=-1).max(1)
    if angles.max() > MAX_RADIANS:
        raise UserError(
            f"object_rotvec turns by {angles.max():.0f} at frame {start + angles.argmax()}, which "
            "looks like degrees. Give it in radians, of at most one turn."
        )
    quats = np.full((*known.shape, 4), np.nan)
    if known.any():
        quats[known] = as_quat(Rotation.from_rotvec(rotvecs[known]))
    return quats


def poses_from_matrices(matrices: np.ndarray, start: int) -> tuple[np.ndarray, np.ndarray]:
    """Split (T, B, 4, 4) object-to-world matrices into positions and wxyz quaternions.

    Both are NaN where a matrix is lost. Messages count the first frame as `start`.
    """
    known = np.isfinite(matrices).all((2, 3))
    pos, quats = (np.full((*known.shape, size), np.nan) for size in (3, 4))
    if known.any():
        seen = matrices[known]
        _require_rigid(seen, start + np.nonzero(known)[0])
        pos[known], quats[known] = seen[:, :3, 3], as_quat(Rotation.from_matrix(seen[:, :3, :3]))
    return pos, quats


def _require_rigid(matrices: np.ndarray, frames: np.ndarray) -> None:
    """Refuse (N, 4, 4) matrices, of the (N,) `frames`, that do more than rotate and translate."""
    bad_row, bad_column = (
        abs(last - _LAST_ROW).max(1) > _LAST_ROW_TOLERANCE
        for last in (matrices[:, 3], matrices[:, :, 3])
    )
    if bad_row.any() and not bad_column.any():
        raise UserError(
            "object_pose is transposed: its translation is in the last row, and belongs in the "
            "last column. Save object_pose.swapaxes(-1, -2)."
        )
    if bad_row.any():
        raise UserError(
            f"The last row of object_pose is not 0 0 0 1 at frame {frames[bad_row.argmax()]}. "
            "Mark a lost frame with NaN."
        )
    scales = np.linalg.svd(matrices[:, :3, :3], compute_uv=False)
    if (stretched := abs(scales - 1).max(1) >= UNIT_TOLERANCE).any():
        at = stretched.argmax()
        raise UserError(
            f"object_pose is not a rotation at frame {frames[at]}: its upper left 3 × 3 scales "
            f"lengths by {', '.join(f'{scale:.3g}' for scale in scales[at])}. If that converts "
            "the mesh's units, take it out and pass --mesh-units."
        )
    if (mirrored := np.linalg.det(matrices[:, :3, :3]) < 0).any():
        raise UserError(
            f"object_pose is not a rotation at frame {frames[mirrored.argmax()]}, but a "
            "reflection. The world's axes and the object's must both be right-handed."
        )
