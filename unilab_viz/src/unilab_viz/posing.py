"""Puts one model in a pose, and has its servos hold it or move to another."""

import mujoco
import numpy as np
import torch

from unilab_core.sim import Scene

_SCALAR = (mujoco.mjtJoint.mjJNT_HINGE.value, mujoco.mjtJoint.mjJNT_SLIDE.value)
_PASSING_ON = [
    getattr(mujoco.mjtDyn, f"mjDYN_{kind}").value for kind in ("NONE", "FILTER", "FILTEREXACT")
]


class Poser:
    """Works on a scene of one world. Joints are hinges and slides, given by their IDs."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self._model = scene, scene.model
        lengths = _servo_lengths(scene.model)
        self._servos = np.flatnonzero(lengths.any(1))
        self._lengths = lengths[self._servos]
        self._gain = scene.model.actuator_gainprm[self._servos, 0]
        self._bias, self._stiffness = scene.model.actuator_biasprm[self._servos, :2].T * [[1], [-1]]
        self.reset()

    def reset(self) -> None:
        """To the first keyframe, or else the pose as written, brought within the joints' ranges."""
        model, backend = self._model, self._scene.backend
        self._scene.reset()
        qpos = (model.key_qpos[0] if model.nkey else model.qpos0).copy()
        if model.nkey:
            backend.state.qvel[0] = torch.tensor(model.key_qvel[0])
            backend.control.ctrl[0] = torch.tensor(model.key_ctrl[0])
        else:
            for joint in np.flatnonzero(np.isin(model.jnt_type, _SCALAR)).tolist():
                address = model.jnt_qposadr[joint]
                qpos[address] = self._within_range(joint, qpos[address])
        self._write(dict(enumerate(qpos)))
        self._targets = qpos
        if model.nkey and model.key_ctrl[0].any():
            asked = (self._gain * model.key_ctrl[0, self._servos] + self._bias) / self._stiffness
            self._targets += np.linalg.lstsq(self._lengths, asked - self._lengths @ qpos)[0]
        self._command_servos()

    def has_servo(self, joint: int) -> bool:
        return bool(self._lengths[:, self._model.jnt_qposadr[joint]].any())

    def position(self, joint: int) -> float:
        return float(self._scene.state.qpos[0, self._model.jnt_qposadr[joint]])

    def target(self, joint: int) -> float:
        return float(self._targets[self._model.jnt_qposadr[joint]])

    def place(self, joint: int, position: float) -> None:
        """Put the joint there at once. Its servos then hold it there."""
        self._write(self._with_tied(joint, position))
        self.aim(joint, position)

    def aim(self, joint: int, position: float) -> None:
        for address, value in self._with_tied(joint, position).items():
            self._targets[address] = value
        self._command_servos()

    def _within_range(self, joint: int, position: float) -> float:
        limited = self._model.jnt_limited[joint]
        return float(np.clip(position, *self._model.jnt_range[joint])) if limited else position

    def _with_tied(self, joint: int, position: float) -> dict[int, float]:
        """By address in qpos, with the joints that a linear equality ties to this one."""
        model, address = self._model, self._model.jnt_qposadr
        position = self._within_range(joint, position)
        moved, travel = {address[joint]: position}, position - model.qpos0[address[joint]]
        ties = (model.eq_type == mujoco.mjtEq.mjEQ_JOINT) & (model.eq_obj2id >= 0)
        for tie in np.flatnonzero(ties & model.eq_active0):
            follower, leader = address[[model.eq_obj1id[tie], model.eq_obj2id[tie]]]
            offset, ratio, *curved = model.eq_data[tie, :5]
            if ratio and not any(curved):
                if address[joint] == leader:
                    moved[follower] = model.qpos0[follower] + offset + ratio * travel
                elif address[joint] == follower:
                    moved[leader] = model.qpos0[leader] + (travel - offset) / ratio
        return moved

    def _write(self, qpos: dict[int, float]) -> None:
        backend = self._scene.backend
        backend.state.qpos[0, list(qpos)] = torch.tensor(list(qpos.values()), dtype=torch.float32)
        backend.commit(torch.ones(1, dtype=torch.bool))

    def _command_servos(self) -> None:
        """A servo's force is gain × ctrl + bias − stiffness × length, and zero at its target."""
        ctrl = (self._stiffness * (self._lengths @ self._targets) - self._bias) / self._gain
        self._scene.backend.control.ctrl[0, self._servos] = torch.tensor(ctrl, dtype=torch.float32)


def _servo_lengths(model: mujoco.MjModel) -> np.ndarray:
    """(nu, nq): times qpos, the length of each position servo on a joint or a fixed tendon."""
    servos = (
        (model.actuator_gaintype == mujoco.mjtGain.mjGAIN_FIXED)
        & (model.actuator_biastype == mujoco.mjtBias.mjBIAS_AFFINE)
        & np.isin(model.actuator_dyntype, _PASSING_ON)
        & (model.actuator_gainprm[:, 0] != 0)
        & (model.actuator_biasprm[:, 1] < 0)
    )
    lengths = np.zeros((model.nu, model.nq))
    for servo in np.flatnonzero(servos).tolist():
        for joint, share in _driven_joints(model, servo).items():
            lengths[servo, model.jnt_qposadr[joint]] = share * model.actuator_gear[servo, 0]
    return lengths


def _driven_joints(model: mujoco.MjModel, actuator: int) -> dict[int, float]:
    kind, driven = model.actuator_trntype[actuator], model.actuator_trnid[actuator, 0]
    if kind in (mujoco.mjtTrn.mjTRN_JOINT.value, mujoco.mjtTrn.mjTRN_JOINTINPARENT.value):
        return {driven: 1.0} if model.jnt_type[driven] in _SCALAR else {}
    if kind != mujoco.mjtTrn.mjTRN_TENDON:
        return {}
    return {
        model.wrap_objid[wrap]: model.wrap_prm[wrap]
        for wrap in model.tendon_adr[driven] + np.arange(model.tendon_num[driven])
        if model.wrap_type[wrap] == mujoco.mjtWrap.mjWRAP_JOINT
    }
