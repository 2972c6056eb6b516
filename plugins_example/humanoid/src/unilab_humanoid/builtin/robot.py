"""A humanoid with 19 joints, 1.3 m tall and of 30 kg. It faces along x."""

SIDES = {"left": 1, "right": -1}
HIP_SIDEWAYS, HIP_DROP, LEG_LINK, ANKLE_HEIGHT = 0.09, 0.05, 0.33, 0.05
"""Metres. The hips are measured from the pelvis, and a thigh is as long as a shin."""


def _leg(side: str, left: int) -> str:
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


def _arm(side: str, left: int) -> str:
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
    {"".join(_leg(*side) for side in SIDES.items())}
    <body name="torso" pos="0 0 .06">
      <joint name="waist" axis="0 0 1" range="-1.5 1.5"/>
      <geom type="box" pos="0 0 .17" size=".07 .12 .15" mass="8"/>
      <geom type="sphere" pos="0 0 .41" size=".075" mass="1.2" rgba=".9 .5 .2 1"/>
      {"".join(_arm(*side) for side in SIDES.items())}
    </body>
  </body></worldbody>
</mujoco>"""
