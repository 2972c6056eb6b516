"""Each hand pinches its own block from above, lifts it by 15 cm, turns it and sets it down."""

import numpy as np
from scipy.spatial.transform import Rotation

from unilab_chord.builtin.grasps import PALM_DOWN, Hold, holding, pinch
from unilab_chord.builtin.props import TABLE, TABLE_TOP, boxes, ramp, with_tracking_error
from unilab_chord.reference import Reference, quaternions

_HALF_SIZE = np.array([0.024, 0.04, 0.04])


def generate() -> Reference:
    lifted, moved = ramp(0.55, 1.25) - ramp(1.85, 2.55), ramp(1.0, 2.0)
    poses = []
    for side, forward, degrees in ((-1, 0.06, 30), (1, -0.04, -25)):
        start = [0, 0.13 * side, TABLE_TOP + _HALF_SIZE[2]]
        turn = Rotation.from_rotvec(moved * [0, 0, np.radians(degrees)])
        poses.append((start + lifted * [0, 0, 0.15] + moved * [forward, 0, 0], quaternions(turn)))
    right, left = (Hold(pinch(2 * _HALF_SIZE[0]), body, [0, 0, 0.01], PALM_DOWN) for body in (0, 1))
    motion = holding((right, left), ramp(0.0, 0.4) - ramp(2.65, 3.0), poses)
    blocks = tuple(boxes(mass, (np.zeros(3), _HALF_SIZE)) for mass in (0.15, 0.2))
    return Reference(with_tracking_error(motion, 0.005, 0.03), blocks, (TABLE,))
