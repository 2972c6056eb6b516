"""The left hand presses on a box while the right pinches its lid's handle and opens it by 70°."""

import numpy as np

from unilab_chord.builtin.grasps import Hold, flat_grasp, holding, pinch
from unilab_chord.builtin.props import TABLE, TABLE_TOP, TIME, boxes, ramp, with_tracking_error
from unilab_chord.reference import Hinge, Reference

_BOX, _LID = np.array([0.07, 0.12, 0.03]), np.array([0.07, 0.06, 0.004])
_HANDLE, _HANDLE_AT = np.array([0.035, 0.024, 0.028]), np.array([-0.1, 0, 0.036])
_UPRIGHT = np.array([1.0, 0, 0, 0])


def generate() -> Reference:
    # The lid covers the box's −y half, and is hinged along its far edge.
    hinge = Hinge(_BOX * [1, -0.5, 1], _UPRIGHT, np.array([0, 1.0, 0]), np.array([0, 2.0]))
    angle = np.radians(70) * ramp(0.6, 2.4)
    box_pose = (
        np.tile([0, 0, TABLE_TOP + _BOX[2]], (len(TIME), 1)),
        np.tile(_UPRIGHT, (len(TIME), 1)),
    )
    right = Hold(pinch(2 * _HANDLE[1]), 1, list(_HANDLE_AT), [[0, 0, -1], [-1, 0, 0], [0, 1, 0]])
    left = Hold(flat_grasp(), 0, [0, -0.09, _BOX[2]], [[0, 0, -1], [-1, 0, 0], [0, 1, 0]])
    motion = holding(
        (right, left), ramp(0.0, 0.4), [box_pose, hinge.child_pose(*box_pose, angle)], angle
    )
    box = boxes(0.4, (np.zeros(3), _BOX))
    lid = boxes(0.1, (_LID * [-1, 0, 1], _LID), (_HANDLE_AT, _HANDLE))
    return Reference(with_tracking_error(motion, 0.005, 0.03), (box, lid), (TABLE,), hinge)
