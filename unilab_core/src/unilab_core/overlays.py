"""Debug visualisations that a task asks a viewer to draw over its scene."""

from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor

__all__ = ["Arrows", "Ghost", "Overlay", "Points"]

Color = tuple[int, int, int]


@dataclass(frozen=True)
class Ghost:
    """A translucent copy of an entity in another pose."""

    entity: str
    """The entity's name in the scene."""
    joint_pos: Mapping[str, Tensor]
    """The pose, by joint name. Joints that are left out follow the entity.

    A hinge or a slide takes (num_envs,), and a ball joint (num_envs, 4). A free joint takes its
    position and then its quaternion, (num_envs, 7).
    """
    colour: Color = (80, 160, 255)
    """The RGB colour, from 0 to 255."""


@dataclass(frozen=True)
class Points:
    """Small spherical markers."""

    pos_w: Tensor
    """The positions in the world frame, in metres, (num_envs, points, 3)."""
    visible: Tensor | None = None
    """Which points to draw, (num_envs, points) bool. None draws all."""
    colour: Color = (255, 170, 40)
    """The RGB colour, from 0 to 255."""
    radius: float = 0.005
    """The markers' radius in metres."""


@dataclass(frozen=True)
class Arrows:
    """Arrows, such as forces or velocities. Those of zero length are not drawn."""

    pos_w: Tensor
    """The arrows' tails in the world frame, in metres, (num_envs, arrows, 3)."""
    vector_w: Tensor
    """The vectors from tail to tip in the world frame, in metres, (num_envs, arrows, 3)."""
    colour: Color = (255, 80, 60)
    """The RGB colour, from 0 to 255."""


Overlay = Ghost | Points | Arrows
"""Anything that a viewer can draw over a scene."""
