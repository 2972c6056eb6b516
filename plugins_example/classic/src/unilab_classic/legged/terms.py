"""The task's own MDP terms. Heights are measured from the terrain under the robot."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from unilab_core import TermContext, mdp
from unilab_core.managers import Stateful
from unilab_core.sim import ContactSensor, Entity, Geoms

_LEAD_SECONDS = 0.04
"""Joint targets lead the gait by this much, to make up for latency and the servos' lag."""
_STEPPING_SECONDS, _BRAKING_SECONDS = 0.25, 0.15
"""A swinging and a standing foot's target moves by the velocity error times this."""
_RIGHTING_GAIN = 0.7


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


class Posture(Stateful):
    """The squared distance of the joints from the standing pose, in units of their action scales.

    So a joint that walking needs little of, such as a hip's yaw, is kept closest.
    """

    def __init__(self, runtime: TermContext, action: mdp.JointPositionAction) -> None:
        self._joints, self._scale = action.joints, _nonzero_scale(action)

    def __call__(self) -> Tensor:
        return ((self._joints.pos - self._joints.default_pos) / self._scale).square().sum(1)


def _nonzero_scale(action: mdp.JointPositionAction) -> Tensor:
    """Return a divisor that gives 0 for a joint whose action scale is 0."""
    return action.scale.where(action.scale != 0, torch.inf)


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
        self._runtime = runtime
        self._gait, self._velocity, self._clearance = gait, velocity, clearance
        self._scale = _nonzero_scale(action)
        x, y, _ = torch.tensor(feet_from_base.T, dtype=torch.float32, device=runtime.device)
        self._velocity_per_yaw_rate = torch.stack([-y, x], 1)
        self._joints_per_metre = x.new_tensor(joints_per_metre.T)

    def __call__(self) -> Tensor:
        gait, moving = self._gait, mdp.told_to_move(self._runtime, self._velocity).unsqueeze(1)
        phase = (gait.phases + _LEAD_SECONDS / gait.period) % 1
        swinging = (phase < gait.swing) & moving
        return (self._joint_offsets(phase, swinging) / self._scale).clamp(-1, 1)

    def _joint_offsets(self, phase: Tensor, swinging: Tensor) -> Tensor:
        """Return the targets' offsets in rad or m, from the feet's state, (num_envs, feet)."""
        gait, command = self._gait, self._velocity.value.unsqueeze(1)
        angle = torch.pi * phase / gait.swing
        # A foot swings from half a step behind to half a step ahead, and returns steadily.
        returning = 0.5 - (phase - gait.swing) / (1 - gait.swing)
        ahead = torch.where(swinging, -angle.cos() / 2, returning)
        hip_velocity = command[..., :2] + command[..., 2:] * self._velocity_per_yaw_rate
        sweep = ahead.unsqueeze(-1) * hip_velocity * gait.period * (1 - gait.swing)
        lift = self._clearance * angle.sin() * swinging
        displacements = torch.cat([sweep, lift.unsqueeze(-1)], -1)
        return displacements.flatten(1) @ self._joints_per_metre


class BalancingGait(OpenLoopGait):
    """`OpenLoopGait` with the feedback that a biped needs, from the base's true velocity and tilt.

    A swinging foot steps towards the velocity error, as in Raibert's hoppers, and keeps its place
    however the base tilts. A standing leg rights the base, and bears the weight. Alone this keeps a
    robot up for only a few steps, but it shows the learner which way each error should move a foot.
    """

    def __init__(
        self,
        runtime: TermContext,
        entity: Entity,
        gait: mdp.Gait,
        velocity: mdp.VelocityCommand,
        action: mdp.JointPositionAction,
        feet_from_base: np.ndarray,
        joints_per_metre: np.ndarray,
        clearance: float,
        sag: np.ndarray,
    ) -> None:
        geometry = feet_from_base, joints_per_metre
        super().__init__(runtime, gait, velocity, action, *geometry, clearance)
        self._root = entity.root
        self._feet, self._sag = self._scale.new_tensor(feet_from_base), self._scale.new_tensor(sag)

    def _joint_offsets(self, phase: Tensor, swinging: Tensor) -> Tensor:
        error = (self._root.lin_vel_b - self._velocity.value)[:, None, :2]
        reached = (1 - (torch.pi * phase / self._gait.swing).cos()) / 2
        seconds = torch.where(swinging, _STEPPING_SECONDS * reached, _BRAKING_SECONDS)
        stepping = pad(seconds.unsqueeze(-1) * error, (0, 1))
        x, y, _ = self._root.gravity_b.T
        tilt = pad(torch.stack([-y, x], 1), (0, 1)).unsqueeze(1)
        turn = torch.where(swinging, -1, _RIGHTING_GAIN).unsqueeze(-1) * tilt
        righting = torch.linalg.cross(turn, self._feet.expand_as(turn))
        feedback = (stepping + righting).flatten(1) @ self._joints_per_metre
        load = ~swinging / (~swinging).sum(1, keepdim=True).clamp_min(1)
        return super()._joint_offsets(phase, swinging) + feedback - load @ self._sag
