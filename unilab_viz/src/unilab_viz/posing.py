"""Puts one model in a pose, and has its servos hold it or move to another."""

import mujoco
import numpy as np
import torch

from unilab_core.sim import Scene, drive_of

_SCALAR = (mujoco.mjtJoint.mjJNT_HINGE.value, mujoco.mjtJoint.mjJNT_SLIDE.value)


class Poser:
    """Works on a scene of one world. Joints are hinges and slides, given by their IDs."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self._model = scene, scene.model
        model = scene.model
        drives = {
            actuator: drive
            for actuator in range(model.nactuator)
            if (drive := drive_of(model, actuator))
            and drive.quantity == "position"
            and _driven_joints(model, actuator)
        }
        self._inputs = model.actuator_ctrladr[list(drives)]
        self._lengths = _lengths_by_qpos(model, list(drives))
        self._slope = np.array([drive.slope for drive in drives.values()])
        self._offset = np.array([drive.offset for drive in drives.values()])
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
            asked = (model.key_ctrl[0, self._inputs] - self._offset) / self._slope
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
        ctrl = self._offset + self._slope * (self._lengths @ self._targets)
        self._scene.backend.control.ctrl[0, self._inputs] = torch.tensor(ctrl, dtype=torch.float32)


def _lengths_by_qpos(model: mujoco.MjModel, servos: list[int]) -> np.ndarray:
    """(servos, nq): times qpos, the length of each, whether on a joint or a fixed tendon."""
    lengths = np.zeros((len(servos), model.nq))
    for row, servo in enumerate(servos):
        gear = model.actuator_gear[model.actuator_outadr[servo], 0]
        for joint, share in _driven_joints(model, servo).items():
            lengths[row, model.jnt_qposadr[joint]] = share * gear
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
