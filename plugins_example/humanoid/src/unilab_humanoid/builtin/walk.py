"""A walk for the built-in humanoid. It is drawn with no regard for balance, as recordings are."""

import numpy as np

from unilab_humanoid.builtin.robot import ANKLE_HEIGHT, HIP_DROP, HIP_SIDEWAYS, LEG_LINK, SIDES
from unilab_humanoid.motions.motion import Motion

_FPS, _STEPS, _STEP_SECONDS, _REST_SECONDS = 50, 9, 0.55, 0.6
_STEP_LENGTH, _FOOT_LIFT, _SWAY, _PELVIS_HEIGHT = 0.22, 0.07, 0.03, 0.72
_SWING_SHARE = 0.8


def walk() -> Motion:
    """From a stand to a stand, along x."""
    frames = round((_STEPS * _STEP_SECONDS + 2 * _REST_SECONDS) * _FPS) + 1
    steps_taken = np.clip((np.arange(frames) / _FPS - _REST_SECONDS) / _STEP_SECONDS, 0, _STEPS)
    ankles = {side: _ankle_path(steps_taken, left) for side, left in SIDES.items()}
    pelvis = (ankles["left"] + ankles["right"]) / 2
    pelvis[:, 1], pelvis[:, 2] = -_SWAY * np.sin(np.pi * steps_taken), _PELVIS_HEIGHT

    joints = {"waist": np.zeros(frames)}
    for side, left in SIDES.items():
        hip_to_ankle = ankles[side] - pelvis - [0, HIP_SIDEWAYS * left, -HIP_DROP]
        arm = {
            "shoulder_pitch": 3 * hip_to_ankle[:, 0],  # back as the leg goes forward
            "shoulder_roll": np.full(frames, 0.15),
            "elbow": np.full(frames, -0.7),
        }
        joints |= {f"{side}_{name}": angle for name, angle in (_leg(hip_to_ankle) | arm).items()}
    upright = np.tile([1.0, 0, 0, 0], (frames, 1))
    return Motion(_FPS, pelvis, upright, np.column_stack(list(joints.values())), tuple(joints))


def _ankle_path(steps_taken: np.ndarray, left: int) -> np.ndarray:
    """The left foot steps first. The first step and the last are half as long. (frames, 3)."""
    path = np.tile([0, HIP_SIDEWAYS * left, ANKLE_HEIGHT], (len(steps_taken), 1))
    for step in range(0 if left > 0 else 1, _STEPS, 2):
        swung = np.clip((steps_taken - step - 0.5) / _SWING_SHARE + 0.5, 0, 1)
        length = _STEP_LENGTH * (1 if step in (0, _STEPS - 1) else 2)
        path[:, 0] += length * (1 - np.cos(np.pi * swung)) / 2
        path[:, 2] += _FOOT_LIFT * np.sin(np.pi * swung) ** 2
    return path


def _leg(hip_to_ankle: np.ndarray) -> dict[str, np.ndarray]:
    """The angles that put a level foot there."""
    ahead, sideways, up = hip_to_ankle.T
    roll = np.arctan2(sideways, -up)
    knee = 2 * np.arccos(np.linalg.norm(hip_to_ankle, axis=1) / (2 * LEG_LINK))
    pitch = -np.arctan2(ahead, np.hypot(sideways, up)) - knee / 2
    return {
        "hip_yaw": np.zeros_like(roll),
        "hip_roll": roll,
        "hip_pitch": pitch,
        "knee": knee,
        "ankle_pitch": -pitch - knee,
        "ankle_roll": -roll,
    }
