"""Slows a clip where the robot's joints could not keep up with it.

The *rate* is the speed of playback, as a fraction of `task.speed`. A joint's speed is proportional
to it. Its acceleration has two parts: one from the path's curvature, which goes with the rate's
square, and one from the rate's own change. Each gets a share of the limit, and the rest is left for
contacts, feedback and the optimiser's repairs.
"""

import numpy as np
from scipy.interpolate import CubicHermiteSpline
from scipy.ndimage import minimum_filter1d

from unilab_chord.control.limits import JointLimits
from unilab_chord.recordings.clips import ReferenceClip
from unilab_chord.retargeting.arm_placement import ArmPlacement, build_arm_rig
from unilab_chord.scene.building import STEP_DT
from unilab_chord.scene.geometry import smooth

_SPEED_SHARE, _CURVATURE_SHARE, _RATE_CHANGE_SHARE = 0.75, 0.5, 0.25
_MIN_RATE, _NEGLIGIBLE_STEPS = 0.05, 0.5
_SERVO_STEPS, _RATE_SMOOTHING_STEPS = 0.7, 1.5
"""The servos smooth the path over about this many steps, and the rate is smoothed over these."""


def find_slowed_steps(clip: ReferenceClip, placement: ArmPlacement | None) -> np.ndarray | None:
    """Return the argument of `ReferenceClip.slowed` that keeps the robot within its limits."""
    robot = build_arm_rig(clip, placement.bases) if placement else clip.rig
    if not (limits := JointLimits.of(robot, clip.cfg)).limit_motion:
        return None
    parts = [*([placement.postures] if placement else []), clip.reference.motion.finger_pos]
    return slowed_steps(np.hstack([part.reshape(len(part), -1) for part in parts]), limits)


def slowed_steps(angles: np.ndarray, limits: JointLimits) -> np.ndarray | None:
    """Return the fractional step of the path to play at each control step, or None to keep it.

    `angles` is the path of the limits' joints, (T, joints). The robot starts at rest.
    """
    path = smooth(angles, _SERVO_STEPS)
    velocity = np.gradient(path, STEP_DT, axis=0)
    curvature = np.pad(abs(np.diff(path, 2, axis=0)) / STEP_DT**2, ((1, 1), (0, 0)))
    slowdown = np.maximum(
        abs(velocity) / (_SPEED_SHARE * limits.speed),
        np.sqrt(curvature / (_CURVATURE_SHARE * limits.acceleration)),
    )
    rate = minimum_filter1d(1 / slowdown.max(1).clip(min=1), 3)

    # In one step of the path, the rate's square may change by 2·a·dt / v.
    seconds_to_stop = (abs(velocity) / (_RATE_CHANGE_SHARE * limits.acceleration)).max(1)
    max_change = 2 * STEP_DT / seconds_to_stop.clip(min=STEP_DT / 10)
    squared = rate.clip(min=_MIN_RATE) ** 2
    squared[0] = min(squared[0], max_change[0] ** 2)  # as much as one step can reach from rest
    for step in range(1, len(rate)):
        squared[step] = min(squared[step], squared[step - 1] + max_change[step])
    for step in reversed(range(len(rate) - 1)):
        squared[step] = min(squared[step], squared[step + 1] + max_change[step])
    rate = np.sqrt(squared)
    rate = np.minimum(rate, smooth(rate, _RATE_SMOOTHING_STEPS))

    arrivals = np.append(0, np.cumsum(2 / (rate[:-1] + rate[1:])))
    if arrivals[-1] < len(rate) - 1 + _NEGLIGIBLE_STEPS:
        return None
    times = np.linspace(0, arrivals[-1], int(np.ceil(arrivals[-1])) + 1)
    return CubicHermiteSpline(arrivals, np.arange(len(rate)), rate)(times).clip(0, len(rate) - 1)
