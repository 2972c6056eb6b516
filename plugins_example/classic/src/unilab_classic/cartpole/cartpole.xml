<mujoco model="cartpole">
  <default>
    <geom contype="0" conaffinity="0"/>
  </default>
  <worldbody>
    <geom name="rail" type="capsule" fromto="-2.2 0 1.2 2.2 0 1.2" size="0.02" rgba="0.6 0.62 0.66 1"/>
    <body name="cart" pos="0 0 1.2">
      <joint name="slider" type="slide" axis="1 0 0" range="-2 2" damping="0.05"/>
      <geom name="cart" type="box" size="0.2 0.1 0.07" mass="1" rgba="0.2 0.45 0.8 1"/>
      <!-- The pole is upright at 0. -->
      <body name="pole" pos="0 -0.14 0">
        <joint name="hinge" axis="0 1 0" damping="0.002"/>
        <geom name="pole" type="capsule" fromto="0 0 0 0 0 1" size="0.03" mass="0.1" rgba="0.95 0.55 0.2 1"/>
      </body>
    </body>
  </worldbody>
</mujoco>
