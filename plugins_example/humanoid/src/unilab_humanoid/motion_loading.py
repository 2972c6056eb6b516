"""Loads a motion file, and checks it against the robot and the ground.

Files seldom state their conventions, so the checks infer them or name the likely mistake.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from unilab_core import UserError
from unilab_core.errors import notify_once
from unilab_core.files import require
from unilab_humanoid.motion import MotionClip
from unilab_humanoid.motion_arrays import read_npz_motion, read_pickled_motion
from unilab_humanoid.motion_csv import read_csv_motion
from unilab_humanoid.robot import HumanoidModel

_MAX_MEGABYTES = 100
_MIN_FPS, _MAX_FPS = 1, 2000
# Distances between the robot's lowest point and the ground, in metres.
_MAX_PENETRATION, _MAX_GAP, _HOVER_GAP, _CONTACT_GAP = 0.05, 0.1, 0.03, 0.02
_SAMPLED_FRAMES = 50
_JOINT_LIMIT_TOLERANCE = 0.05
_PLANTED_FOOT_SPEED = 0.02
_CLEAR_SLIP_RATIO = 0.7
"""One quaternion order is clearly better if its feet slip less than this times the other's."""


def motion_format(path: Path) -> str:
    """Return `npz`, `pkl` or `csv`, by the file's suffix."""
    return {".npz": "npz", ".pkl": "pkl", ".pickle": "pkl"}.get(path.suffix.lower(), "csv")


def load_motion(
    path: Path, robot: HumanoidModel, fps: float | None, quat_order: str | None, as_written: bool
) -> MotionClip:
    """Return a file's motion in the robot's joint order. `TrackingCfg` explains the options."""
    motion = _read_file(path, robot, fps, as_written)
    if quat_order and not motion.assumed_quat_order:
        notify_once("task.motion_quat is not used, since the file itself shows the order.")
    elif quat_order and quat_order != motion.assumed_quat_order:
        motion = motion.with_other_quat_order()
    if as_written:
        return motion.with_joint_order(robot.joints)
    motion = _infer_joint_order(motion, robot)
    if motion.assumed_quat_order and not quat_order:
        _require_unambiguous_quat_order(motion, robot)
    return _lower_to_ground(motion, robot)


def _read_file(path: Path, robot: HumanoidModel, fps: float | None, as_written: bool) -> MotionClip:
    if not path.is_file():
        raise UserError("there is no such file.")
    if motion_format(path) == "npz":
        motion = read_npz_motion(path, robot, fps)
    elif path.stat().st_size > _MAX_MEGABYTES * 1e6:
        raise UserError(f"it is larger than {_MAX_MEGABYTES} MB, the most that is read.")
    elif motion_format(path) == "pkl":
        motion = read_pickled_motion(path, robot, fps)
    else:
        motion = read_csv_motion(path, robot.joints, fps, as_written)
    if not _MIN_FPS <= motion.fps <= _MAX_FPS:
        raise UserError(
            f"it has {motion.fps:.3g} frames a second, and {_MIN_FPS} to {_MAX_FPS} are "
            "supported. Times are in seconds; task.motion_fps gives the rate."
        )
    is_unit = abs(np.linalg.norm(motion.root_quat, axis=1) - 1) < 0.05
    require("the root's quaternion", is_unit, "(after its position) is not of unit length")
    return motion


def _infer_joint_order(motion: MotionClip, robot: HumanoidModel) -> MotionClip:
    """Take unnamed joints in the model's order, unless only Isaac Lab's keeps them in range."""
    native = motion.with_joint_order(robot.joints)
    if motion.joint_names or (_limit_violations(native, robot) > _JOINT_LIMIT_TOLERANCE).sum() < 2:
        return native
    isaac = replace(motion, joint_names=robot.isaac_lab_joint_order).with_joint_order(robot.joints)
    if _limit_violations(isaac, robot).max() > _JOINT_LIMIT_TOLERANCE:
        return native
    notify_once("The motion's joints are read in Isaac Lab's order, which keeps them in range.")
    return isaac


def _require_unambiguous_quat_order(motion: MotionClip, robot: HumanoidModel) -> None:
    """A robot that heads along x is upright in both orders, but faces backwards in one."""
    other, gap = motion.with_other_quat_order(), _median_gap(motion, robot)
    if abs(_median_gap(other, robot) - gap) > _CONTACT_GAP or gap > _MAX_GAP:
        return  # The floor tells them apart, or `check_motion` will find another fault.
    slip, other_slip = (_foot_slip(each, robot) + _PLANTED_FOOT_SPEED for each in (motion, other))
    faces_ahead = np.median(abs(motion.root_quat[:, 0])) > np.median(abs(other.root_quat[:, 0]))
    is_plausible = faces_ahead or slip < _CLEAR_SLIP_RATIO * other_slip
    if other_slip < _CLEAR_SLIP_RATIO * slip or not is_plausible:
        raise UserError(
            f"its quaternions would be read as {motion.assumed_quat_order}, but the motion fits "
            f"{other.assumed_quat_order} as well or better. Give their order as task.motion_quat."
        )


def _lower_to_ground(motion: MotionClip, robot: HumanoidModel) -> MotionClip:
    """Remove the few centimetres that retargeting often leaves under the feet."""
    # A sample usually settles it, without a collision check of every frame.
    if robot.ground_clearance(motion, _sample_frames(motion)).min() <= _HOVER_GAP:
        return motion
    if not _HOVER_GAP < (gap := robot.ground_clearance(motion).min()) <= _MAX_GAP:
        return motion
    notify_once(f"The motion never touches the ground, and is lowered by {100 * gap:.1f} cm.")
    return replace(motion, root_pos=motion.root_pos - [0, 0, gap])


def check_motion(motion: MotionClip, robot: HumanoidModel) -> None:
    """Raise `UserError` if the robot cannot start the motion, and warn of what it cannot track."""
    _check_joint_limits(motion, robot)
    if fix := _likely_fix(motion, robot):
        gap = robot.ground_clearance(motion, [0])[0]
        sunk = f"starts {-100 * gap:.0f} cm under the floor" if gap < -_MAX_PENETRATION else None
        raise UserError(f"the robot {sunk or 'does not stand on the floor'}. It would if {fix}.")
    clearance = robot.ground_clearance(motion)
    if clearance[0] < -_MAX_PENETRATION:
        raise UserError(
            f"the robot starts {-100 * clearance[0]:.0f} cm under the floor, which is at z = 0. "
            "Raise the root's z, or begin later with task.motion_start."
        )
    if clearance.min() > _MAX_GAP:
        raise UserError(
            f"the robot never comes within {100 * _MAX_GAP:.0f} cm of the floor, which is at "
            "z = 0. Lower the root's z, or give what it stands on as task.scenery."
        )
    if clearance.min() < -_MAX_PENETRATION:
        notify_once(
            f"The motion goes {-100 * clearance.min():.0f} cm into the ground, "
            f"{clearance.argmin() / motion.fps:.1f} s after its start. No policy can follow that."
        )
    if (airborne := (clearance > _MAX_GAP).mean()) > 0.5:
        notify_once(
            f"The motion is off the ground for {airborne:.0%} of its time. If it stands on "
            "something, give that as task.scenery."
        )


def _check_joint_limits(motion: MotionClip, robot: HumanoidModel) -> None:
    violations = _limit_violations(motion, robot)
    if violations.max() > np.pi:
        raise UserError(
            f"{robot.joints[violations.argmax()]} goes {violations.max():.3g} past its range. "
            "Angles must be in radians, not degrees."
        )
    if joints := list(compress(robot.joints, violations > _JOINT_LIMIT_TOLERANCE)):
        notify_once(
            f"The motion takes {', '.join(joints)} out of range, by up to {violations.max():.2f} "
            "rad. If its joints are not in the model's order, name them in the file."
        )


def _likely_fix(motion: MotionClip, robot: HumanoidModel) -> str | None:
    """Return a change of convention that would put the robot on the ground, if it needs one."""
    if _median_gap(motion, robot) >= 2 * _CONTACT_GAP:
        for fix, candidate in _other_conventions(motion):
            if _median_gap(candidate, robot) < _CONTACT_GAP:
                return fix
    return None


def _other_conventions(motion: MotionClip) -> Iterator[tuple[str, MotionClip]]:
    """Yield the other motions that the same numbers could mean, each after its description."""
    if motion.assumed_quat_order:
        other = motion.with_other_quat_order()
        yield f"task.motion_quat were {other.assumed_quat_order}", other
    else:
        for shift in (1, -1):
            other = replace(motion, root_quat=np.roll(motion.root_quat, shift, axis=1))
            yield "the column at the quaternion's other end were named w", other
    for unit, per_metre in (("centimetres", 100), ("millimetres", 1000)):
        in_metres = replace(motion, root_pos=motion.root_pos / per_metre)
        yield f"the root's position were in metres, not {unit}", in_metres
    y_to_z = Rotation.from_euler("x", 90, degrees=True)
    quat = (y_to_z * motion.root_rotation).as_quat(scalar_first=True)
    yield (
        "z were up, not y",
        replace(motion, root_pos=y_to_z.apply(motion.root_pos), root_quat=quat),
    )


def _limit_violations(motion: MotionClip, robot: HumanoidModel) -> np.ndarray:
    """Return how far each joint goes past its limits at worst, (joints,)."""
    lower, upper = robot.joint_limits.T
    return np.maximum(lower - motion.joint_pos, motion.joint_pos - upper).max(0)


def _sample_frames(motion: MotionClip) -> np.ndarray:
    """Return evenly spaced frames, each of which has a next one."""
    return np.linspace(0, len(motion) - 2, _SAMPLED_FRAMES).astype(int)


def _median_gap(motion: MotionClip, robot: HumanoidModel) -> float:
    """Return the median distance above or into the ground, in metres."""
    return float(np.median(abs(robot.ground_clearance(motion, _sample_frames(motion)))))


def _foot_slip(motion: MotionClip, robot: HumanoidModel) -> float:
    """Return the median speed of the slowest link, in m/s. A planted foot makes it 0."""
    before, after = (robot.link_positions(motion, _sample_frames(motion) + n) for n in (0, 1))
    return motion.fps * float(np.median(np.linalg.norm(after - before, axis=-1).min(1)))
