"""The state in which an episode starts, for each frame that it can start from."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from unilab_chord.control.plan import Plan
from unilab_chord.reference import Motion, turn_per_frame


class Start(NamedTuple):
    """The first axis is the frame or the world."""

    wrist_pos: Tensor
    wrist_quat: Tensor
    finger_pos: Tensor
    object_pos: Tensor
    object_quat: Tensor
    hinge_pos: Tensor
    arm_pos: Tensor
    """(·, H, A), and empty without arms."""
    wrist_lin_vel_w: Tensor
    wrist_ang_vel_b: Tensor
    finger_vel: Tensor
    object_lin_vel_w: Tensor
    object_ang_vel_b: Tensor
    hinge_vel: Tensor
    arm_vel: Tensor

    @classmethod
    def recorded(cls, motion: Motion, postures: np.ndarray) -> Self:
        per_frame = (
            np.gradient(motion.wrist_pos, axis=0),
            turn_per_frame(motion.wrist_quat),
            np.gradient(motion.finger_pos, axis=0),
            np.gradient(motion.object_pos, axis=0),
            turn_per_frame(motion.object_quat),
            np.gradient(motion.hinge_pos, axis=0),
            np.gradient(postures, axis=0),
        )
        return cls._of(motion, postures, *(change * motion.fps for change in per_frame))

    @classmethod
    def planned(cls, plan: Plan) -> Self:
        hands, roots = np.split(plan.hand_vel, [3, 6], -1), np.split(plan.root_vel, 2, -1)
        none = np.zeros((len(plan.motion), 0))
        pos, vel = (plan.arms.pos, plan.arms.vel) if plan.arms else (none, none)
        return cls._of(plan.motion, pos, *hands, *roots, plan.hinge_vel, vel)

    def with_hands(self, motion: Motion) -> Self:
        """With the hands in the poses of `motion`, and moving as before."""
        names = "wrist_pos", "wrist_quat", "finger_pos"
        return self._replace(
            **{name: torch.tensor(getattr(motion, name)).float() for name in names}
        )

    @classmethod
    def _of(cls, motion: Motion, *others: np.ndarray) -> Self:
        hands = motion.wrist_pos, motion.wrist_quat, motion.finger_pos
        arrays = *hands, motion.object_pos, motion.object_quat, motion.hinge_pos, *others
        return cls._make(torch.tensor(values, dtype=torch.float32) for values in arrays)
