"""The built-in humanoid and its walk, which need no files.

The robot has 19 joints, is 1.3 m tall, weighs 30 kg and faces along x. Like a retargeted
recording, the walk is purely kinematic and takes no account of balance.
"""

import numpy as np

from unilab_humanoid.motion import MotionClip

SIDES = {"left": 1, "right": -1}
# In metres. The hips are measured from the pelvis, and a thigh is as long as a shin.
HIP_SIDEWAYS, HIP_DROP, LEG_LINK, ANKLE_HEIGHT = 0.09, 0.05, 0.33, 0.05

_FPS, _STEPS, _STEP_SECONDS, _REST_SECONDS = 50, 9, 0.55, 0.6
_STEP_LENGTH, _FOOT_LIFT, _SWAY, _PELVIS_HEIGHT = 0.22, 0.07, 0.03, 0.72
_SWING_FRACTION = 0.8


def _leg_xml(side: str, left: int) -> str:
    return f"""
    <body name="{side}_thigh" pos="0 {HIP_SIDEWAYS * left} {-HIP_DROP}">
      <joint name="{side}_hip_yaw" axis="0 0 1" range="-1 1"/>
      <joint name="{side}_hip_roll" axis="1 0 0" range="-.8 .8"/>
      <joint name="{side}_hip_pitch" range="-2.2 1"/>
      <geom fromto="0 0 -.03 0 0 {-LEG_LINK}" size=".05" mass="3.5"/>
      <body name="{side}_shin" pos="0 0 {-LEG_LINK}">
        <joint name="{side}_knee" range="0 2.6"/>
        <geom fromto="0 0 0 0 0 {0.04 - LEG_LINK}" size=".038" mass="2"/>
        <body name="{side}_foot" pos="0 0 {-LEG_LINK}">
          <joint name="{side}_ankle_pitch" range="-1 .7"/>
          <joint name="{side}_ankle_roll" axis="1 0 0" range="-.5 .5"/>
          <geom class="dark" type="box" pos=".03 0 {0.02 - ANKLE_HEIGHT}" size=".1 .045 .02"
                mass=".7"/>
    </body></body></body>"""


def _arm_xml(side: str, left: int) -> str:
    return f"""
    <body name="{side}_upper_arm" pos="0 {0.17 * left} .28">
      <joint name="{side}_shoulder_pitch" range="-3 1.5"/>
      <joint name="{side}_shoulder_roll" axis="{left} 0 0" range="-.3 2.5"/>
      <geom fromto="0 0 0 0 0 -.2" size=".035" mass="1.2"/>
      <body name="{side}_forearm" pos="0 0 -.2">
        <joint name="{side}_elbow" range="-2.4 0"/>
        <geom fromto="0 0 0 0 0 -.17" size=".028" mass=".7"/>
        <body name="{side}_hand" pos="0 0 -.2">
          <geom class="dark" type="sphere" size=".038" mass=".3"/>
    </body></body></body>"""


MODEL = f"""
<mujoco>
  <compiler angle="radian"/>
  <default>
    <joint axis="0 1 0" armature=".02" damping=".1"/>
    <geom type="capsule" conaffinity="0" rgba=".55 .6 .68 1"/>
    <default class="dark"><geom rgba=".2 .22 .26 1"/></default>
  </default>
  <worldbody><body name="pelvis" pos="0 0 {HIP_DROP + 2 * LEG_LINK + ANKLE_HEIGHT}">
    <freejoint/>
    <geom class="dark" fromto="0 -.06 0 0 .06 0" size=".07" mass="4"/>
    {"".join(_leg_xml(*side) for side in SIDES.items())}
    <body name="torso" pos="0 0 .06">
      <joint name="waist" axis="0 0 1" range="-1.5 1.5"/>
      <geom type="box" pos="0 0 .17" size=".07 .12 .15" mass="8"/>
      <geom type="sphere" pos="0 0 .41" size=".075" mass="1.2" rgba=".9 .5 .2 1"/>
      {"".join(_arm_xml(*side) for side in SIDES.items())}
    </body>
  </body></worldbody>
</mujoco>"""


def walk() -> MotionClip:
    """Return a walk along x that starts and ends standing."""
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
        joints |= {f"{side}_{name}": angle for name, angle in (_leg_ik(hip_to_ankle) | arm).items()}
    upright = np.tile([1.0, 0, 0, 0], (frames, 1))
    return MotionClip(_FPS, pelvis, upright, np.column_stack(list(joints.values())), tuple(joints))


def _ankle_path(steps_taken: np.ndarray, left: int) -> np.ndarray:
    """Return an ankle's positions, (frames, 3). The first and last steps are half as long."""
    path = np.tile([0, HIP_SIDEWAYS * left, ANKLE_HEIGHT], (len(steps_taken), 1))
    for step in range(0 if left > 0 else 1, _STEPS, 2):
        swung = np.clip((steps_taken - step - 0.5) / _SWING_FRACTION + 0.5, 0, 1)
        length = _STEP_LENGTH * (1 if step in (0, _STEPS - 1) else 2)
        path[:, 0] += length * (1 - np.cos(np.pi * swung)) / 2
        path[:, 2] += _FOOT_LIFT * np.sin(np.pi * swung) ** 2
    return path


def _leg_ik(hip_to_ankle: np.ndarray) -> dict[str, np.ndarray]:
    """Return the leg's joint angles that put a level foot at `hip_to_ankle`, (frames, 3)."""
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
