<mujoco model="left_sharpa_wave">
  <compiler angle="radian"/>

  <worldbody>
    <body name="hand_C_MC">
      <geom size="0.019 0.039 0.043" pos="-0.004 -0.002 0.044" type="box" rgba="0.82 0.84 0.88 1" mass="0.6506"/>
      <body name="thumb_CMC_VL" pos="0.01 -0.026 0.0214" quat="0 -0.707107 0.707107 0">
        <inertial pos="0 0 0" mass="0.0025" diaginertia="1e-06 1e-06 1e-06"/>
        <joint name="thumb_CMC_FE" range="-0.1745 1.9199" axis="0 0 -1"/>
        <body name="thumb_MC" pos="0 0.005 0" quat="0.653281 0.653281 0.270598 -0.270598">
          <joint name="thumb_CMC_AA" range="-0.3491 0.3491" axis="0 0 -1"/>
          <geom size="0.017 0.0155" pos="0.0375 0.0103 0.009" quat="0.707107 0 -0.707107 0" type="capsule" rgba="0.82 0.84 0.88 1" mass="0.13587"/>
          <body name="thumb_MCP_VL" pos="0.065 0.006 0.010392" quat="0.965926 -0.258819 0 0">
            <inertial pos="0 0 0" mass="0.0025" diaginertia="1e-06 1e-06 1e-06"/>
            <joint name="thumb_MCP_FE" range="-0.5236 1.3963" axis="0 0 -1"/>
            <body name="thumb_PP" quat="0.707107 0.707107 0 0">
              <joint name="thumb_MCP_AA" range="-0.3491 0.3491" axis="0 0 -1"/>
              <geom size="0.0105 0.014" pos="0.022 0 -0.001" quat="0.707107 0 -0.707107 0" type="capsule" rgba="0.82 0.84 0.88 1" mass="0.03078"/>
              <body name="thumb_DP" pos="0.039 0 0" quat="0.707107 -0.707107 0 0">
                <joint name="thumb_IP" range="0 1.7453" axis="0 0 -1"/>
                <geom size="0.0084 0.0089" pos="0.0129 0.0017 0" quat="0.707107 0 -0.707107 0" type="capsule" rgba="0.2 0.22 0.26 1" mass="0.00798"/>
              </body>
            </body>
          </body>
        </body>
      </body>
      <body name="index_MCP_VL" pos="0.001 -0.0303 0.0959" quat="0.5 0.5 -0.5 0.5">
        <inertial pos="0 0 0" mass="0.00221" diaginertia="1e-06 1e-06 1e-06"/>
        <joint name="index_MCP_FE" range="-0.1745 1.5708" axis="0 0 -1"/>
        <body name="index_PP" quat="0.707107 0.707107 0 0">
          <joint name="index_MCP_AA" range="-0.3491 0.3491" axis="0 0 -1"/>
          <geom size="0.0102 0.019" pos="0.025 0 0" quat="0.707107 0 -0.707107 0" type="capsule" rgba="0.82 0.84 0.88 1" mass="0.04741"/>
          <body name="index_MP" pos="0.047 0 0" quat="0.707107 -0.707107 0 0">
            <joint name="index_PIP" range="0 1.7453" axis="0 0 -1"/>
            <geom size="0.0088 0.0125" pos="0.0155 0.0005 0" quat="0.707107 0 -0.707107 0" type="capsule" rgba="0.82 0.84 0.88 1" mass="0.01824"/>
            <body name="index_DP" pos="0.0315 0 0">
              <joint name="index_DIP" range="0 1.3963" axis="0 0 -1"/>
              <geom size="0.0073 0.0077" pos="0.0117 0.0013 0" quat="0.707107 0 -0.707107 0" type="capsule" rgba="0.2 0.22 0.26 1" mass="0.00465"/>
            </body>
          </body>
        </body>
      </body>
      <body name="middle_MCP_VL" pos="0 -0.01 0.0989" quat="0.5 0.5 -0.5 0.5">
        <inertial pos="0 0 0" mass="0.00221" diaginertia="1e-06 1e-06 1e-06"/>
        <joint name="middle_MCP_FE" range="-0.1745 1.5708" axis="0 0 -1"/>
        <body name="middle_PP" quat="0.707107 0.707107 0 0">
          <joint name="middle_MCP_AA" range="-0.3491 0.3491" axis="0 0 -1"/>
          <geom size="0.0102 0.019" pos="0.025 0 0" quat="0.707107 0 -0.707107 0" type="capsule" rgba="0.82 0.84 0.88 1" mass="0.04741"/>
          <body name="middle_MP" pos="0.047 0 0" quat="0.707107 -0.707107 0 0">
            <joint name="middle_PIP" range="0 1.7453" axis="0 0 -1"/>
            <geom size="0.0088 0.0125" pos="0.0155 0.0005 0" quat="0.707107 0 -0.707107 0" type="capsule" rgba="0.82 0.84 0.88 1" mass="0.01824"/>
            <body name="middle_DP" pos="0.0315 0 0">
              <joint name="middle_DIP" range="0 1.3963" axis="0 0 -1"/>
              <geom size="0.0073 0.0077" pos="0.0117 0.0013 0" quat="0.707107 0 -0.707107 0" type="capsule" rgba="0.2 0.22 0.26 1" mass="0.00465"/>
            </body>
          </body>
        </body>
      </body>
      <body name="ring_MCP_VL" pos="0.0015 0.0103 0.0929" quat="0.5 0.5 -0.5 0.5">
        <inertial pos="0 0 0" mass="0.00221" diaginertia="1e-06 1e-06 1e-06"/>
        <joint name="ring_MCP_FE" range="-0.1745 1.5708" axis="0 0 -1"/>
        <body name="ring_PP" quat="0.707107 0.707107 0 0">
          <joint name="ring_MCP_AA" range="-0.3491 0.3491" axis="0 0 -1"/>
          <geom size="0.0102 0.019" pos="0.025 0 0" quat="0.707107 0 -0.707107 0" type="capsule" rgba="0.82 0.84 0.88 1" mass="0.04741"/>
          <body name="ring_MP" pos="0.047 0 0" quat="0.707107 -0.707107 0 0">
            <joint name="ring_PIP" range="0 1.7453" axis="0 0 -1"/>
            <geom size="0.0088 0.0125" pos="0.0155 0.0005 0" quat="0.707107 0 -0.707107 0" type="capsule" rgba="0.82 0.84 0.88 1" mass="0.01824"/>
            <body name="ring_DP" pos="0.0315 0 0">
              <joint name="ring_DIP" range="0 1.3963" axis="0 0 -1"/>
              <geom size="0.0073 0.0077" pos="0.0117 0.0013 0" quat="0.707107 0 -0.707107 0" type="capsule" rgba="0.2 0.22 0.26 1" mass="0.00465"/>
            </body>
          </body>
        </body>
      </body>
      <body name="pinky_MC" pos="0.01136 0.0263 0.0869" quat="0 0 0 -1">
        <joint name="pinky_CMC" range="0 0.2618" axis="0 0 -1"/>
        <geom size="0.019 0.012 0.022" pos="0.012 -0.0075 -0.0335" type="box" rgba="0.82 0.84 0.88 1" mass="0.12541"/>
        <body name="pinky_MCP_VL" pos="0.00836 -0.0048 0" quat="0.5 -0.5 -0.5 -0.5">
          <inertial pos="0 0 0" mass="0.00221" diaginertia="1e-06 1e-06 1e-06"/>
          <joint name="pinky_MCP_FE" range="-0.1745 1.5708" axis="0 0 -1"/>
          <body name="pinky_PP" quat="0.707107 0.707107 0 0">
            <joint name="pinky_MCP_AA" range="-0.3491 0.3491" axis="0 0 -1"/>
            <geom size="0.0102 0.019" pos="0.025 0 0" quat="0.707107 0 -0.707107 0" type="capsule" rgba="0.82 0.84 0.88 1" mass="0.04741"/>
            <body name="pinky_MP" pos="0.047 0 0" quat="0.707107 -0.707107 0 0">
              <joint name="pinky_PIP" range="0 1.7453" axis="0 0 -1"/>
              <geom size="0.0088 0.0125" pos="0.0155 0.0005 0" quat="0.707107 0 -0.707107 0" type="capsule" rgba="0.82 0.84 0.88 1" mass="0.01824"/>
              <body name="pinky_DP" pos="0.0315 0 0">
                <joint name="pinky_DIP" range="0 1.3963" axis="0 0 -1"/>
                <geom size="0.0073 0.0077" pos="0.0117 0.0013 0" quat="0.707107 0 -0.707107 0" type="capsule" rgba="0.2 0.22 0.26 1" mass="0.00465"/>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
</mujoco>
