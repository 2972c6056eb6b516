"""General reward and termination terms. Each returns (num_envs,).

Costs are positive, and so take a negative weight. `locomotion` has the terms for legged robots.
"""

import math

import torch
from torch import Tensor

from unilab_core.managers.context import Stateful, TermContext
from unilab_core.masks import select
from unilab_core.mdp.observations import in_contact
from unilab_core.sim.entity import Entity
from unilab_core.sim.joints import Joints
from unilab_core.sim.sensors import ContactSensor


def terminated(runtime: TermContext) -> Tensor:
    """Return 1 in the step in which an episode fails, and otherwise 0, even at a time-out."""
    return runtime.terminations.terminated.float()


def alive(runtime: TermContext) -> Tensor:
    """Return 1, except in the step in which an episode fails."""
    return 1 - terminated(runtime)


def action_size(runtime: TermContext) -> Tensor:
    """Return the squared L2 norm of the action."""
    return runtime.actions.current.square().sum(1)


def action_rate(runtime: TermContext) -> Tensor:
    """Return the squared L2 norm of the action's change since the previous step."""
    return (runtime.actions.current - runtime.actions.previous).square().sum(1)


def joint_deviation(runtime: TermContext, entity: Entity, joints: Joints) -> Tensor:
    """Return the squared L2 distance of the joints from their default positions."""
    return (joints.pos - joints.default_pos).square().sum(1)


def joint_speed(runtime: TermContext, entity: Entity, joints: Joints) -> Tensor:
    """Return the squared L2 norm of the joint velocities."""
    return joints.vel.square().sum(1)


def effort_size(runtime: TermContext, entity: Entity, joints: Joints) -> Tensor:
    """Return the squared L2 norm of the joint torques and forces."""
    return joints.effort.square().sum(1)


def beyond_soft_limits(
    runtime: TermContext, entity: Entity, joints: Joints, fraction: float = 0.9
) -> Tensor:
    """Return how far the joints are outside the middle `fraction` of their ranges, in rad or m."""
    low, high = joints.limits.unbind(-1)
    excess = (joints.pos - (low + high) / 2).abs() - fraction * (high - low) / 2
    return excess.where(high.isfinite(), 0).clamp_min(0).sum(1)


class JointAcceleration(Stateful):
    """The squared L2 norm of the joint accelerations, from the velocities' change in a step.

    It is 0 in an episode's first step.
    """

    def __init__(self, runtime: TermContext, entity: Entity, joints: Joints) -> None:
        self._joints, self._dt = joints, runtime.step_dt
        self._previous = joints.vel
        self._is_first = torch.ones(runtime.num_envs, dtype=torch.bool, device=runtime.device)

    def __call__(self) -> Tensor:
        velocity = self._joints.vel
        cost = ((velocity - self._previous) / self._dt).square().sum(1)
        cost = select(self._is_first, 0, cost)
        self._previous, self._is_first = velocity, torch.zeros_like(self._is_first)
        return cost

    def reset(self, mask: Tensor) -> None:
        self._is_first = self._is_first | mask


def tilt(runtime: TermContext, entity: Entity) -> Tensor:
    """Return the squared sine of the root's angle from upright."""
    return entity.root.gravity_b[:, :2].square().sum(1)


def height_error(runtime: TermContext, entity: Entity, height: float) -> Tensor:
    """Return the distance of the root's height from `height`, in metres."""
    return (entity.root.pos_w[:, 2] - height).abs()


def contact_count(runtime: TermContext, sensor: ContactSensor, threshold: float = 1.0) -> Tensor:
    """Count the sensed parts whose contact force exceeds `threshold` N."""
    return in_contact(runtime, sensor, threshold).sum(1)


def any_contact(runtime: TermContext, sensor: ContactSensor, threshold: float = 1.0) -> Tensor:
    """Return whether any sensed part's contact force exceeds `threshold` N."""
    return in_contact(runtime, sensor, threshold).any(1)


def tipped_over(runtime: TermContext, entity: Entity, angle: float) -> Tensor:
    """Return whether the root leans more than `angle` radians from upright."""
    return -entity.root.gravity_b[:, 2] < math.cos(angle)


def below_height(runtime: TermContext, entity: Entity, height: float) -> Tensor:
    """Return whether the root is less than `height` metres above z = 0."""
    return entity.root.pos_w[:, 2] < height


def joint_beyond(runtime: TermContext, entity: Entity, joints: Joints, limit: float) -> Tensor:
    """Return whether any joint is more than `limit` rad or m from its default position."""
    return ((joints.pos - joints.default_pos).abs() > limit).any(1)
