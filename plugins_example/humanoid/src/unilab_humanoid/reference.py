"""A motion as the tables that a step looks up."""

from typing import NamedTuple, Self

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from unilab_humanoid.anatomy import Anatomy
from unilab_humanoid.motions.motion import Motion


class Reference(NamedTuple):
    """A row for each control step. SI units, the world frame, and quaternions wxyz."""

    root_pos: Tensor
    root_quat: Tensor
    root_vel: Tensor
    """Linear, then angular, (frames, 6)."""
    joint_pos: Tensor
    joint_vel: Tensor
    body_pos: Tensor
    """Of `Anatomy.bodies`, (frames, bodies, 3)."""
    body_quat: Tensor
    body_vel: Tensor
    """Of the centre of mass, then angular, (frames, bodies, 6)."""
    lift: Tensor
    """How far the pose must be raised to be clear of the ground, (frames,)."""

    @classmethod
    def of(cls, motion: Motion, robot: Anatomy) -> Self:
        ids = robot.body_ids
        poses = [(data.xpos[ids], data.xquat[ids], data.xipos[ids]) for data in robot.posed(motion)]
        pos, quat, centres = map(np.array, zip(*poses, strict=True))
        body_vel = [_velocity(centres[:, i], quat[:, i], motion.fps) for i in range(len(ids))]
        tables = {
            "root_pos": motion.root_pos,
            "root_quat": motion.root_quat,
            "root_vel": _velocity(motion.root_pos, motion.root_quat, motion.fps),
            "joint_pos": motion.joint_pos,
            "joint_vel": np.gradient(motion.joint_pos, axis=0) * motion.fps,
            "body_pos": pos,
            "body_quat": quat,
            "body_vel": np.stack(body_vel, 1),
            "lift": (-robot.clearance(motion)).clip(min=0),
        }
        return cls(**{name: torch.tensor(table).float() for name, table in tables.items()})

    def to(self, device: torch.device) -> Self:
        return type(self)(*(table.to(device) for table in self))


def _velocity(pos: np.ndarray, quat: np.ndarray, fps: float) -> np.ndarray:
    """By central differences, (frames, 6)."""
    rotation = Rotation.from_quat(quat, scalar_first=True)
    turns = (rotation[1:] * rotation[:-1].inv()).as_rotvec()
    turned = np.vstack([np.zeros(3), turns.cumsum(0)])
    return np.gradient(np.hstack([pos, turned]), axis=0) * fps
