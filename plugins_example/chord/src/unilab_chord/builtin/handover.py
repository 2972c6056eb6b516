"""The right hand lifts a bar by one end, and the left takes it by the other and carries it on."""

import numpy as np

from unilab_chord.builtin.grasps import PALM_DOWN, Hold, holding, pinch
from unilab_chord.builtin.props import TABLE, TABLE_TOP, TIME, boxes, ramp, with_tracking_error
from unilab_chord.reference import Reference

_HALF_SIZE = np.array([0.024, 0.13, 0.04])


def generate() -> Reference:
    start = np.array([0, 0, TABLE_TOP + _HALF_SIZE[2]])
    pos = start + ramp(0.55, 1.25) * [0, 0, 0.15] + ramp(2.1, 2.9) * [0.04, 0.1, 0]
    upright = np.tile([1.0, 0, 0, 0], (len(TIME), 1))
    hold = Hold(pinch(2 * _HALF_SIZE[0]), 0, [0, -0.08, 0.01], PALM_DOWN)
    closed = np.hstack([ramp(0.0, 0.4) - ramp(1.8, 2.2), ramp(1.2, 1.6)])
    motion = holding((hold, hold), closed, [(pos, upright)])
    bar = boxes(0.15, (np.zeros(3), _HALF_SIZE))
    return Reference(with_tracking_error(motion, 0.005, 0.03), (bar,), (TABLE,))
