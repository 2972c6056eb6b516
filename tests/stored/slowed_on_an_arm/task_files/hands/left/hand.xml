<mujoco model="MuJoCo Model">
  <compiler angle="radian" />

  <worldbody>
    <body name="palm" pos="1 2 3" quat="0.9961946980917455 0.08715574274765817 0 0">
      <freejoint />
      <geom size="0.04 0.02 0.01" type="box" />
      <body name="a_base" pos="0.03 0 0">
        <joint name="a_1" range="-1.0471975511965976 1.0471975511965976" axis="0 1 0" />
        <geom size="0.008 0.02" pos="0 0 -0.02" type="capsule" />
        <body name="a_tip" pos="0 0 -0.04">
          <joint name="a_2" range="-1.0471975511965976 1.0471975511965976" axis="0 1 0" />
          <geom size="0.008 0.015" pos="0 0 -0.015" type="capsule" />
        </body>
      </body>
      <body name="b_base" pos="-0.03 0 0">
        <joint name="b_1" range="-1.0471975511965976 1.0471975511965976" axis="0 1 0" />
        <geom size="0.008 0.02" pos="0 0 -0.02" type="capsule" />
        <body name="b_tip" pos="0 0 -0.04">
          <joint name="b_2" range="-1.0471975511965976 1.0471975511965976" axis="0 1 0" />
          <geom size="0.008 0.015" pos="0 0 -0.015" type="capsule" />
        </body>
      </body>
    </body>
  </worldbody>
</mujoco>