<mujoco model="MuJoCo Model">
  <compiler angle="radian" />

  <worldbody>
    <body name="l0">
      <joint name="j0" range="-2.9670597283903604 2.9670597283903604" armature="0.05" />
      <geom size="0.025 0.1" pos="0 0 0.1" quat="6.123233995736766e-17 1 0 0" type="cylinder" />
      <body name="l1" pos="0 0 0.2">
        <joint name="j1" range="-2.9670597283903604 2.9670597283903604" armature="0.05" axis="0 1 0" />
        <geom size="0.025 0.2" pos="0 0 0.2" quat="6.123233995736766e-17 1 0 0" type="cylinder" />
        <body name="l2" pos="0 0 0.4">
          <joint name="j2" range="-2.9670597283903604 2.9670597283903604" armature="0.05" axis="0 1 0" />
          <geom size="0.025 0.1" pos="0 0 0.1" quat="6.123233995736766e-17 1 0 0" type="cylinder" />
          <body name="l3" pos="0 0 0.2">
            <joint name="j3" range="-2.9670597283903604 2.9670597283903604" armature="0.05" />
            <geom size="0.025 0.1" pos="0 0 0.1" quat="6.123233995736766e-17 1 0 0" type="cylinder" />
            <body name="l4" pos="0 0 0.2">
              <joint name="j4" range="-2.9670597283903604 2.9670597283903604" armature="0.05" axis="0 1 0" />
              <geom size="0.025 0.025" pos="0 0 0.025" quat="6.123233995736766e-17 1 0 0" type="cylinder" />
              <body name="l5" pos="0 0 0.05">
                <joint name="j5" range="-2.9670597283903604 2.9670597283903604" armature="0.05" />
                <geom size="0.025 0.025" pos="0 0 0.025" quat="6.123233995736766e-17 1 0 0" type="cylinder" />
                <site name="end" pos="0 0 0.05" />
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <general joint="j0" ctrlrange="-2 2" gear="30" />
    <general joint="j1" ctrlrange="-2 2" gear="30" />
    <general joint="j2" ctrlrange="-2 2" gear="30" />
    <general joint="j3" ctrlrange="-2 2" gear="30" />
    <general joint="j4" ctrlrange="-2 2" gear="30" />
    <general joint="j5" ctrlrange="-2 2" gear="30" />
  </actuator>
</mujoco>