"""Actuators: adding servos and velocity limits to a model, and interpreting control inputs."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

import mujoco
import numpy as np

from unilab_core.errors import UserError
from unilab_core.sim.model.cfg import EntityCfg, SceneCfg, Servo
from unilab_core.sim.model.loading import warn_about_model
from unilab_core.sim.model.parts import SCALAR_JOINTS, joints_of, match_names

Quantity = Literal["position", "velocity"]

_Bias, _Dyn, _Gain, _Input = mujoco.mjtBias, mujoco.mjtDyn, mujoco.mjtGain, mujoco.mjtCtrlInput
_FOLLOWS_INPUT = {int(_Dyn.mjDYN_NONE), int(_Dyn.mjDYN_FILTER), int(_Dyn.mjDYN_FILTEREXACT)}
_JOINT_TRANSMISSIONS = [int(mujoco.mjtTrn.mjTRN_JOINT), int(mujoco.mjtTrn.mjTRN_JOINTINPARENT)]
_LINEAR_GAINS = (int(_Gain.mjGAIN_FIXED), int(_Gain.mjGAIN_AFFINE))
_LINEAR_BIASES = (int(_Bias.mjBIAS_NONE), int(_Bias.mjBIAS_AFFINE))
_IDENTITY_ATTRIBUTES = (
    "classname",
    "compiler",
    "id",
    "info",
    "name",
    "plugin",
    "signature",
    "userdata",
)
"""The attributes of an actuator that do not affect its force."""


@dataclass(frozen=True)
class Drive:
    """The meaning of a servo's input: `offset + slope × x` asks for the length or speed x.

    On a joint, the length is the joint's position times the actuator's gear.
    """

    quantity: Quantity
    """The quantity that the input sets."""
    slope: float = 1.0
    """The input per unit of length or speed."""
    offset: float = 0.0
    """The input that asks for zero."""


@dataclass(frozen=True)
class SpeedLimit:
    """A motor's torque-speed curve.

    With r = `qvel[dof]` / `speed`, the lower end of the actuator's force range is multiplied by 1 +
    r and the upper end by 1 − r. Both factors are clamped to [0, 1].
    """

    actuator: int
    """The ID of the actuator whose force is limited."""
    dof: int
    """The index in `qvel` of the joint that it drives."""
    speed: float
    """The joint velocity at which no positive force is left. It has the sign of the gear."""


def actuators_on(model: mujoco.MjModel, joint: int) -> np.ndarray:
    """Return the IDs of the actuators that act directly on a joint."""
    on_joints = np.isin(model.actuator_trntype, _JOINT_TRANSMISSIONS)
    return np.flatnonzero(on_joints & (model.actuator_trnid[:, 0] == joint))


def drive_of(model: mujoco.MjModel, actuator: int) -> Drive | None:
    """Return the meaning of an actuator's first input, or None if it is not a servo's target."""
    dynamics, kind = int(model.actuator_dyntype[actuator]), int(model.actuator_gaintype[actuator])
    if kind in (int(_Gain.mjGAIN_PID), int(_Gain.mjGAIN_DCMOTOR)):
        inputs = model.actuator_ctrlspec[actuator]
        if inputs & int(_Input.mjINPUT_POS):
            return Drive("position")
        return Drive("velocity") if inputs & int(_Input.mjINPUT_VEL) else None
    gain = model.actuator_gainprm[actuator, 0]
    affine = model.actuator_biastype[actuator] == int(_Bias.mjBIAS_AFFINE)
    if kind != int(_Gain.mjGAIN_FIXED) or not affine or gain == 0:
        return None
    constant, stiffness, damping = -model.actuator_biasprm[actuator, :3] / gain
    if dynamics == int(_Dyn.mjDYN_INTEGRATOR) and stiffness:
        return Drive("velocity", stiffness)
    if dynamics not in _FOLLOWS_INPUT or not (stiffness or damping):
        return None
    return Drive("position" if stiffness else "velocity", stiffness or damping, constant)


def gear_of(model: mujoco.MjModel, actuator: int) -> float:
    """Return the gear ratio of an actuator on a joint."""
    return float(model.actuator_gear[model.actuator_outadr[actuator], 0])


def inputs_of(model: mujoco.MjModel, actuators: Iterable[int]) -> list[int]:
    """List the actuators' indices in `ctrl`. Most have one input, and a `<pid>` has several."""
    starts, counts = model.actuator_ctrladr, model.actuator_ctrlnum
    return [int(starts[index]) + offset for index in actuators for offset in range(counts[index])]


def has_linear_force(model: mujoco.MjModel, actuator: int) -> bool:
    """Return whether scaling the actuator's `gainprm` and `biasprm` scales its force."""
    return bool(
        model.actuator_gaintype[actuator] in _LINEAR_GAINS
        and model.actuator_biastype[actuator] in _LINEAR_BIASES
        and model.actuator_plugin[actuator] < 0
    )


def holding_ctrl(model: mujoco.MjModel, qpos: np.ndarray, servoed: Collection[int]) -> np.ndarray:
    """Return the controls, (nu,), with which position servos hold the pose `qpos`.

    They are set for the servos that `qpos` moves from the model's own pose, and for those on the
    `servoed` joints. All other controls are 0, as in plain MuJoCo.
    """
    ctrl = np.zeros(model.nu)
    if not model.nu:
        return ctrl
    lengths = _actuator_lengths(model, qpos)
    moved = np.abs(lengths - _actuator_lengths(model, model.qpos0)) > 1e-6
    for joint in servoed:
        moved[actuators_on(model, joint)] = True
    for actuator in np.flatnonzero(moved).tolist():
        drive = drive_of(model, actuator)
        if drive and drive.quantity == "position":
            ctrl[model.actuator_ctrladr[actuator]] = drive.offset + drive.slope * lengths[actuator]
        elif drive and model.actuator_dyntype[actuator] == int(_Dyn.mjDYN_INTEGRATOR):
            warn_about_model(
                f"The actuator {model.actuator(actuator).name or actuator!r} integrates its "
                "target from 0, so it will not hold joint_pos. Replace it with a Servo."
            )
    return ctrl


def _actuator_lengths(model: mujoco.MjModel, qpos: np.ndarray) -> np.ndarray:
    data = mujoco.MjData(model)
    data.qpos = qpos
    for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_tendon, mujoco.mj_transmission):
        stage(model, data)
    return data.actuator_length[model.actuator_outadr]


def add_servos(spec: mujoco.MjSpec, servos: Mapping[str, Servo]) -> None:
    """Add each servo to its joint, in place of the actuators that the model has there."""
    joints = _scalar_joints(spec)
    chosen = {name: servos[key] for key in servos for name in match_names("joint", joints, key)}
    for name, servo in chosen.items():
        _check_servo(name, servo)
        actuator = _blank_actuator(spec, spec.joint(name))
        if servo.kp:
            actuator.set_to_position(kp=servo.kp, kv=servo.kd)
        else:
            actuator.set_to_velocity(kv=servo.kd)
        if servo.effort_limit is not None and servo.effort_limit < math.inf:
            actuator.forcerange = [-servo.effort_limit, servo.effort_limit]
            actuator.forcelimited = mujoco.mjtLimited.mjLIMITED_TRUE
    _warn_of_shared_joints(spec, chosen)


def _check_servo(joint: str, servo: Servo) -> None:
    limit = math.inf if servo.effort_limit is None else servo.effort_limit
    if not (0 <= servo.kp < math.inf and 0 <= servo.kd < math.inf and limit > 0):
        raise UserError(
            f"the servo of {joint!r} needs kp and kd of 0 or more, and an effort_limit above 0 "
            f"or None. It is {servo}."
        )


def _blank_actuator(spec: mujoco.MjSpec, joint: mujoco.MjsJoint) -> mujoco.MjsActuator:
    """Leave the joint one actuator, with none of the model's settings or `<default>` values."""
    existing = _spec_actuators_on(spec, joint.name)
    for replaced in existing:
        # The rotor's inertia and friction belong to the hardware, whatever the controller.
        gear = replaced.gear[0]
        joint.armature += replaced.armature * gear**2
        joint.damping += replaced.damping * gear**2
    # Reusing the first actuator keeps its index, and its name, which sensors may refer to.
    actuator = existing[0] if existing else spec.add_actuator()
    if existing:
        _drop_from_keys(spec, existing)
    for surplus in existing[1:]:
        spec.delete(surplus)
    scratch = mujoco.MjSpec()
    blank = scratch.add_actuator(target=joint.name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
    for attribute in dir(blank):
        value = getattr(blank, attribute)
        if not (attribute.startswith("_") or attribute in _IDENTITY_ATTRIBUTES or callable(value)):
            setattr(actuator, attribute, value)
    actuator.plugin.active = False
    return actuator


def _drop_from_keys(spec: mujoco.MjSpec, replaced: list[mujoco.MjsActuator]) -> None:
    """Zero the first replaced actuator's control in each keyframe, and remove the others'."""
    actuators = list(spec.actuators)
    first, *surplus = (actuators.index(actuator) for actuator in replaced)
    # Where an actuator has several inputs, only compiling would tell which they are.
    one_each = all(int(actuator.gaintype) in _LINEAR_GAINS for actuator in actuators)
    for key in spec.keys:
        inputs = enumerate(key.ctrl if one_each else [])
        key.ctrl = [0 if at == first else value for at, value in inputs if at not in surplus]
        key.act = []


def _warn_of_shared_joints(spec: mujoco.MjSpec, servoed: Mapping[str, Servo]) -> None:
    driven = {a.target for a in spec.actuators if a.trntype == mujoco.mjtTrn.mjTRN_TENDON}
    for tendon in spec.tendons:
        targets = (wrap.target for wrap in tendon.path if tendon.name in driven)
        shared = [t.name for t in targets if isinstance(t, mujoco.MjsJoint) and t.name in servoed]
        if shared:
            warn_about_model(
                f"The model's actuator on the tendon {tendon.name!r} still pulls on "
                f"{', '.join(shared)}, beside the servos."
            )


def set_stall_efforts(spec: mujoco.MjSpec, entity: EntityCfg) -> None:
    """Set the `forcerange` of each velocity-limited actuator to its effort at stall."""
    joints = _scalar_joints(spec)
    for name, speed in _velocity_limits(entity, joints).items():
        if not (isinstance(speed, int | float) and 0 < speed < math.inf):
            raise UserError(f"the velocity limit of {name!r} must be above 0, not {speed!r}.")
        found = _spec_actuators_on(spec, name)
        if len(found) != 1:
            raise UserError(
                f"a velocity limit needs one actuator on {name!r}, which has {len(found)}."
            )
        actuator, joint = found[0], spec.joint(name)
        own = _active_range(actuator.forcelimited, actuator.forcerange)
        joint_range = np.sort(
            _active_range(joint.actfrclimited, joint.actfrcrange) / actuator.gear[0]
        )
        low, high = max(own[0], joint_range[0]), min(own[1], joint_range[1])
        if not -math.inf < low <= 0 <= high < math.inf:
            raise UserError(
                f"the velocity limit of {name!r} needs an effort limit at stall: a Servo's "
                "effort_limit, or a forcerange or actuatorfrcrange that includes 0."
            )
        actuator.forcerange, actuator.forcelimited = [low, high], mujoco.mjtLimited.mjLIMITED_TRUE


def speed_limits(model: mujoco.MjModel, scene: SceneCfg) -> list[SpeedLimit]:
    """List the torque-speed curves of all entities, with IDs in the composed model."""
    limits = []
    for name, entity in scene.entities.items():
        joints = joints_of(model, name)
        for joint, speed in _velocity_limits(entity, joints).items():
            actuator = int(actuators_on(model, joints[joint])[0])
            dof = int(model.jnt_dofadr[joints[joint]])
            limits.append(SpeedLimit(actuator, dof, math.copysign(speed, gear_of(model, actuator))))
    return limits


def _velocity_limits(entity: EntityCfg, joints: dict[str, int]) -> dict[str, float]:
    servo_limits = {key: servo.velocity_limit for key, servo in entity.servos.items()}
    chosen = {
        name: speed
        for speeds in (servo_limits, entity.velocity_limits)
        for key, speed in speeds.items()
        for name in match_names("joint", joints, key)
    }
    return {name: speed for name, speed in chosen.items() if speed not in (None, math.inf)}


def _active_range(limited: int, bounds: np.ndarray) -> np.ndarray:
    applies = int(limited) != int(mujoco.mjtLimited.mjLIMITED_FALSE) and bounds[0] < bounds[1]
    return np.array(bounds if applies else [-math.inf, math.inf])


def _scalar_joints(spec: mujoco.MjSpec) -> dict[str, int]:
    return {
        joint.name: i for i, joint in enumerate(spec.joints) if int(joint.type) in SCALAR_JOINTS
    }


def _spec_actuators_on(spec: mujoco.MjSpec, joint: str) -> list[mujoco.MjsActuator]:
    on_joints = (each for each in spec.actuators if int(each.trntype) in _JOINT_TRANSMISSIONS)
    return [actuator for actuator in on_joints if actuator.target == joint]
