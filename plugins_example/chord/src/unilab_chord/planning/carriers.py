"""Moves the palms of the planner's worlds as the task would: on floating wrists, or on arms.

Poses and velocities are laid out as a plan's, (worlds, H, 7) and (worlds, H, 6).
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import mujoco
import numpy as np
import torch
from mujoco.batch import Batch

from unilab_chord.hands.chains import led
from unilab_chord.hands.mounting import LAG_SECONDS, MountedRig
from unilab_chord.hands.rig import Rig

_ITERATIONS_TO_START = 30


class Carrier(ABC):
    qpos: np.ndarray
    """The addresses of each wrist's or arm's coordinates, (H, ·)."""
    dofs: np.ndarray

    @abstractmethod
    def place(self, worlds: np.ndarray, poses: np.ndarray) -> None: ...

    @abstractmethod
    def aim(self, worlds: np.ndarray, poses: np.ndarray, velocities: np.ndarray) -> np.ndarray:
        """Returns the inputs of its servos, (worlds, H, ·)."""


class Floating(Carrier):
    """The balls must have springs, which exert the task's torque with one call for all substeps."""

    def __init__(self, rig: Rig, batch: Batch) -> None:
        self._gains, self._batch = rig.gains, batch
        self._springs = batch.expand("qpos_spring")
        self._torques = batch.qfrc_applied
        slides, balls = (joint_ids(batch.model, rig, names) for names in (rig.slides, rig.balls))
        self.qpos, self.dofs = (
            np.hstack([table[slides], table[balls] + np.arange(size)])
            for table, size in ((batch.model.jnt_qposadr, 4), (batch.model.jnt_dofadr, 3))
        )

    def place(self, worlds: np.ndarray, poses: np.ndarray) -> None:
        self._batch.qpos[worlds[:, None, None], self.qpos] = poses

    def aim(self, worlds: np.ndarray, poses: np.ndarray, velocities: np.ndarray) -> np.ndarray:
        gains, rows = self._gains, worlds[:, None, None]
        self._springs[rows, self.qpos[:, 3:]] = poses[..., 3:]
        self._torques[rows, self.dofs[:, 3:]] = velocities[..., 3:] * gains.angular_kd
        return poses[..., :3] + velocities[..., :3] * (gains.linear_kd / gains.linear_kp)


class Arms(Carrier):
    def __init__(self, rig: MountedRig, batch: Batch, posture: np.ndarray) -> None:
        """`posture`, (H, A), is near the one in which the arms are to start."""
        self._chains, self._batch = rig.chains, batch
        self._posture = torch.tensor(posture).float()
        joints = joint_ids(batch.model, rig, rig.arm_joints)
        self.qpos, self.dofs = batch.model.jnt_qposadr[joints], batch.model.jnt_dofadr[joints]

    def place(self, worlds: np.ndarray, poses: np.ndarray) -> None:
        pos, quat = torch.tensor(poses).float().split([3, 4], -1)
        starts = self._posture.repeat(len(worlds), 1, 1)
        self._targets = self._chains.follow(starts, pos, quat, _ITERATIONS_TO_START)
        self._batch.qpos[worlds[:, None, None], self.qpos] = self._targets.numpy()

    def aim(self, worlds: np.ndarray, poses: np.ndarray, velocities: np.ndarray) -> np.ndarray:
        pos, quat = torch.tensor(poses).float().split([3, 4], -1)
        ahead = led(pos, quat, torch.tensor(velocities).float(), LAG_SECONDS)
        self._targets[worlds] = targets = self._chains.follow(self._targets[worlds], *ahead)
        return targets.numpy()


def joint_ids(model: mujoco.MjModel, rig: Rig, names: Sequence[str]) -> np.ndarray:
    """(H, ·)."""
    return np.reshape([model.joint(name).id for name in names], (len(rig.sides), -1))
