"""Motors that lose torque as they gain speed."""

import math

import mujoco
import numpy as np

from unilab_core.contracts.backend import SpeedLimit
from unilab_core.errors import UserError
from unilab_core.sim.model.cfg import EntityCfg, SceneCfg
from unilab_core.sim.model.drives import actuators_on
from unilab_core.sim.model.naming import match
from unilab_core.sim.model.servos import ON_A_JOINT, SCALAR


def state_stall_efforts(spec: mujoco.MjSpec, entity: EntityCfg) -> None:
    """Make the `forcerange` of each actuator with a velocity limit all that it gives at stall."""
    joints = {joint.name: 0 for joint in spec.joints if joint.type in SCALAR}
    for name, speed in _by_joint(entity, joints).items():
        if not (isinstance(speed, int | float) and 0 < speed < math.inf):
            raise UserError(f"the velocity limit of {name!r} must be above 0, not {speed!r}.")
        found = [a for a in spec.actuators if a.trntype in ON_A_JOINT and a.target == name]
        if len(found) != 1:
            raise UserError(
                f"a velocity limit needs one actuator on {name!r}, which has {len(found)}."
            )
        actuator, joint = found[0], spec.joint(name)
        own = _range_in_force(actuator.forcelimited, actuator.forcerange)
        joints_own = np.sort(
            _range_in_force(joint.actfrclimited, joint.actfrcrange) / actuator.gear[0]
        )
        low, high = max(own[0], joints_own[0]), min(own[1], joints_own[1])
        if not -math.inf < low <= 0 <= high < math.inf:
            raise UserError(
                f"the velocity limit of {name!r} needs an effort limit to fall from: a Servo's "
                "effort_limit, or a forcerange or actuatorfrcrange that includes 0."
            )
        actuator.forcerange, actuator.forcelimited = [low, high], mujoco.mjtLimited.mjLIMITED_TRUE


def speed_limits(model: mujoco.MjModel, scene: SceneCfg) -> list[SpeedLimit]:
    """Those of every entity, in the composed model."""
    limits = []
    scalar = [i for i in range(model.njnt) if model.jnt_type[i] in map(int, SCALAR)]
    for name, entity in scene.entities.items():
        owners = {joint: model.joint(joint).name.partition("/") for joint in scalar}
        joints = {own: joint for joint, (owner, _, own) in owners.items() if owner == name}
        for joint, speed in _by_joint(entity, joints).items():
            actuator = int(actuators_on(model, joints[joint])[0])
            gear = model.actuator_gear[model.actuator_outadr[actuator], 0]
            dof = int(model.jnt_dofadr[joints[joint]])
            limits.append(SpeedLimit(actuator, dof, math.copysign(speed, gear)))
    return limits


def _by_joint(entity: EntityCfg, joints: dict[str, int]) -> dict[str, float]:
    of_servos = {key: servo.velocity_limit for key, servo in entity.servos.items()}
    chosen = {
        name: speed
        for speeds in (of_servos, entity.velocity_limits)
        for key, speed in speeds.items()
        for name in match("joint", joints, key)
    }
    return {name: speed for name, speed in chosen.items() if speed not in (None, math.inf)}


def _range_in_force(limited: int, bounds: np.ndarray) -> np.ndarray:
    applies = int(limited) != int(mujoco.mjtLimited.mjLIMITED_FALSE) and bounds[0] < bounds[1]
    return np.array(bounds if applies else [-math.inf, math.inf])
