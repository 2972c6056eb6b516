"""Holds a motion against the robot and the ground, to find how it was meant or what is wrong."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import compress

import numpy as np
from scipy.spatial.transform import Rotation

from unilab_core import UserError
from unilab_core.errors import notify_once
from unilab_humanoid.anatomy import Anatomy
from unilab_humanoid.motions.motion import Motion

_DEEPEST, _HIGHEST, _CLOSE_FIT = 0.05, 0.1, 0.02
"""Metres between the robot's lowest point and the ground."""
_SAMPLES = 50
_LIMIT_SLACK = 0.05
_HOVERING = 0.03
_CLEARLY_LESS, _STILL = 0.7, 0.02
"""A share of the other reading's slip, and the m/s of a foot that is planted."""


def in_likely_joint_order(motion: Motion, robot: Anatomy) -> Motion:
    """Unnamed joints are in the model's order, unless only Isaac Lab's keeps them in range."""
    ours = motion.in_order(robot.joints)
    if motion.joint_names or (_excess(ours, robot) > _LIMIT_SLACK).sum() < 2:
        return ours
    theirs = replace(motion, joint_names=robot.breadth_first).in_order(robot.joints)
    if _excess(theirs, robot).max() > _LIMIT_SLACK:
        return ours
    notify_once("The motion's joints are read in Isaac Lab's order, which keeps them in range.")
    return theirs


def require_settled_quaternions(motion: Motion, robot: Anatomy) -> None:
    """A robot that heads along x stands in either order, and in one of them faces backwards."""
    if not motion.assumed_order:
        return
    other, misfit = motion.in_other_quaternion_order(), _misfit(motion, robot)
    if abs(_misfit(other, robot) - misfit) > _CLOSE_FIT:
        return  # the floor tells them apart
    if misfit > _HIGHEST:
        return  # something else is wrong
    slip, other_slip = (_slip(reading, robot) + _STILL for reading in (motion, other))
    faces_ahead = np.median(abs(motion.root_quat[:, 0])) > np.median(abs(other.root_quat[:, 0]))
    if other_slip < _CLEARLY_LESS * slip or not (faces_ahead or slip < _CLEARLY_LESS * other_slip):
        raise UserError(
            f"its quaternions would be read as {motion.assumed_order}, but the motion fits "
            f"{other.assumed_order} as well or better. Give their order as task.motion_quat."
        )


def on_the_ground(motion: Motion, robot: Anatomy) -> Motion:
    """Retargeting often leaves the feet a few centimetres up, where no robot can keep them."""
    if robot.clearance(motion, _samples(motion)).min() <= _HOVERING:  # spares a look at every frame
        return motion
    if not _HOVERING < (gap := robot.clearance(motion).min()) <= _HIGHEST:
        return motion
    notify_once(f"The motion never touches the ground, and is lowered by {100 * gap:.1f} cm.")
    return replace(motion, root_pos=motion.root_pos - [0, 0, gap])


def check_motion(motion: Motion, robot: Anatomy) -> None:
    _check_joints(motion, robot)
    if cause := _better_reading(motion, robot):
        gap = robot.clearance(motion, [0])[0]
        where = f"starts {-100 * gap:.0f} cm under the floor" if gap < -_DEEPEST else None
        raise UserError(f"the robot {where or 'does not stand on the floor'}. It would if {cause}.")
    clearance = robot.clearance(motion)
    if clearance[0] < -_DEEPEST:
        raise UserError(
            f"the robot starts {-100 * clearance[0]:.0f} cm under the floor, which is at z = 0. "
            "Raise the root's z, or begin later with task.motion_start."
        )
    if clearance.min() > _HIGHEST:
        raise UserError(
            f"the robot never comes within {100 * _HIGHEST:.0f} cm of the floor, which is at "
            "z = 0. Lower the root's z, or give what it stands on as task.scenery."
        )
    if clearance.min() < -_DEEPEST:
        notify_once(
            f"The motion goes {-100 * clearance.min():.0f} cm into the ground, "
            f"{clearance.argmin() / motion.fps:.1f} s after its start. No policy can follow that."
        )
    if (aloft := (clearance > _HIGHEST).mean()) > 0.5:
        notify_once(
            f"The motion is off the ground for {aloft:.0%} of its time. If it stands on something, "
            "give that as task.scenery."
        )


def _excess(motion: Motion, robot: Anatomy) -> np.ndarray:
    """How far each joint goes past its range, (joints,)."""
    lower, upper = robot.joint_limits.T
    return np.maximum(lower - motion.joint_pos, motion.joint_pos - upper).max(0)


def _check_joints(motion: Motion, robot: Anatomy) -> None:
    excess = _excess(motion, robot)
    worst = excess.argmax()
    if excess[worst] > np.pi:
        raise UserError(
            f"{robot.joints[worst]} goes {excess[worst]:.3g} past its range. Angles must be in "
            "radians, not degrees."
        )
    if beyond := list(compress(robot.joints, excess > _LIMIT_SLACK)):
        notify_once(
            f"The motion takes {', '.join(beyond)} out of range, by up to {excess[worst]:.2f} rad. "
            "If its joints are not in the model's order, name them in the file."
        )


def _samples(motion: Motion) -> np.ndarray:
    """Frames that have a next one."""
    return np.linspace(0, len(motion) - 2, _SAMPLES).astype(int)


def _misfit(motion: Motion, robot: Anatomy) -> float:
    return float(np.median(abs(robot.clearance(motion, _samples(motion)))))


def _slip(motion: Motion, robot: Anatomy) -> float:
    """The usual speed of the stillest link, in m/s. A planted foot makes it 0."""
    now, then = (robot.link_positions(motion, _samples(motion) + step) for step in (0, 1))
    return motion.fps * float(np.median(np.linalg.norm(then - now, axis=-1).min(1)))


def _better_reading(motion: Motion, robot: Anatomy) -> str | None:
    if _misfit(motion, robot) < 2 * _CLOSE_FIT:
        return None
    fitting = (cause for cause, other in _readings(motion) if _misfit(other, robot) < _CLOSE_FIT)
    return next(fitting, None)


def _readings(motion: Motion) -> Iterator[tuple[str, Motion]]:
    """Other things that the same numbers could mean, each with what would mend the file."""
    if motion.assumed_order:
        other = motion.in_other_quaternion_order()
        yield f"task.motion_quat were {other.assumed_order}", other
    else:
        for shift in (1, -1):
            other = replace(motion, root_quat=np.roll(motion.root_quat, shift, axis=1))
            yield "the column at the quaternion's other end were named w", other
    for unit, per_metre in (("centimetres", 100), ("millimetres", 1000)):
        in_metres = replace(motion, root_pos=motion.root_pos / per_metre)
        yield f"the root's position were in metres, not {unit}", in_metres
    upright = Rotation.from_euler("x", 90, degrees=True)
    turned = (upright * motion.root_rotation).as_quat(scalar_first=True)
    z_up = replace(motion, root_pos=upright.apply(motion.root_pos), root_quat=turned)
    yield "z were up, not y", z_up
