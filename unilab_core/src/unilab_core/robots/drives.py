"""Checks that a task can drive every joint of a robot."""

import mujoco

from unilab_core.errors import UserError, notify_once
from unilab_core.sim import Joints, actuators_on


def check_drives(model: mujoco.MjModel, joints: Joints) -> None:
    """Refuse a joint without exactly one actuator, and give notice of unlimited torques."""
    unlimited = []
    for name, joint in zip(joints.names, joints.ids, strict=True):
        actuators = actuators_on(model, joint)
        if len(actuators) != 1:
            raise UserError(
                f"Joint {name!r} needs one actuator, and has {len(actuators)}. This task drives "
                "every joint: give it `gains` in the robot's file."
            )
        if not (model.actuator_forcelimited[actuators[0]] or model.jnt_actfrclimited[joint]):
            unlimited.append(name)
    if unlimited:
        notify_once(
            f"Nothing limits the torque of {', '.join(unlimited)}. `gains` replace a motor and its "
            "limit, so give them an `effort_limit`."
        )
