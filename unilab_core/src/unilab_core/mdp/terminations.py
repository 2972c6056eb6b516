"""Termination terms, each (num_envs,) bool."""

import math

from torch import Tensor

from unilab_core.managers import ManagerRuntime
from unilab_core.mdp.observations import gravity_b, joint_pos, root_height
from unilab_core.sim.cfg import Names


def tipped_over(runtime: ManagerRuntime, entity: str, angle: float) -> Tensor:
    """The root leans more than `angle` radians from upright."""
    return -gravity_b(runtime, entity)[:, 2] < math.cos(angle)


def below_height(runtime: ManagerRuntime, entity: str, height: float) -> Tensor:
    return root_height(runtime, entity) < height


def joint_beyond(
    runtime: ManagerRuntime, entity: str, limit: float, joints: Names = None
) -> Tensor:
    """Some joint is more than `limit` from its default position."""
    return (joint_pos(runtime, entity, joints).abs() > limit).any(1)
