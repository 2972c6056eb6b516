"""Reads a motion's file."""

from pathlib import Path

import numpy as np

from unilab_core import UserError
from unilab_core.files import open_archive, require
from unilab_humanoid.anatomy import Anatomy
from unilab_humanoid.motions.array_layout import ARRAYS, OF_NAMES, motion_in_arrays
from unilab_humanoid.motions.csv_layout import motion_in
from unilab_humanoid.motions.motion import Motion
from unilab_humanoid.motions.pickles import read_pickled_arrays
from unilab_humanoid.motions.table import read_table

_MOST_MEGABYTES, _MOST_NPZ_MEGABYTES = 100, 1000
_SLOWEST_FPS, _FASTEST_FPS = 1, 2000


def format_of(path: Path) -> str:
    return {".npz": "npz", ".pkl": "pkl", ".pickle": "pkl"}.get(path.suffix.lower(), "csv")


def read_motion(path: Path, robot: Anatomy, fps: float | None, as_written: bool) -> Motion:
    """With its joints in the file's order. `fps` takes the place of the file's own rate."""
    if not path.is_file():
        raise UserError("there is no such file.")
    if format_of(path) == "npz":
        motion = motion_in_arrays(_archived_arrays(path, len(robot.joints)), robot, fps)
    elif path.stat().st_size > _MOST_MEGABYTES * 1e6:
        raise UserError(f"it is larger than {_MOST_MEGABYTES} MB, the most that is read.")
    elif format_of(path) == "pkl":
        motion = motion_in_arrays(read_pickled_arrays(path, ARRAYS), robot, fps)
    else:
        motion = motion_in(read_table(path), robot.joints, fps, as_written)
    if not _SLOWEST_FPS <= motion.fps <= _FASTEST_FPS:
        raise UserError(
            f"it has {motion.fps:.3g} frames a second, and {_SLOWEST_FPS} to {_FASTEST_FPS} are "
            "supported. Times are in seconds; task.motion_fps gives the rate."
        )
    is_unit = abs(np.linalg.norm(motion.root_quat, axis=1) - 1) < 0.05
    require("the root's quaternion", is_unit, "(after its position) is not of unit length")
    return motion


def _archived_arrays(path: Path, joints: int) -> dict[str, np.ndarray]:
    with open_archive(path, _MOST_NPZ_MEGABYTES) as archive:
        for name in set(OF_NAMES) & set(archive.names()):
            archive.expect(name, archive.length(name, "names", joints, joints + 1), kind=str)
        return {name: archive.array(name) for name in ARRAYS if name in archive.names()}
