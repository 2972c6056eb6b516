"""The task's own MDP terms. Heights are measured from the terrain under the robot."""

import numpy as np
import torch
from torch import Tensor

from unilab_core import TermContext, mdp
from unilab_core.managers import Stateful
from unilab_core.sim import ContactSensor, Entity, Geoms

_LEAD_SECONDS = 0.04
"""Joint targets lead the gait by this much, to make up for latency and the servos' lag."""


def base_height_error(runtime: TermContext, entity: Entity, height: float) -> Tensor:
    """Return how far the base is from `height` above the terrain, in metres."""
    return (mdp.height_above_terrain(runtime, entity) - height).abs()


def base_below_height(runtime: TermContext, entity: Entity, height: float) -> Tensor:
    """Return whether the base is less than `height` metres above the terrain."""
    return mdp.height_above_terrain(runtime, entity) < height


def feet_heights(runtime: TermContext, entity: Entity, feet: Geoms, radius: float) -> Tensor:
    """Return the soles' heights above the terrain, in metres, (num_envs, feet)."""
    pos = feet.pos_w
    return pos[..., 2] - radius - runtime.scene.terrain.height_at(pos[..., :2])


def feet_clearance_error(
    runtime: TermContext,
    entity: Entity,
    feet: Geoms,
    radius: float,
    gait: mdp.Gait,
    clearance: float,
) -> Tensor:
    """Return the feet's mean distance from the gait's heights, in units of `clearance`, up to 1."""
    lift = feet_heights(runtime, entity, feet, radius) / clearance
    return (lift - gait.lift).abs().clamp_max(1).mean(1)


def feet_slip(runtime: TermContext, entity: Entity, feet: Geoms, sensor: ContactSensor) -> Tensor:
    """Return the summed horizontal speeds of the feet that are in contact, in m/s."""
    speeds = feet.lin_vel_w[..., :2].norm(dim=-1)
    return (speeds * mdp.in_contact(runtime, sensor)).sum(1)


class OpenLoopGait(Stateful):
    """An observation: the action that would follow the gait and the velocity command open-loop.

    Velocity errors say little about what each joint should do, so the learner imitates this
    action early in training. The policy never observes it, and it is not deployed.

    `LeggedModel` explains the two arrays. `clearance` is the swing's height in metres.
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
        self._gait, self._velocity, self._clearance = gait, velocity, clearance
        # A joint whose action scale is 0 gets an action of 0.
        self._scale = action.scale.where(action.scale != 0, torch.inf)
        x, y, _ = torch.tensor(feet_from_base.T, dtype=torch.float32, device=runtime.device)
        self._velocity_per_yaw_rate = torch.stack([-y, x], 1)
        self._joints_per_metre = x.new_tensor(joints_per_metre.T)

    def __call__(self) -> Tensor:
        period, command = self._gait.period, self._velocity.value.unsqueeze(1)
        phase = (self._gait.phases + _LEAD_SECONDS / period) % 1
        angle = 2 * torch.pi * phase
        # A foot swings from half a step behind to half a step ahead, and returns steadily.
        ahead = torch.where(phase < 0.5, -angle.cos() / 2, 1.5 - 2 * phase)
        hip_velocity = command[..., :2] + command[..., 2:] * self._velocity_per_yaw_rate
        sweep = ahead.unsqueeze(-1) * hip_velocity * period / 2
        lift = self._clearance * angle.sin().clamp_min(0)
        displacements = torch.cat([sweep, lift.unsqueeze(-1)], -1)
        return (displacements.flatten(1) @ self._joints_per_metre / self._scale).clamp(-1, 1)
