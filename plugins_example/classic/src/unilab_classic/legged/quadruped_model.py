"""The MJCF of a twelve-joint quadruped with the size and the 15 kg of a Unitree Go2."""

_HEIGHT, FOOT_RADIUS = 0.3, 0.022
_LEGS = {"front_left": (1, 1), "front_right": (1, -1), "rear_left": (-1, 1), "rear_right": (-1, -1)}


def _leg(name: str, front: int, left: int) -> str:
    return f"""
    <body name="{name}_hip" pos="{0.1934 * front} {0.0465 * left} 0">
      <joint name="{name}_hip" axis="1 0 0" range="-1.05 1.05"/>
      <geom type="cylinder" fromto="0 {0.03 * left} 0 0 {0.1 * left} 0" size=".044" mass=".68"/>
      <body name="{name}_thigh" pos="0 {0.0955 * left} 0">
        <joint name="{name}_thigh" range="-1.5 3.4"/>
        <geom type="capsule" fromto="0 0 0 0 0 -.07" size=".03" mass=".95"/>
        <geom class="solid" type="capsule" fromto="0 0 0 0 0 -.213" size=".017" mass=".2"/>
        <body name="{name}_calf" pos="0 0 -.213">
          <joint name="{name}_calf" range="-2.72 -.84"/>
          <geom type="capsule" fromto="0 0 0 0 0 -.2" size=".011" mass=".2"/>
          <body name="{name}_foot" pos="0 0 -.213">
            <geom name="{name}_foot" class="solid" size="{FOOT_RADIUS}" mass=".04" priority="1"/>
    </body></body></body></body>"""


MODEL = f"""
<mujoco>
  <compiler angle="radian"/>
  <default>
    <joint axis="0 1 0" armature=".01" damping=".1"/>
    <geom contype="0" conaffinity="0" rgba=".2 .22 .26 1"/>
    <default class="solid"><geom contype="1" rgba=".55 .6 .68 1"/></default>
  </default>
  <worldbody><body name="trunk" pos="0 0 {_HEIGHT + 0.03}">
    <freejoint/>
    <geom class="solid" type="box" size=".19 .06 .055" mass="6.2"/>
    <geom type="box" pos=".24 0 .01" size=".05 .04 .04" mass=".52" rgba=".9 .5 .2 1"/>
    {"".join(_leg(name, *corner) for name, corner in _LEGS.items())}
  </body></worldbody>
</mujoco>"""
