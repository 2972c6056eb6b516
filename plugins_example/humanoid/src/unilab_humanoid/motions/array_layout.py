"""What the arrays of a motion's `.npz` or `.pkl` mean."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from unilab_core import UserError
from unilab_core.errors import notify_once
from unilab_core.files import require
from unilab_humanoid.anatomy import Anatomy
from unilab_humanoid.motions.csv_layout import require_width
from unilab_humanoid.motions.motion import MOST_FRAMES, Motion

Arrays = Mapping[str, np.ndarray]
OF_NAMES = ("joint_names", "dof_names")
ARRAYS = (
    *("fps", "qpos", "joint_pos", "body_pos_w", "body_quat_w"),
    *("root_pos", "root_rot", "dof_pos", *OF_NAMES),
)
_SAME_PLACE, _SAMPLES = 0.03, 20
"""The metres by which a link may differ in two models of one robot, over this many frames."""


def motion_in_arrays(arrays: Arrays, robot: Anatomy, fps: float | None) -> Motion:
    pose, order = _pose(arrays, len(robot.joints))
    require_width(pose.shape[1], robot.joints)
    pos, quat, angles = np.split(pose, [3, 7], axis=1)
    quat = np.roll(quat, 1, axis=1) if order == "xyzw" else quat
    motion = Motion(fps or _rate(arrays), pos, quat, angles, _joint_names(arrays, robot), order)
    if "body_pos_w" not in arrays or motion.joint_names:
        return motion
    return _as_its_bodies_show(motion, _series(arrays, "body_pos_w", 3, len(motion)), robot)


def _pose(arrays: Arrays, joints: int) -> tuple[np.ndarray, str]:
    """Rows of the root's position, its quaternion and the joints, and the quaternion's order."""
    if "root_rot" in arrays:  # GMR
        angles = _series(arrays, "dof_pos", 2)
        root = [_series(arrays, name, 2, len(angles)) for name in ("root_pos", "root_rot")]
        return np.hstack([*root, angles]), "xyzw"
    pose = _series(arrays, "qpos" if "qpos" in arrays else "joint_pos", 2)
    if pose.shape[1] == joints and "body_pos_w" in arrays:  # mjlab and BeyondMimic
        bodies = [_series(arrays, name, 3, len(pose)) for name in ("body_pos_w", "body_quat_w")]
        return np.hstack([*(each[:, 0] for each in bodies), pose]), "wxyz"
    if pose.shape[1] == 7 + joints + 7 and "qpos" in arrays:  # Holosoma, with an object
        notify_once("The last 7 columns of qpos are taken for an object, which is not simulated.")
        pose = pose[:, :-7]
    if _is_unit(pose[:, :4]) and not _is_unit(pose[:, 3:7]):  # OmniRetarget
        pose = np.hstack([pose[:, 4:7], pose[:, :4], pose[:, 7:]])
    return pose, "wxyz"


def _is_unit(vectors: np.ndarray) -> bool:
    return np.allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-3)


def _series(arrays: Arrays, name: str, axes: int, frames: int | None = None) -> np.ndarray:
    if name not in arrays:
        raise UserError(f"the array {name} is missing.")
    values = arrays[name]
    if values.ndim != axes or values.dtype.kind not in "fiu" or not values.size:
        raise UserError(f"{name} must hold numbers on {axes} axes, the first for the frames.")
    if frames not in (None, len(values)):
        raise UserError(f"{name} has {len(values):,} frames, and the joints have {frames:,}.")
    if not 2 <= len(values) <= MOST_FRAMES:
        raise UserError(f"{name} has {len(values):,} frames; 2 to {MOST_FRAMES:,} are supported.")
    if width := {"root_pos": 3, "root_rot": 4, "body_pos_w": 3, "body_quat_w": 4}.get(name):
        require(name, values.shape[-1] == width, f"must have {width} values on its last axis")
    require(name, abs(values) < 1e12, "holds NaN, infinity or a huge number")
    return values.astype(float)


def _joint_names(arrays: Arrays, robot: Anatomy) -> tuple[str, ...] | None:
    if not (key := next((key for key in OF_NAMES if key in arrays), None)):
        return None
    names = arrays[key]
    if names.shape == (1 + len(robot.joints),):  # as MuJoCo lists them, with the free joint first
        names = names[1:]
    if names.dtype.kind not in "US" or names.shape != (len(robot.joints),):
        raise UserError(f"{key} must hold text: the names of {len(robot.joints)} joints.")
    text = np.char.decode(names, errors="replace") if names.dtype.kind == "S" else names
    return tuple(text.tolist())


def _rate(arrays: Arrays) -> float:
    if "fps" not in arrays:
        raise UserError("it has no array fps. Add one, or give task.motion_fps.")
    if arrays["fps"].size != 1 or arrays["fps"].dtype.kind not in "fiu":
        raise UserError("fps must be one number.")
    return float(arrays["fps"].item())


def _as_its_bodies_show(motion: Motion, bodies_w: np.ndarray, robot: Anatomy) -> Motion:
    """In the orders of joints and quaternions that put the robot's links where the file has any."""
    frames = np.linspace(0, len(motion) - 1, _SAMPLES).astype(int)

    def misfit(reading: Motion) -> float:
        links = robot.link_positions(reading.in_order(robot.joints), frames)
        distances = np.linalg.norm(links[:, :, None] - bodies_w[frames, None], axis=-1)
        # One side may have bodies that the other lacks, so each of the fewer seeks its nearest.
        nearest = distances.min(2 if bodies_w.shape[1] >= len(np.unique(links[0], axis=0)) else 1)
        return float(nearest.mean(0).max())

    readings = [
        replace(each, joint_names=names, assumed_order=None)
        for each in (motion, motion.in_other_quaternion_order())
        for names in (robot.joints, robot.breadth_first)
    ]
    if (least := misfit(best := min(readings, key=misfit))) > _SAME_PLACE:
        raise UserError(
            f"its joints put a link {100 * least:.0f} cm from body_pos_w, in the "
            "model's order or in Isaac Lab's. Add an array joint_names. Is task.robot the one that "
            "it was made for?"
        )
    return best
