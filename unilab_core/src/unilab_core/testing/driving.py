"""Actuators of every transmission, and Jacobians, against plain MuJoCo."""

from collections.abc import Iterator
from contextlib import closing
from typing import ClassVar

import mujoco
import numpy as np
import pytest
import torch

from unilab_core.sim import EntityCfg, Scene, SceneCfg
from unilab_core.testing.rig import SIM, assert_close

_WORLDS = 2
_MACHINE = """
<mujoco>
  <compiler angle="radian"/>
  <default><geom contype="0" conaffinity="0"/><joint damping="0.2" armature="0.01"/></default>
  <worldbody>
    <site name="post" pos="0.1 0.2 1.4"/>
    <geom name="ceiling" type="box" pos="2 0 1.1" size="0.3 0.3 0.1" contype="1"/>
    <body name="carriage" pos="0 0 1" euler="0.1 0.2 0.3">
      <joint name="rail" type="slide" axis="1 0 0"/>
      <joint name="swing" axis="0 1 0" ref="0.2"/>
      <geom type="capsule" fromto="0 0 0 0.3 0 0" size="0.03"/>
      <site name="hook" pos="0.2 0 0.03"/>
      <body name="link" pos="0.3 0 0" euler="0 0 0.7">
        <joint name="elbow" axis="0 0.6 0.8" pos="0.02 0 0.01"/>
        <geom type="capsule" fromto="0 0 0 0.2 0 0" size="0.02"/>
        <body name="hand" pos="0.2 0 0" euler="0.5 0 0.4">
          <joint name="wrist" type="ball" pos="-0.01 0.02 0"/>
          <geom type="box" pos="0.03 0.01 0" size="0.05 0.03 0.02"/>
          <site name="tip" pos="0.08 0.01 0.02" euler="0.3 0.2 0.1"/>
    </body></body></body>
    <body name="spool" pos="0 -1 1"><joint name="spool"/><geom size="0.05"/></body>
    <body name="drone" pos="0 2 1">
      <freejoint name="flight"/>
      <geom type="box" pos="0.01 0.02 0" size="0.1 0.08 0.02" mass="0.5"/>
      <site name="rotor" pos="0.02 0.01 0.02" euler="0.1 0 0"/>
    </body>
    <body name="sucker" pos="2 0 0.9501">
      <joint name="drop" type="slide" axis="0 0 1"/>
      <geom size="0.05" mass="0.1" conaffinity="1"/>
    </body>
  </worldbody>
  <tendon>
    <fixed name="belt"><joint joint="spool" coef="2"/><joint joint="elbow" coef="-0.5"/></fixed>
    <spatial name="cable"><site site="post"/><site site="hook"/></spatial>
  </tendon>
  <actuator>
    <position tendon="belt" kp="20" ctrlrange="-0.2 0.3"/>
    <adhesion name="suction" body="sucker" gain="5" ctrlrange="0 1"/>
    <motor name="thrust" site="rotor" gear="0 0 1 0 0 0.01"/>
    <motor name="winch" tendon="cable" gear="-3"/>
    <general joint="swing" dyntype="filter" dynprm="0.05" gainprm="2"/>
    <motor name="twist" joint="wrist" gear="0.1 0.05 0"/>
    <position name="reach" site="tip" refsite="hook" gear="0 1 0 0 0 0" kp="5"/>
  </actuator>
</mujoco>"""


class DrivingConformance:
    """More of the suite: subclass it as `BackendConformance`, or beside it, and set `backend`."""

    backend: ClassVar[str]
    """The backend's registered name."""

    @pytest.fixture
    def machine(self) -> Iterator[Scene]:
        """A scene with every kind of joint, and actuators on joints, tendons, sites and a body."""
        cfg = SceneCfg({"machine": EntityCfg(_MACHINE)})
        with closing(Scene(cfg, SIM, _WORLDS, self.backend)) as scene:
            yield scene

    def test_every_transmission_drives_as_in_mujoco(self, machine: Scene) -> None:
        model = mujoco.MjModel.from_xml_string(_MACHINE)
        model.opt = machine.model.opt
        in_the_models_order = ["belt", "suction", "thrust", "winch", "swing", "twist", "reach"]
        inputs = torch.tensor([[0.9, 1, 6, 2, -0.5, 1, 0.3], [-0.1, 0, 3, 1, 0.4, -1, -0.2]])
        actuators = machine["machine"].actuators(in_the_models_order[::-1])
        actuators.set_ctrl(inputs.flip(1))
        assert_close(actuators.ctrl, inputs.flip(1), 0)
        machine.step(40)
        for world in range(_WORLDS):
            data = mujoco.MjData(model)
            data.ctrl = inputs[world]
            mujoco.mj_step(model, data, 40)
            assert_close(machine.state.qpos[world], data.qpos)
            assert_close(machine.state.qvel[world], data.qvel, 5e-3)
        held, dropped = machine["machine"].joints("drop").pos[:, 0]
        assert dropped < -0.1 < -0.001 < held

    def test_jacobians_are_mujocos(self, machine: Scene) -> None:
        entity, model = machine["machine"], machine.model
        rng = torch.Generator().manual_seed(0)
        turns = torch.nn.functional.normalize(torch.randn(_WORLDS, 2, 4, generator=rng), dim=-1)
        entity.joints().write_pos(torch.randn(_WORLDS, 5, generator=rng))
        entity.ball_joints().write_quat(turns[:, :1])
        entity.root.write_pose_w(torch.randn(_WORLDS, 3, generator=rng), turns[:, 1])
        bodies, sites = entity.jacobian(), entity.jacobian(sites="*")
        for world in range(_WORLDS):
            data, expected = mujoco.MjData(model), np.zeros((6, model.nv))
            data.qpos = machine.state.qpos[world].cpu()
            mujoco.mj_forward(model, data)
            for name, matrix in zip(bodies.names, bodies.matrix_w[world], strict=True):
                body = model.body(f"machine/{name}").id
                mujoco.mj_jacBody(model, data, expected[:3], expected[3:], body)
                assert_close(matrix, expected, 1e-5)
            for name, matrix in zip(sites.names, sites.matrix_w[world], strict=True):
                site = model.site(f"machine/{name}").id
                mujoco.mj_jacSite(model, data, expected[:3], expected[3:], site)
                assert_close(matrix, expected, 1e-5)
            assert_close(sites.pos_w[world], data.site_xpos, 1e-5)
