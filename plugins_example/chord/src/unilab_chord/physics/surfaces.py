"""What collides with what, and how."""

from dataclasses import dataclass
from enum import IntFlag

import mujoco

FRICTION = 1.0


class Surface(IntFlag):
    RIGHT_HAND = 1
    LEFT_HAND = 2
    OBJECT = 4
    SUPPORT = 8
    GROUND = 16
    RIGHT_ARM = 32
    LEFT_ARM = 64


_HANDS = Surface.RIGHT_HAND | Surface.LEFT_HAND
_ARMS = Surface.RIGHT_ARM | Surface.LEFT_ARM
_RIGHT, _LEFT = Surface.RIGHT_HAND | Surface.RIGHT_ARM, Surface.LEFT_HAND | Surface.LEFT_ARM
_SAME_SIDE = {surface: side for side in (_RIGHT, _LEFT) for surface in side}
_TOUCHES = {
    Surface.RIGHT_HAND: Surface.LEFT_HAND,
    Surface.LEFT_HAND: Surface.RIGHT_HAND,
    Surface.OBJECT: _HANDS | Surface.OBJECT,
    Surface.SUPPORT: Surface.OBJECT,
    Surface.GROUND: _HANDS | Surface.OBJECT,
    Surface.RIGHT_ARM: Surface.LEFT_HAND | Surface.LEFT_ARM | Surface.OBJECT | Surface.GROUND,
    Surface.LEFT_ARM: Surface.RIGHT_HAND | Surface.RIGHT_ARM | Surface.OBJECT | Surface.GROUND,
}


@dataclass(frozen=True)
class Collisions:
    self_collision: bool = False
    """Whether the links of a hand, and of its arm, collide with each other."""
    hull_vertices: int | None = 32
    solid_supports: bool = False
    """Whether supports stop hands and arms. In the published task they hold only the objects."""
    whole_objects: bool = False
    """Whether objects keep every vertex. A limit can cut off the face that one rests on."""

    def set_surface(self, geom: mujoco.MjsGeom, surface: Surface) -> None:
        itself = _SAME_SIDE.get(surface, 0) if self.self_collision else 0
        hands = _HANDS | _ARMS if self.solid_supports and surface is Surface.SUPPORT else 0
        geom.contype, geom.conaffinity = int(surface), int(_TOUCHES[surface] | itself | hands)
        geom.condim, geom.friction = 3, [FRICTION, 0.005, 1e-4]
        geom.solref = [0.02, 1.0 if surface is Surface.GROUND else 1.581]

    def limit_hull(self, mesh: mujoco.MjsMesh) -> None:
        mesh.maxhullvert = self.hull_vertices or -1

    def limit_object_hull(self, mesh: mujoco.MjsMesh) -> None:
        if not self.whole_objects:
            self.limit_hull(mesh)
