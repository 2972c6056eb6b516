"""Each hand pinches one half of a hinged bar. They lift it by 15 cm, and fold it by 50°."""

import numpy as np

from unilab_chord.builtin.grasps import PALM_DOWN, Hold, holding, pinch
from unilab_chord.builtin.props import TABLE, TABLE_TOP, TIME, boxes, ramp, with_tracking_error
from unilab_chord.reference import Hinge, Reference

_HALF_SIZE = np.array([0.024, 0.065, 0.04])
_UPRIGHT = np.array([1.0, 0, 0, 0])


def generate() -> Reference:
    # Both halves have their origin on the hinge, which is the bottom edge where they meet.
    hinge = Hinge(np.zeros(3), _UPRIGHT, np.array([-1.0, 0, 0]), np.array([0, 2.0]))
    angle = np.radians(50) * ramp(1.4, 2.6)
    pos = [0, 0, TABLE_TOP] + ramp(0.55, 1.25) * [0, 0, 0.15]
    base = pos, np.tile(_UPRIGHT, (len(TIME), 1))
    right, left = (Hold(pinch(2 * _HALF_SIZE[0]), b, [0, -0.08, 0.05], PALM_DOWN) for b in (0, 1))
    motion = holding((right, left), ramp(0.0, 0.4), [base, hinge.child_pose(*base, angle)], angle)
    halves = tuple(boxes(0.12, (_HALF_SIZE * [0, side, 1], _HALF_SIZE)) for side in (-1, 1))
    return Reference(with_tracking_error(motion, 0.005, 0.03), halves, (TABLE,), hinge)
