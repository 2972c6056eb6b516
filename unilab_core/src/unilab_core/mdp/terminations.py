"""Termination terms, each (num_envs,) bool."""

import math

from torch import Tensor

from unilab_core.managers.context import TermContext
from unilab_core.mdp.observations import gravity_b, joint_pos, root_height
from unilab_core.sim import Entity, Joints, Names


def tipped_over(runtime: TermContext, entity: Entity | str, angle: float) -> Tensor:
    """The root leans more than `angle` radians from upright."""
    return -gravity_b(runtime, entity)[:, 2] < math.cos(angle)


def below_height(runtime: TermContext, entity: Entity | str, height: float) -> Tensor:
    """The root is less than `height` metres above z = 0."""
    return root_height(runtime, entity) < height


def joint_beyond(
    runtime: TermContext, entity: Entity | str, limit: float, joints: Joints | Names = None
) -> Tensor:
    """Some joint is more than `limit` from its default position."""
    return (joint_pos(runtime, entity, joints, biased=False).abs() > limit).any(1)
