"""Refuses a motion that cannot be this robot's on this ground, and names the likely cause."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import compress

import numpy as np
from scipy.spatial.transform import Rotation

from unilab_core import UserError
from unilab_core.terminal import notify_once
from unilab_humanoid.anatomy import Anatomy
from unilab_humanoid.motions.motion import Motion

_DEEPEST, _HIGHEST, _CLOSE_FIT = 0.05, 0.1, 0.02
"""Metres between the robot's lowest point and the ground."""
_SAMPLES = 50
_LIMIT_SLACK = 0.05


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


def _check_joints(motion: Motion, robot: Anatomy) -> None:
    lower, upper = robot.joint_limits.T
    excess = np.maximum(lower - motion.joint_pos, motion.joint_pos - upper).max(0)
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


def _better_reading(motion: Motion, robot: Anatomy) -> str | None:
    frames = np.linspace(0, len(motion) - 1, _SAMPLES).astype(int)

    def misfit(reading: Motion) -> float:
        return float(np.median(abs(robot.clearance(reading, frames))))

    if misfit(motion) < 2 * _CLOSE_FIT:
        return None
    return next((cause for cause, other in _readings(motion) if misfit(other) < _CLOSE_FIT), None)


def _readings(motion: Motion) -> Iterator[tuple[str, Motion]]:
    """Other things that the same numbers could mean, each with what would mend the file."""
    order = "the quaternion's w were at its other end: a CSV has xyzw, and an .npz wxyz"
    for shift in (1, -1):
        yield order, replace(motion, root_quat=np.roll(motion.root_quat, shift, axis=1))
    for unit, per_metre in (("centimetres", 100), ("millimetres", 1000)):
        in_metres = replace(motion, root_pos=motion.root_pos / per_metre)
        yield f"the root's position were in metres, not {unit}", in_metres
    upright = Rotation.from_euler("x", 90, degrees=True)
    turned = (upright * motion.root_rotation).as_quat(scalar_first=True)
    z_up = replace(motion, root_pos=upright.apply(motion.root_pos), root_quat=turned)
    yield "z were up, not y", z_up
