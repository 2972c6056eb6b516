"""What collides with what, and how."""

from enum import IntFlag

import mujoco

HULL_VERTICES = 32


class Surface(IntFlag):
    RIGHT_HAND = 1
    LEFT_HAND = 2
    OBJECT = 4
    SUPPORT = 8
    GROUND = 16


_HANDS = Surface.RIGHT_HAND | Surface.LEFT_HAND
# Hands pass through supports, which are only guessed from where the object rested.
_TOUCHES = {
    Surface.RIGHT_HAND: Surface.LEFT_HAND,
    Surface.LEFT_HAND: Surface.RIGHT_HAND,
    Surface.OBJECT: _HANDS,
    Surface.SUPPORT: Surface.OBJECT,
    Surface.GROUND: _HANDS | Surface.OBJECT,
}


def set_surface(geom: mujoco.MjsGeom, surface: Surface) -> None:
    geom.contype, geom.conaffinity = int(surface), int(_TOUCHES[surface])
    geom.condim, geom.friction = 3, [1.0, 0.005, 1e-4]
    geom.solref = [0.02, 1.0 if surface is Surface.GROUND else 1.581]
