"""A plain stride worked out from the robot's geometry, to suggest where learning should begin.

Velocity errors alone say little about what each joint should do. The learner first imitates this
stride, and is then weaned off it. The policy never sees it, so nothing of it is deployed.
"""

import numpy as np
import torch
from torch import Tensor

from unilab_core import TermContext, mdp
from unilab_core.managers import Stateful

# Targets must lead the feet by the time that they take to reach the servos and be followed.
_LEAD_SECONDS = 0.04


class PlainStride(Stateful):
    """An observation: the action that follows the gait and the commanded velocity open-loop.

    `feet_from_base` is (feet, 3) in metres. `joints_per_metre`, (joints, feet × 3), turns small
    moves of the feet into moves of the joints. `clearance` is the height of a swing in metres.
    """

    def __init__(
        self,
        runtime: TermContext,
        gait: mdp.Gait,
        velocity: mdp.VelocityCommand,
        action: mdp.JointPositionAction,
        feet_from_base: np.ndarray,
        joints_per_metre: np.ndarray,
        clearance: float,
    ) -> None:
        def floats(values: np.ndarray) -> Tensor:
            return torch.tensor(values, dtype=torch.float32, device=runtime.device)

        # A joint that the action cannot move is suggested 0.
        self._scale = action.scale.where(action.scale != 0, torch.inf)
        self._gait, self._velocity, self._clearance = gait, velocity, clearance
        x, y, _ = feet_from_base.T
        self._speed_per_yaw_rate = floats(np.stack([-y, x], 1))
        self._joints_per_metre = floats(joints_per_metre.T)

    def __call__(self) -> Tensor:
        period, command = self._gait.period, self._velocity.value.unsqueeze(1)
        phase = (self._gait.phases + _LEAD_SECONDS / period) % 1
        angle = 2 * torch.pi * phase
        # From half a step behind to half a step ahead in the swing, and steadily back in stance.
        ahead = torch.where(phase < 0.5, -angle.cos() / 2, 1.5 - 2 * phase)
        hip_velocity = command[..., :2] + command[..., 2:] * self._speed_per_yaw_rate
        sweep = ahead.unsqueeze(-1) * hip_velocity * period / 2
        lift = self._clearance * angle.sin().clamp_min(0)
        moves = torch.cat([sweep, lift.unsqueeze(-1)], -1)
        return (moves.flatten(1) @ self._joints_per_metre / self._scale).clamp(-1, 1)
