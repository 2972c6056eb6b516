"""The state in which an episode starts, for each frame that it can start from."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from unilab_chord.planning.plan import Plan
from unilab_chord.reference import Motion, turn_per_frame


@dataclass(frozen=True)
class Start:
    """The first axis is the frame. The hands' poses are the track's."""

    object_pos: Tensor
    object_quat: Tensor
    hinge_pos: Tensor
    velocities: list[Tensor]
    """Of the slides, balls, fingers and hinge, then the bodies' linear and their own angular."""

    @classmethod
    def recorded(cls, motion: Motion, device: torch.device) -> Self:
        per_frame = (
            np.gradient(motion.wrist_pos, axis=0),
            turn_per_frame(motion.wrist_quat),
            np.gradient(motion.finger_pos, axis=0),
            np.gradient(motion.hinge_pos, axis=0),
            np.gradient(motion.object_pos, axis=0),
            turn_per_frame(motion.object_quat),
        )
        return cls._of(motion, [change * motion.fps for change in per_frame], device)

    @classmethod
    def planned(cls, plan: Plan, device: torch.device) -> Self:
        hands, roots = np.split(plan.hand_vel, [3, 6], -1), np.split(plan.root_vel, 2, -1)
        return cls._of(plan.motion, [*hands, plan.hinge_vel, *roots], device)

    @classmethod
    def _of(cls, motion: Motion, velocities: list[np.ndarray], device: torch.device) -> Self:
        pos, quat, hinge, *moving = (
            torch.tensor(values, dtype=torch.float32, device=device)
            for values in (motion.object_pos, motion.object_quat, motion.hinge_pos, *velocities)
        )
        return cls(pos, quat, hinge, moving)
