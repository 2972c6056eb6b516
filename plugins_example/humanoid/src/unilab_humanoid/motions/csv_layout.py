"""What the columns of a motion's CSV mean."""

import re
from collections.abc import Sequence

import numpy as np

from unilab_core import UserError
from unilab_humanoid.motions.motion import Motion
from unilab_humanoid.motions.names import stem
from unilab_humanoid.motions.table import Table

_LAFAN1_FPS = 30
_COUNTERS = {"", "frame", "frames", "index", "idx", "step", "unnamed0"}
_CLOCKS = {"t", "time", "times", "timestamp", "seconds"}
_OF_A_QUATERNION = re.compile(r"q[wxyz]$|quat|rot|ori")


def motion_in(table: Table, joints: Sequence[str], fps: float | None) -> Motion:
    """Where no header says otherwise: position, quaternion xyzw, then the robot's joints."""
    header = table.header or [f"column {index}" for index in range(table.values.shape[1])]
    stems = [stem(name) for name in header]
    kept = [index for index, name in enumerate(stems) if name not in _COUNTERS | _CLOCKS]
    clocks = [index for index, name in enumerate(stems) if name in _CLOCKS]
    if fps is None:
        fps = _rate(table.values[:, clocks[0]]) if clocks else _LAFAN1_FPS
    require_width(len(kept), joints)

    known = {stem(joint) for joint in joints}
    others = [index for index in kept if stems[index] not in known]
    root = others if len(others) == 7 else kept[:7]
    angles = [index for index in kept if index not in root]
    quat = [index for index in root if _OF_A_QUATERNION.search(stems[index])]
    quat = quat if len(quat) == 4 else root[3:]
    pos = [index for index in root if index not in quat]
    x, y, z, w = _by_axis(quat, stems, "xyzw")
    names = [header[index] for index in angles]
    are_only_numbered = all(name[-1].isdigit() and stem(name) not in known for name in names)
    return Motion(
        fps,
        root_pos=table.values[:, _by_axis(pos, stems, "xyz")],
        root_quat=table.values[:, [w, x, y, z]],
        joint_pos=table.values[:, angles],
        joint_names=tuple(joints if are_only_numbered else names),
    )


def require_width(width: int, joints: Sequence[str]) -> None:
    if width != 7 + len(joints):
        raise UserError(
            f"it has {width} values in a frame, and this robot needs {7 + len(joints)}: the root's "
            f"position (3) and quaternion (4), then {len(joints)} joints. Is task.robot the one "
            "that it was made for?"
        )


def _by_axis(columns: list[int], stems: list[str], axes: str) -> list[int]:
    """In the order of `axes` if their names end in those letters, and otherwise as they come."""
    by_letter = {stems[index][-1]: index for index in columns}
    return [by_letter[axis] for axis in axes] if by_letter.keys() == set(axes) else columns


def _rate(times: np.ndarray) -> float:
    steps = np.diff(times)
    if not len(steps) or not (abs(steps - steps.mean()) < steps.mean() / 2).all():
        raise UserError(
            "its times do not rise evenly. Fill the gaps, or give task.motion_fps to ignore them."
        )
    return float(1 / steps.mean())
