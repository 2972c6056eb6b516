"""Puts an entity's servos into its model."""

import math
from collections.abc import Mapping

import mujoco

from unilab_core.errors import UserError
from unilab_core.sim.model.cfg import Servo
from unilab_core.sim.model.naming import match
from unilab_core.sim.model.notices import announce

ON_A_JOINT = (mujoco.mjtTrn.mjTRN_JOINT, mujoco.mjtTrn.mjTRN_JOINTINPARENT)
SCALAR = (mujoco.mjtJoint.mjJNT_HINGE, mujoco.mjtJoint.mjJNT_SLIDE)
_ONE_INPUT = (mujoco.mjtGain.mjGAIN_FIXED, mujoco.mjtGain.mjGAIN_AFFINE)
_IDENTITY = ("classname", "compiler", "id", "info", "name", "plugin", "signature", "userdata")
"""The attributes of an actuator that do not say how it acts."""


def add_servos(spec: mujoco.MjSpec, servos: Mapping[str, Servo]) -> None:
    """Each takes the place of the actuators that the model has on its joint."""
    joints = {joint.name: 0 for joint in spec.joints if joint.type in SCALAR}
    chosen = {name: servos[key] for key in servos for name in match("joint", joints, key)}
    for name, servo in chosen.items():
        _check(name, servo)
        actuator = _blank_actuator(spec, spec.joint(name))
        if servo.kp:
            actuator.set_to_position(kp=servo.kp, kv=servo.kd)
        else:
            actuator.set_to_velocity(kv=servo.kd)
        if servo.effort_limit is not None and servo.effort_limit < math.inf:
            actuator.forcerange = [-servo.effort_limit, servo.effort_limit]
            actuator.forcelimited = mujoco.mjtLimited.mjLIMITED_TRUE
    _announce_shared_joints(spec, chosen)


def _check(joint: str, servo: Servo) -> None:
    limit = math.inf if servo.effort_limit is None else servo.effort_limit
    if not (0 <= servo.kp < math.inf and 0 <= servo.kd < math.inf and limit > 0):
        raise UserError(
            f"the servo of {joint!r} needs kp and kd of 0 or more, and an effort_limit above 0 "
            f"or None. It is {servo}."
        )


def _blank_actuator(spec: mujoco.MjSpec, joint: mujoco.MjsJoint) -> mujoco.MjsActuator:
    """The joint's only actuator, with nothing left of the model's own or of its `<default>`."""
    present = [a for a in spec.actuators if a.trntype in ON_A_JOINT and a.target == joint.name]
    for replaced in present:
        # A rotor's inertia and friction are the machine's, however it is controlled.
        gear = replaced.gear[0]
        joint.armature += replaced.armature * gear**2
        joint.damping += replaced.damping * gear**2
    # Reusing the first keeps its name, which sensors may refer to, and its place among the rest.
    actuator = present[0] if present else spec.add_actuator()
    if present:
        _drop_from_keys(spec, present)
    for surplus in present[1:]:
        spec.delete(surplus)
    elsewhere = mujoco.MjSpec()
    blank = elsewhere.add_actuator(target=joint.name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
    for attribute in dir(blank):
        value = getattr(blank, attribute)
        if not (attribute.startswith("_") or attribute in _IDENTITY or callable(value)):
            setattr(actuator, attribute, value)
    actuator.plugin.active = False
    return actuator


def _drop_from_keys(spec: mujoco.MjSpec, replaced: list[mujoco.MjsActuator]) -> None:
    """The first keeps its place, with an input of 0. Other actuators keep their inputs."""
    actuators = list(spec.actuators)
    first, *surplus = (actuators.index(actuator) for actuator in replaced)
    # Where an actuator has several inputs, only compiling would tell which they are.
    one_each = all(actuator.gaintype in _ONE_INPUT for actuator in actuators)
    for key in spec.keys:
        inputs = enumerate(key.ctrl if one_each else [])
        key.ctrl = [0 if at == first else value for at, value in inputs if at not in surplus]
        key.act = []


def _announce_shared_joints(spec: mujoco.MjSpec, servoed: Mapping[str, Servo]) -> None:
    driven = {a.target for a in spec.actuators if a.trntype == mujoco.mjtTrn.mjTRN_TENDON}
    for tendon in spec.tendons:
        targets = (wrap.target for wrap in tendon.path if tendon.name in driven)
        shared = [t.name for t in targets if isinstance(t, mujoco.MjsJoint) and t.name in servoed]
        if shared:
            announce(
                f"The model's actuator on the tendon {tendon.name!r} still pulls on "
                f"{', '.join(shared)}, beside the servos."
            )
