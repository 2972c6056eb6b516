"""General reward and termination terms. Each returns (num_envs,).

Costs are positive, and so take a negative weight. `locomotion` has the terms for legged robots.
"""

import math

from torch import Tensor

from unilab_core.managers.context import TermContext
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
