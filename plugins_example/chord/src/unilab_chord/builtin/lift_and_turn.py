"""Both hands lift a 0.3 kg box by 15 cm, turn it by 35° and set it down."""

import numpy as np
from scipy.spatial.transform import Rotation

from unilab_chord.builtin.grasps import Hold, flat_grasp, holding
from unilab_chord.builtin.props import TABLE, TABLE_TOP, boxes, ramp, with_tracking_error
from unilab_chord.reference import Reference, quaternions

_HALF_SIZE = np.array([0.06, 0.07, 0.055])


def generate() -> Reference:
    lifted, turned = ramp(0.55, 1.25) - ramp(1.85, 2.55), ramp(1.0, 2.0)
    pos = [0, 0, TABLE_TOP + _HALF_SIZE[2]] + lifted * [0, 0, 0.15] + turned * [0.04, 0, 0]
    quat = quaternions(Rotation.from_rotvec(turned * [0, 0, np.radians(35)]))
    # The right hand is on the box's −y side, with its fingers along +x and its thumb up.
    hold = Hold(flat_grasp(), 0, [0, -_HALF_SIZE[1], 0], [[0, 1, 0], [0, 0, 1], [1, 0, 0]])
    motion = holding((hold, hold), ramp(0.0, 0.4) - ramp(2.65, 3.0), [(pos, quat)])
    box = boxes(0.3, (np.zeros(3), _HALF_SIZE))
    return Reference(with_tracking_error(motion, 0.03, 0.15), (box,), (TABLE,))
