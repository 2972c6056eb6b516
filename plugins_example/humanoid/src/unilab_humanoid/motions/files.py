"""Reads a motion's file."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from unilab_core import UserError
from unilab_core.archives import Archive, open_archive, require
from unilab_humanoid.motions.csv_layout import motion_in, require_width
from unilab_humanoid.motions.motion import Motion
from unilab_humanoid.motions.table import read_table

_MOST_CSV_MEGABYTES, _MOST_NPZ_MEGABYTES = 100, 1000
_MOST_FRAMES = 1_000_000
_SLOWEST_FPS, _FASTEST_FPS = 1, 2000


def read_motion(path: Path, joints: Sequence[str], fps: float | None = None) -> Motion:
    """With its joints in the order given. `fps` takes the place of the file's own rate."""
    if not path.is_file():
        raise UserError("there is no such file.")
    if path.suffix.lower() == ".npz":
        with open_archive(path, _MOST_NPZ_MEGABYTES) as archive:
            motion = _motion_in(archive, joints, fps)
    elif path.stat().st_size > _MOST_CSV_MEGABYTES * 1e6:
        raise UserError(f"it is larger than {_MOST_CSV_MEGABYTES} MB, the most that is read.")
    else:
        motion = motion_in(read_table(path), joints, fps)
    if not _SLOWEST_FPS <= motion.fps <= _FASTEST_FPS:
        raise UserError(
            f"it has {motion.fps:.3g} frames a second, and {_SLOWEST_FPS} to {_FASTEST_FPS} are "
            "supported. Times are in seconds; task.motion_fps gives the rate."
        )
    is_unit = abs(np.linalg.norm(motion.root_quat, axis=1) - 1) < 0.05
    require("the root's quaternion", is_unit, "(after its position) is not of unit length")
    return motion.in_order(joints)


def _motion_in(archive: Archive, joints: Sequence[str], fps: float | None) -> Motion:
    """`joint_pos` has MuJoCo's `qpos`, so its quaternion is wxyz."""
    frames = archive.length("joint_pos", "frames", 2, _MOST_FRAMES)
    require_width(archive.length("joint_pos", "columns", 1, _MOST_FRAMES, axis=1), joints)
    archive.expect("joint_pos", frames, 7 + len(joints))
    pos, quat, angles = np.split(archive.value("joint_pos"), [3, 7], axis=1)
    if "joint_names" in archive.names():
        archive.expect("joint_names", len(joints), kind=str)
        joints = archive.value("joint_names")
    return Motion(fps or _rate(archive), pos, quat, angles, tuple(joints))


def _rate(archive: Archive) -> float:
    if "fps" not in archive.names():
        raise UserError("it has no array fps. Add one, or give task.motion_fps.")
    fps = archive.array("fps")
    if fps.size != 1 or fps.dtype.kind not in "fiu":
        raise UserError("fps must be one number.")
    return float(fps.item())
