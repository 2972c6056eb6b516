"""What a task asks a viewer to draw over its scene. Tensors have worlds first."""

from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor

Colour = tuple[int, int, int]
"""Red, green and blue, from 0 to 255."""


@dataclass(frozen=True)
class Ghost:
    """A see-through copy of an entity in another pose."""

    entity: str
    """The entity's name in the scene."""
    joint_pos: Mapping[str, Tensor]
    """By joint name: (num_envs,) for a hinge or slide, (num_envs, 4) for a ball, and position
    then quaternion, (num_envs, 7), for a free joint. Joints left out follow the entity.
    """
    colour: Colour = (80, 160, 255)
    """Red, green and blue, from 0 to 255."""


@dataclass(frozen=True)
class Points:
    """Small markers."""

    pos_w: Tensor
    """Metres, (num_envs, points, 3)."""
    visible: Tensor | None = None
    """(num_envs, points) bool. None shows all."""
    colour: Colour = (255, 170, 40)
    """Red, green and blue, from 0 to 255."""
    radius: float = 0.005
    """Metres."""


@dataclass(frozen=True)
class Arrows:
    """Arrows of zero length are not drawn."""

    pos_w: Tensor
    """Where they start, in metres, (num_envs, arrows, 3)."""
    vector_w: Tensor
    """Metres, (num_envs, arrows, 3)."""
    colour: Colour = (255, 80, 60)
    """Red, green and blue, from 0 to 255."""


Overlay = Ghost | Points | Arrows
"""Anything that a viewer can draw over a scene."""
