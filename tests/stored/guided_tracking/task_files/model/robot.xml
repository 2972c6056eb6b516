<mujoco model="MuJoCo Model">
  <compiler angle="radian" />

  <default>
    <joint armature="0.02" damping="0.1" axis="0 1 0" />
    <geom type="capsule" conaffinity="0" rgba="0.55 0.6 0.68 1" />
    <default class="dark">
      <geom rgba="0.2 0.22 0.26 1" />
    </default>
  </default>

  <worldbody>
    <body name="pelvis" pos="0 0 0.7600000000000001">
      <freejoint />
      <geom class="dark" size="0.07 0.06" quat="0.7071067811865476 0.7071067811865475 0 -0" mass="4" />
      <body name="left_thigh" pos="0 0.09 -0.05">
        <joint name="left_hip_yaw" range="-1 1" axis="0 0 1" />
        <joint name="left_hip_roll" range="-0.8 0.8" axis="1 0 0" />
        <joint name="left_hip_pitch" range="-2.2 1" />
        <geom size="0.05 0.15000000000000002" pos="0 0 -0.18" mass="3.5" />
        <body name="left_shin" pos="0 0 -0.33">
          <joint name="left_knee" range="0 2.6" />
          <geom size="0.038 0.14500000000000002" pos="0 0 -0.14500000000000002" mass="2" />
          <body name="left_foot" pos="0 0 -0.33">
            <joint name="left_ankle_pitch" range="-1 0.7" />
            <joint name="left_ankle_roll" range="-0.5 0.5" axis="1 0 0" />
            <geom class="dark" size="0.1 0.045 0.02" pos="0.03 0 -0.030000000000000002" type="box" mass="0.7" />
          </body>
        </body>
      </body>
      <body name="right_thigh" pos="0 -0.09 -0.05">
        <joint name="right_hip_yaw" range="-1 1" axis="0 0 1" />
        <joint name="right_hip_roll" range="-0.8 0.8" axis="1 0 0" />
        <joint name="right_hip_pitch" range="-2.2 1" />
        <geom size="0.05 0.15000000000000002" pos="0 0 -0.18" mass="3.5" />
        <body name="right_shin" pos="0 0 -0.33">
          <joint name="right_knee" range="0 2.6" />
          <geom size="0.038 0.14500000000000002" pos="0 0 -0.14500000000000002" mass="2" />
          <body name="right_foot" pos="0 0 -0.33">
            <joint name="right_ankle_pitch" range="-1 0.7" />
            <joint name="right_ankle_roll" range="-0.5 0.5" axis="1 0 0" />
            <geom class="dark" size="0.1 0.045 0.02" pos="0.03 0 -0.030000000000000002" type="box" mass="0.7" />
          </body>
        </body>
      </body>
      <body name="torso" pos="0 0 0.06">
        <joint name="waist" range="-1.5 1.5" axis="0 0 1" />
        <geom size="0.07 0.12 0.15" pos="0 0 0.17" type="box" mass="8" />
        <geom size="0.075" pos="0 0 0.41" type="sphere" rgba="0.9 0.5 0.2 1" mass="1.2" />
        <body name="left_upper_arm" pos="0 0.17 0.28">
          <joint name="left_shoulder_pitch" range="-3 1.5" />
          <joint name="left_shoulder_roll" range="-0.3 2.5" axis="1 0 0" />
          <geom size="0.035 0.1" pos="0 0 -0.1" mass="1.2" />
          <body name="left_forearm" pos="0 0 -0.2">
            <joint name="left_elbow" range="-2.4 0" />
            <geom size="0.028 0.085" pos="0 0 -0.085" mass="0.7" />
            <body name="left_hand" pos="0 0 -0.2">
              <geom class="dark" size="0.038" type="sphere" mass="0.3" />
            </body>
          </body>
        </body>
        <body name="right_upper_arm" pos="0 -0.17 0.28">
          <joint name="right_shoulder_pitch" range="-3 1.5" />
          <joint name="right_shoulder_roll" range="-0.3 2.5" axis="-1 0 0" />
          <geom size="0.035 0.1" pos="0 0 -0.1" mass="1.2" />
          <body name="right_forearm" pos="0 0 -0.2">
            <joint name="right_elbow" range="-2.4 0" />
            <geom size="0.028 0.085" pos="0 0 -0.085" mass="0.7" />
            <body name="right_hand" pos="0 0 -0.2">
              <geom class="dark" size="0.038" type="sphere" mass="0.3" />
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
</mujoco>