"""Reads an entity's share of a keyframe from the composed model."""

from dataclasses import dataclass
from typing import Self

import mujoco
import numpy as np

from unilab_core.errors import UserError, unknown
from unilab_core.sim.model.cfg import EntityCfg
from unilab_core.sim.model.drives import actuators_on, holding_ctrl
from unilab_core.sim.model.loading import load_model
from unilab_core.sim.model.naming import match, parts_of

_Joint, _Transmission = mujoco.mjtJoint, mujoco.mjtTrn
_SCALAR = (int(_Joint.mjJNT_HINGE), int(_Joint.mjJNT_SLIDE))
_TARGET_KINDS = {
    int(_Transmission.mjTRN_JOINT): "joint",
    int(_Transmission.mjTRN_JOINTINPARENT): "joint",
    int(_Transmission.mjTRN_TENDON): "tendon",
    int(_Transmission.mjTRN_BODY): "body",
}


@dataclass(frozen=True)
class Key:
    """The entity's columns of the scene's `qpos`, `qvel` and `ctrl`, and their values."""

    positions: list[int]
    dofs: list[int]
    inputs: list[int]
    qpos: np.ndarray
    qvel: np.ndarray
    ctrl: np.ndarray
    joint_pos: np.ndarray

    @classmethod
    def of(cls, model: mujoco.MjModel, entity: str, cfg: EntityCfg, name: str) -> Self:
        keys = parts_of(model, entity, "key")
        if name not in keys:
            raise UserError(unknown("keyframe", name, keys))
        key, joints = model.key(keys[name]), parts_of(model, entity, "joint")
        ids = list(joints.values())
        scalar = {joint: at for joint, at in joints.items() if model.jnt_type[at] in _SCALAR}
        positions = _spans(model.jnt_qposadr, model.nq, ids)
        dofs = _spans(model.jnt_dofadr, model.nv, ids)
        inputs = _inputs(model, _actuators_of(model, entity))

        # The compiled key does not tell what the file states from what MuJoCo filled in.
        written = load_model(cfg.model).keys[list(keys).index(name)]
        stated = positions[: len(written.qpos) + 7 * cfg.floating] if len(written.qpos) else []
        qpos, qvel, ctrl = key.qpos.copy(), key.qvel.copy(), key.ctrl.copy()
        for joint in map(model.joint, ids):
            if joint.type[0] == int(_Joint.mjJNT_FREE):
                at, dof = joint.qposadr[0], joint.dofadr[0]
                _place(cfg, qpos[at : at + 7] if at in stated else None, qvel[dof : dof + 3])

        servoed = list(match("joint", scalar, list(cfg.servos)).values())
        replaced = [actuator for joint in servoed for actuator in actuators_on(model, joint)]
        held = _inputs(model, replaced) if len(written.ctrl) else inputs
        if held:
            ctrl[held] = holding_ctrl(model, qpos, servoed)[held]

        joint_pos = qpos[model.jnt_qposadr[list(scalar.values())]]
        return cls(positions, dofs, inputs, qpos[positions], qvel[dofs], ctrl[inputs], joint_pos)

    def put_inputs(self, model: mujoco.MjModel, pose: np.ndarray, ctrl: np.ndarray) -> None:
        """Into the scene's `ctrl`, but servos that `pose` moves from the key hold `pose`."""
        at_key = pose.copy()
        at_key[self.positions] = self.qpos
        moved = holding_ctrl(model, pose, ()) != holding_ctrl(model, at_key, ())
        ctrl[self.inputs] = np.where(moved[self.inputs], ctrl[self.inputs], self.ctrl)


def _place(cfg: EntityCfg, pose: np.ndarray | None, lin_vel: np.ndarray) -> None:
    """Move a free joint's values from the model's frame into the world's, in place."""
    turn = np.array(cfg.quat, float) / np.linalg.norm(cfg.quat)
    mujoco.mju_rotVecQuat(lin_vel, lin_vel.copy(), turn)
    if pose is not None:
        pos, quat = pose[:3], pose[3:]
        mujoco.mju_mulPose(pos, quat, np.array(cfg.pos, float), turn, pos.copy(), quat.copy())


def _spans(starts: np.ndarray, total: int, joints: list[int]) -> list[int]:
    ends = [*starts[1:], total]
    return [index for joint in joints for index in range(starts[joint], ends[joint])]


def _inputs(model: mujoco.MjModel, actuators: list[int]) -> list[int]:
    starts, counts = model.actuator_ctrladr, model.actuator_ctrlnum
    return [int(starts[at]) + offset for at in actuators for offset in range(counts[at])]


def _actuators_of(model: mujoco.MjModel, entity: str) -> list[int]:
    """An actuator may have no name, but what it acts on has one."""
    owned = []
    for actuator, (target, reference) in enumerate(model.actuator_trnid):
        kind = _TARGET_KINDS.get(model.actuator_trntype[actuator])
        kind = kind or ("site" if _on_a_site(model, actuator, reference) else "joint")
        if getattr(model, kind)(target).name.startswith(f"{entity}/"):
            owned.append(actuator)
    return owned


def _on_a_site(model: mujoco.MjModel, actuator: int, reference: int) -> bool:
    """Any transmission between two sites names the second as its reference."""
    return reference >= 0 or model.actuator_trntype[actuator] == int(_Transmission.mjTRN_SITE)
