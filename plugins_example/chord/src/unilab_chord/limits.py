"""When an episode has failed, when a recording is solved, and how far worlds are disturbed."""

import math

WRIST_LIMIT, OBJECT_LIMIT, OBJECT_ANGLE_LIMIT = 0.15, 0.10, 0.5
"""Metres, metres and radians from the recording."""
MPPE_LEVER = 0.05
"""Metres from a body's origin, along each axis, to the six points whose error is its MPPE."""
SOLVED_SUCCESS = 0.9
SOLVED_PENETRATION = 0.003
"""Metres by which the robot may sink into itself or a support."""

MASS_FACTORS, FRICTION_FACTORS = (0.5, 2.0), (0.6, 1.2)
MOST_SHIFT, MOST_YAW = 0.02, math.radians(10)
"""With the factors, what `task.disturbance=1` draws from."""


def solved_mppe_cm(still_mppe_cm: float) -> float:
    """Half of a still object's error rules out a hand that does nothing."""
    return min(1.5, still_mppe_cm / 2)
