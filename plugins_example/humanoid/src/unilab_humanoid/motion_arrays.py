"""Reads a motion from an `.npz` or `.pkl` file, in the layouts of common retargeting tools."""

import pickle
from dataclasses import replace
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from unilab_core import UserError
from unilab_core.errors import notify_once
from unilab_core.files import Archive, open_archive
from unilab_humanoid.motion import MAX_FRAMES, MotionClip, require_frame_width
from unilab_humanoid.robot import HumanoidModel

_NAME_ARRAYS = ("joint_names", "dof_names")
_ARRAYS = (
    *("fps", "qpos", "joint_pos", "body_pos_w", "body_quat_w"),
    *("root_pos", "root_rot", "dof_pos", *_NAME_ARRAYS),
)
_MAX_MEGABYTES, _MAX_COLUMNS = 1000, 10_000
_MAX_NAME_LENGTH, _MAX_NAMES, _MAX_LIST_VALUES = 200, 1000, 10**7
_LINK_TOLERANCE = 0.03
"""How far apart two models of one robot may put a link, in metres."""
_COMPARED_FRAMES = 20


def read_npz_motion(path: Path, robot: HumanoidModel, fps: float | None) -> MotionClip:
    """Read a motion. A given `fps` overrides the file's."""
    with open_archive(path, _MAX_MEGABYTES) as archive:
        qpos, order = _read_qpos(archive, len(robot.joints))
        require_frame_width(qpos.shape[1], robot.joints)
        pos, quat, joint_pos = np.split(qpos, [3, 7], axis=1)
        quat = np.roll(quat, 1, axis=1) if order == "xyzw" else quat
        names = _read_joint_names(archive, len(robot.joints))
        motion = MotionClip(fps or _read_fps(archive), pos, quat, joint_pos, names, order)
        if names or "body_pos_w" not in archive.names():
            return motion
        return _match_bodies(motion, _read_bodies(archive, "body_pos_w", len(motion), 3), robot)


def read_pickled_motion(path: Path, robot: HumanoidModel, fps: float | None) -> MotionClip:
    """Read a pickled dictionary of the same arrays, without running any code that it names."""
    try:
        with path.open("rb") as stream:
            stored = _InertUnpickler(stream).load()
        arrays = {name: _to_array(stored[name]) for name in _ARRAYS if stored.get(name) is not None}
    except Exception as error:  # A damaged pickle can raise anything.
        raise UserError("it is not a pickled dictionary of NumPy arrays and numbers.") from error
    # As an archive, the arrays get the same checks of their shapes, types and values.
    with TemporaryDirectory() as folder:
        np.savez(copy := Path(folder, "motion.npz"), **arrays)
        return read_npz_motion(copy, robot, fps)


def _read_qpos(archive: Archive, num_joints: int) -> tuple[np.ndarray, str]:
    """Return rows of root position, quaternion and joints, and the quaternion's order."""
    names = archive.names()
    if "root_rot" in names:  # GMR
        joint_pos = _read_frames(archive, "dof_pos")
        pos = _read(archive, "root_pos", len(joint_pos), 3)
        return np.hstack([pos, _read(archive, "root_rot", len(pos), 4), joint_pos]), "xyzw"
    rows = _read_frames(archive, "qpos" if "qpos" in names else "joint_pos")
    if rows.shape[1] == num_joints and "body_pos_w" in names:  # mjlab and BeyondMimic
        pos = _read_bodies(archive, "body_pos_w", len(rows), 3)
        quat = _read_bodies(archive, "body_quat_w", len(rows), 4)
        return np.hstack([pos[:, 0], quat[:, 0], rows]), "wxyz"
    if rows.shape[1] == 7 + num_joints + 7 and "qpos" in names:  # Holosoma, with an object
        notify_once("The last 7 columns of qpos are taken for an object, which is not simulated.")
        rows = rows[:, :-7]
    if _is_unit(rows[:, :4]) and not _is_unit(rows[:, 3:7]):  # OmniRetarget
        rows = np.hstack([rows[:, 4:7], rows[:, :4], rows[:, 7:]])
    return rows, "wxyz"


def _is_unit(vectors: np.ndarray) -> bool:
    return np.allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-3)


def _read(archive: Archive, name: str, *shape: int) -> np.ndarray:
    archive.expect(name, *shape)
    return archive.value(name)


def _read_frames(archive: Archive, name: str) -> np.ndarray:
    frames = archive.length(name, "frames", 2, MAX_FRAMES)
    return _read(archive, name, frames, archive.length(name, "columns", 1, _MAX_COLUMNS, 1))


def _read_bodies(archive: Archive, name: str, frames: int, width: int) -> np.ndarray:
    return _read(archive, name, frames, archive.length(name, "bodies", 1, _MAX_COLUMNS, 1), width)


def _read_joint_names(archive: Archive, num_joints: int) -> tuple[str, ...] | None:
    for name in _NAME_ARRAYS:
        if name in archive.names():
            # MuJoCo lists the free joint first.
            archive.expect(
                name, archive.length(name, "names", num_joints, num_joints + 1), kind=str
            )
            return archive.value(name)[-num_joints:]
    return None


def _read_fps(archive: Archive) -> float:
    if "fps" not in archive.names():
        raise UserError("it has no array fps. Add one, or give task.motion_fps.")
    fps = archive.array("fps")
    if fps.size != 1 or fps.dtype.kind not in "fiu":
        raise UserError("fps must be one number.")
    return float(fps.item())


def _match_bodies(motion: MotionClip, body_pos_w: np.ndarray, robot: HumanoidModel) -> MotionClip:
    """Choose the joint and quaternion orders whose forward kinematics reproduce `body_pos_w`."""
    frames = np.linspace(0, len(motion) - 1, _COMPARED_FRAMES).astype(int)

    def link_error(candidate: MotionClip) -> float:
        links = robot.link_positions(candidate.with_joint_order(robot.joints), frames)
        distances = np.linalg.norm(links[:, :, None] - body_pos_w[frames, None], axis=-1)
        # Either side may have extra bodies, so each of the smaller set is matched to its nearest.
        file_has_more = body_pos_w.shape[1] >= len(np.unique(links[0], axis=0))
        return float(distances.min(2 if file_has_more else 1).mean(0).max())

    candidates = [
        replace(each, joint_names=names, assumed_quat_order=None)
        for each in (motion, motion.with_other_quat_order())
        for names in (robot.joints, robot.isaac_lab_joint_order)
    ]
    best = min(candidates, key=link_error)
    if (error := link_error(best)) > _LINK_TOLERANCE:
        raise UserError(
            f"its joints put a link {100 * error:.0f} cm from body_pos_w, in the model's order or "
            "in Isaac Lab's. Add an array joint_names. Is task.robot the one that it was made for?"
        )
    return best


class _RecordedCall:
    """Stands in for every class or function that a pickle names, and records its arguments."""

    function = ""
    state: Any = None

    def __init__(self, *args: Any) -> None:
        self.args = args

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[_RecordedCall]:
        return type("Call", (_RecordedCall,), {"function": name})


def _to_array(value: Any) -> Any:
    """Rebuild an array from the call that NumPy pickled it as, or from Python values."""
    if not isinstance(value, _RecordedCall):
        return _python_values_to_array(value)
    if value.function == "_reconstruct":
        _, shape, dtype, is_fortran, data = value.state
        order = "F" if is_fortran else "C"
    elif value.function == "_frombuffer":
        data, dtype, shape, order = value.args
    else:  # a NumPy scalar
        (dtype, data), shape, order = value.args, (), "C"
    if isinstance(data, list):
        return _python_values_to_array(data)
    if isinstance(data, _RecordedCall):  # Protocol 2 stores bytes as text.
        data = data.args[0].encode("latin-1")
    flat: Any = np.frombuffer(data, np.dtype(dtype.state[1] + dtype.args[0]))
    return flat.reshape(shape, order=order)


def _python_values_to_array(value: Any) -> np.ndarray:
    """Convert a number, a list or a list of rows, counting first: a pickle can repeat one row."""
    items = value if isinstance(value, list | tuple) else [value]
    rows = [item if isinstance(item, list | tuple) else [item] for item in items]
    if (count := sum(map(len, rows))) > _MAX_LIST_VALUES:
        raise ValueError("too many values")
    for item in chain(*rows):
        is_name = isinstance(item, str | bytes) and len(item) <= _MAX_NAME_LENGTH
        if not (isinstance(item, int | float) or (is_name and count <= _MAX_NAMES)):
            raise TypeError(type(item))
    return np.array(value)
