"""What the inputs of a compiled model's actuators mean."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

import mujoco
import numpy as np

from unilab_core.sim.model.notices import announce

Quantity = Literal["position", "velocity"]

_Dyn, _Gain, _Input = mujoco.mjtDyn, mujoco.mjtGain, mujoco.mjtCtrlInput
_FOLLOWS_ITS_INPUT = {int(_Dyn.mjDYN_NONE), int(_Dyn.mjDYN_FILTER), int(_Dyn.mjDYN_FILTEREXACT)}
_ON_A_JOINT = [int(mujoco.mjtTrn.mjTRN_JOINT), int(mujoco.mjtTrn.mjTRN_JOINTINPARENT)]


@dataclass(frozen=True)
class Drive:
    """An actuator rests at the length, or speed, x when its input is `offset + slope × x`.

    On a joint, the length is the joint's position times the actuator's gear.
    """

    quantity: Quantity
    """What the input sets."""
    slope: float = 1.0
    """Input per unit of length or speed."""
    offset: float = 0.0
    """The input that asks for zero."""


def actuators_on(model: mujoco.MjModel, joint: int) -> np.ndarray:
    """The IDs of the actuators that act directly on a joint."""
    on_joints = np.isin(model.actuator_trntype, _ON_A_JOINT)
    return np.flatnonzero(on_joints & (model.actuator_trnid[:, 0] == joint))


def drive_of(model: mujoco.MjModel, actuator: int) -> Drive | None:
    """Of its first input. None if that is no target, as for a motor or a muscle."""
    dynamics, kind = int(model.actuator_dyntype[actuator]), int(model.actuator_gaintype[actuator])
    if kind in (int(_Gain.mjGAIN_PID), int(_Gain.mjGAIN_DCMOTOR)):
        inputs = model.actuator_ctrlspec[actuator]
        if inputs & int(_Input.mjINPUT_POS):
            return Drive("position")
        return Drive("velocity") if inputs & int(_Input.mjINPUT_VEL) else None
    gain = model.actuator_gainprm[actuator, 0]
    affine = model.actuator_biastype[actuator] == int(mujoco.mjtBias.mjBIAS_AFFINE)
    if kind != int(_Gain.mjGAIN_FIXED) or not affine or gain == 0:
        return None
    constant, stiffness, damping = -model.actuator_biasprm[actuator, :3] / gain
    if dynamics == int(_Dyn.mjDYN_INTEGRATOR) and stiffness:
        return Drive("velocity", stiffness)
    if dynamics not in _FOLLOWS_ITS_INPUT or not (stiffness or damping):
        return None
    return Drive("position" if stiffness else "velocity", stiffness or damping, constant)


def has_linear_force(model: mujoco.MjModel, actuator: int) -> bool:
    """Whether scaling its `gainprm` and `biasprm` scales its force."""
    gains = int(_Gain.mjGAIN_FIXED), int(_Gain.mjGAIN_AFFINE)
    biases = int(mujoco.mjtBias.mjBIAS_NONE), int(mujoco.mjtBias.mjBIAS_AFFINE)
    plain = (
        model.actuator_gaintype[actuator] in gains and model.actuator_biastype[actuator] in biases
    )
    return bool(plain and model.actuator_plugin[actuator] < 0)


def holding_ctrl(model: mujoco.MjModel, qpos: np.ndarray, servoed: Collection[int]) -> np.ndarray:
    """(nu,) inputs with which position servos hold `qpos`.

    That is for the servos that `qpos` moves from the model's own pose, and those on the `servoed`
    joints. Any other input is 0, as in plain MuJoCo.
    """
    ctrl = np.zeros(model.nu)
    if not model.nu:
        return ctrl
    lengths = _lengths(model, qpos)
    moved = np.abs(lengths - _lengths(model, model.qpos0)) > 1e-6
    for joint in servoed:
        moved[actuators_on(model, joint)] = True
    for actuator in np.flatnonzero(moved).tolist():
        drive = drive_of(model, actuator)
        if drive and drive.quantity == "position":
            ctrl[model.actuator_ctrladr[actuator]] = drive.offset + drive.slope * lengths[actuator]
        elif drive and model.actuator_dyntype[actuator] == int(_Dyn.mjDYN_INTEGRATOR):
            announce(
                f"The actuator {model.actuator(actuator).name or actuator!r} integrates its "
                "target from 0, so it will not hold joint_pos. Replace it with a Servo."
            )
    return ctrl


def _lengths(model: mujoco.MjModel, qpos: np.ndarray) -> np.ndarray:
    data = mujoco.MjData(model)
    data.qpos = qpos
    for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_tendon, mujoco.mj_transmission):
        stage(model, data)
    return data.actuator_length[model.actuator_outadr]
