"""The suite for sensors, checked against plain MuJoCo or arithmetic."""

import copy
from collections.abc import Iterator
from contextlib import closing
from typing import ClassVar

import mujoco
import numpy as np
import pytest
import torch

from unilab_core.sim.bodies import Geoms, Sites
from unilab_core.sim.model.cfg import ContactSensorCfg, EntityCfg, SceneCfg, SimCfg
from unilab_core.sim.scene import Scene
from unilab_core.testing.dynamics import assert_close, env_mask

_NUM_ENVS, _GRAVITY = 2, 9.81

_SIM = SimCfg(dt=0.005)

_GROUND = '<mujoco><worldbody><geom type="plane" size="0 0 1"/></worldbody></mujoco>'
_STEPS = """
<mujoco><worldbody>
  <geom name="near" type="box" size="0.2 0.2 0.05" pos="0.5 0 0.05"/>
  <geom name="far" type="box" size="0.2 0.2 0.05" pos="0.5 2 0.05"/>
</worldbody></mujoco>"""

_BAR = """
<mujoco>
  <worldbody><body name="bar" pos="0 0 0.0995">
    <freejoint/>
    <geom name="light" size="0.1" pos="-0.5 0 0" mass="1"/>
    <geom name="heavy" size="0.1" pos="0.5 0 0.1" mass="3"/>
    <site name="sole" type="ellipsoid" size="0.05 0.04 0.03" pos="0.5 0 0"/>
    <site name="imu" pos="0.1 0 0" euler="10 20 30"/>
  </body></worldbody>
  <sensor>
    <touch name="touch" site="sole"/>
    <accelerometer name="accelerometer" site="imu"/>
    <framequat name="framequat" objtype="site" objname="imu"/>
  </sensor>
</mujoco>"""

_ARM = """
<mujoco>
  <compiler angle="radian"/>
  <default><geom contype="0" conaffinity="0"/><joint damping="0.05"/></default>
  <worldbody>
    <site name="mark" pos="0.1 0.2 0.3" euler="0.1 0.2 0.3"/>
    <geom name="post" size="0.02" pos="0 0.3 0"/>
    <body name="upper" euler="0.3 0.2 0.1">
      <joint name="shoulder" axis="0 1 0" ref="0.1" range="-1 0.25"/>
      <geom name="upper" type="capsule" fromto="0 0 0 0.3 0 0" size="0.03"/>
      <site name="eye" pos="0.1 0 -0.05" euler="3 0 0"/>
      <body name="lower" pos="0.3 0 0" euler="0 0 0.7">
        <joint name="reach" type="slide" axis="1 0 0"/>
        <geom name="lower" type="capsule" fromto="0 0 0 0.2 0 0" size="0.02"/>
        <body name="hand" pos="0.2 0 0" euler="0.5 0 0.4">
          <joint name="wrist" type="ball" armature="0.01"/>
          <geom name="hand" type="box" pos="0.03 0.01 0" size="0.03 0.05 0.02"/>
          <site name="imu" pos="0.02 0.03 0.01" euler="0.4 0.5 0.6"/>
  </body></body></body></worldbody>
  <tendon><fixed name="cord" range="-1 0.07">
    <joint joint="shoulder" coef="0.5"/><joint joint="reach" coef="2"/>
  </fixed></tendon>
  <actuator>
    <position name="reach" joint="reach" kp="50" kv="2"/>
    <motor name="shoulder" joint="shoulder" gear="2"/>
    <motor name="cord" tendon="cord"/>
  </actuator>
  <sensor>
    <accelerometer name="accelerometer" site="imu"/>
    <gyro name="gyro" site="imu"/>
    <velocimeter name="velocimeter" site="imu" cutoff="0.2"/>
    <magnetometer name="magnetometer" site="imu"/>
    <force name="force" site="imu"/>
    <torque name="torque" site="imu"/>
    <rangefinder name="rangefinder" site="eye"/>
    <jointpos name="jointpos" joint="shoulder"/>
    <jointvel name="jointvel" joint="reach"/>
    <jointactuatorfrc name="jointactuatorfrc" joint="shoulder"/>
    <jointlimitpos name="jointlimitpos" joint="shoulder"/>
    <jointlimitvel name="jointlimitvel" joint="shoulder"/>
    <jointlimitfrc name="jointlimitfrc" joint="shoulder"/>
    <ballquat name="ballquat" joint="wrist"/>
    <ballangvel name="ballangvel" joint="wrist"/>
    <tendonpos name="tendonpos" tendon="cord"/>
    <tendonvel name="tendonvel" tendon="cord"/>
    <tendonactuatorfrc name="tendonactuatorfrc" tendon="cord"/>
    <actuatorpos name="actuatorpos" actuator="shoulder"/>
    <actuatorvel name="actuatorvel" actuator="shoulder"/>
    <actuatorfrc name="actuatorfrc" actuator="reach"/>
    <framepos name="framepos" objtype="site" objname="imu" reftype="site" refname="mark"/>
    <framequat name="framequat" objtype="body" objname="hand"/>
    <framezaxis name="framezaxis" objtype="geom" objname="lower"/>
    <framelinvel name="framelinvel" objtype="xbody" objname="hand"/>
    <frameangvel name="frameangvel" objtype="site" objname="imu" reftype="site" refname="eye"/>
    <framelinacc name="framelinacc" objtype="body" objname="hand"/>
    <frameangacc name="frameangacc" objtype="site" objname="imu"/>
    <e_potential name="e_potential"/>
    <e_kinetic name="e_kinetic"/>
    <insidesite name="insidesite" site="imu" objtype="site" objname="imu"/>
    <distance name="distance" geom1="post" geom2="lower" cutoff="2"/>
    <tendonlimitpos name="tendonlimitpos" tendon="cord"/>
    <tendonlimitfrc name="tendonlimitfrc" tendon="cord"/>
    <subtreecom name="subtreecom" body="lower"/>
    <subtreelinvel name="subtreelinvel" body="lower"/>
    <subtreeangmom name="subtreeangmom" body="lower"/>
  </sensor>
</mujoco>"""

_SCENE = SceneCfg(
    entities={
        "ground": EntityCfg(_GROUND),
        "steps": EntityCfg(_STEPS),
        "arm": EntityCfg(_ARM, pos=(3, 0, 1), quat=(0.8, 0, 0, 0.6)),
        "bar": EntityCfg(_BAR),
    },
    sensors={
        "whole": ContactSensorCfg("bar"),
        "ends": ContactSensorCfg("bar", geoms=["heavy", "light"]),
        "on_ground": ContactSensorCfg("bar", geoms=["heavy", "light"], other="ground"),
        "by_geom": ContactSensorCfg("bar", other="steps", other_geoms=["near", "far"]),
        "merged": ContactSensorCfg("bar", geoms="*", merged=True),
        "ground": ContactSensorCfg("ground", other="bar"),
    },
)


class SensingConformance:
    """The suite for a backend that has `senses_geoms`, `sensor_reader` and `applied_effort`.

    Subclass it under a name that pytest collects, and set `backend`.
    """

    backend: ClassVar[str]
    """The backend's registered name."""

    @pytest.fixture(scope="class")
    @classmethod
    def shared_scene(cls) -> Iterator[Scene]:
        """The suite's scene, on the backend under test."""
        with closing(Scene(_SCENE, _SIM, _NUM_ENVS, cls.backend)) as scene:
            yield scene

    @pytest.fixture
    def sensing(self, shared_scene: Scene) -> Scene:
        """The shared scene after a reset, with its sensors enabled."""
        for entity in ("arm", "bar"):
            shared_scene[entity].sensors()
            shared_scene[entity].bodies().scale_mass(torch.tensor(1.0))
        shared_scene.reset()
        return shared_scene

    def test_before_the_first_step_sensors_follow_a_write_at_once(self, sensing: Scene) -> None:
        _set_moving(sensing)
        for env in range(_NUM_ENVS):
            _assert_reads(sensing, "arm", env, _reference(sensing, env).sensordata)

    def test_sensors_of_force_describe_the_last_substep(self, sensing: Scene) -> None:
        _set_moving(sensing)
        data = _reference(sensing, 1)
        for _ in range(3):
            sensing.step(4)
            expected = _step_reference(sensing.model, data, 4)
            _assert_reads(sensing, "arm", 1, expected)
            _assert_reads(sensing, "bar", 1, expected)

    def test_sensors_come_in_the_order_asked_for(self, sensing: Scene) -> None:
        _set_moving(sensing)
        chosen, data = sensing["arm"].sensors(["jointvel", "gy*"]), _reference(sensing, 0)
        assert (chosen.names, chosen.sizes) == (("jointvel", "gyro"), (1, 3))
        expected = [*data.sensor("arm/jointvel").data, *data.sensor("arm/gyro").data]
        assert_close(chosen.values[0], expected)

    def test_sensors_follow_each_envs_own_masses(self, sensing: Scene) -> None:
        _set_moving(sensing)
        sensing["arm"].bodies("hand").scale_mass(torch.tensor(3.0), env_mask(sensing, 1))
        heavier = copy.copy(sensing.model)
        heavier.body("arm/hand").mass *= 3
        heavier.body("arm/hand").inertia *= 3
        mujoco.mj_setConst(heavier, mujoco.MjData(heavier))
        references = [_reference(sensing, env) for env in range(_NUM_ENVS)]
        sensing.step(2)
        for env, model in enumerate((sensing.model, heavier)):
            _assert_reads(sensing, "arm", env, _step_reference(model, references[env], 2))

    def test_effort_is_the_actuators_and_what_was_applied(self, sensing: Scene) -> None:
        _set_moving(sensing)
        data, joints = _reference(sensing, 1), sensing["arm"].joints(["reach", "shoulder"])
        sensing.step(3)
        mujoco.mj_step(sensing.model, data, 3)
        plain = [data.joint(f"arm/{name}") for name in joints.names]
        expected = [(joint.qfrc_actuator + joint.qfrc_applied).item() for joint in plain]
        assert_close(joints.effort[1], expected)
        joints.set_effort(torch.tensor(50.0))
        sensing["arm"].bodies().scale_mass(torch.tensor(2.0))
        joints.write_pos(torch.tensor(0.0))
        assert_close(sensing.state.qpos[1, :2], [0, 0])
        assert_close(joints.effort[1], expected)

    def test_a_reset_renews_the_readings_of_its_env_alone(self, sensing: Scene) -> None:
        _set_moving(sensing)
        sensing.step(5)
        arm, bar = sensing["arm"], sensing["bar"]

        def readings() -> torch.Tensor:
            touch = sensing.sensor("ends").force_w.flatten(1)
            return torch.cat([arm.sensors().values, bar.sensors().values, touch], 1)

        before, effort = readings(), arm.joints().effort
        sensing.reset(env_mask(sensing, 0))
        fresh = _reference(sensing, 0).sensordata
        _assert_reads(sensing, "arm", 0, fresh)
        _assert_reads(sensing, "bar", 0, fresh)
        assert not sensing.sensor("ends").force_w[0].any()
        assert not arm.joints().effort[0].any()
        assert_close(readings()[1], before[1], 1e-5)
        assert_close(arm.joints().effort[1], effort[1], 0)

    def test_geoms_of_one_body_sense_their_own_forces(self, sensing: Scene) -> None:
        sensing.step(100)
        nothing, light, heavy, both = ([0, 0, mass * _GRAVITY] for mass in (0, 1, 3, 4))
        forces = {
            "ends": [[heavy], [light]],
            "on_ground": [[nothing], [light]],
            "by_geom": [[heavy, nothing]],
            "merged": [[both]],
        }
        for env in range(_NUM_ENVS):
            for name, expected in forces.items():
                assert_close(sensing.sensor(name).force_w[env], expected, 0.05)
            assert_close(sensing.sensor("ground").force_w[env], -np.array([[light]]), 0.05)
            ends = [[[0.5, 0, 0.1]], [[-0.5, 0, 0]]]
            assert_close(sensing.sensor("ends").pos_w[env], ends, 2e-3)
            assert_close(sensing.sensor("merged").pos_w[env], [[[0.25, 0, 0.075]]], 2e-3)

    def test_sites_and_geoms_are_where_mujoco_has_them(self, sensing: Scene) -> None:
        _set_moving(sensing)
        data, arm = _reference(sensing, 1), sensing["arm"]
        views: dict[mujoco.mjtObj, Sites | Geoms] = {
            mujoco.mjtObj.mjOBJ_SITE: arm.sites(),
            mujoco.mjtObj.mjOBJ_GEOM: arm.geoms(),
        }
        for kind, view in views.items():
            for index, name in enumerate(view.names):
                part = (data.site if isinstance(view, Sites) else data.geom)(f"arm/{name}")
                velocity, matrix = np.zeros(6), np.zeros(9)
                mujoco.mj_objectVelocity(sensing.model, data, kind, part.id, velocity, 0)
                mujoco.mju_quat2Mat(matrix, view.quat_w[1, index].double().cpu().numpy())
                assert_close(view.pos_w[1, index], part.xpos)
                assert_close(torch.from_numpy(matrix), part.xmat)
                assert_close(view.lin_vel_w[1, index], velocity[3:])
                if isinstance(view, Sites):
                    assert_close(view.ang_vel_w[1, index], velocity[:3])


def _step_reference(model: mujoco.MjModel, data: mujoco.MjData, substeps: int) -> np.ndarray:
    """Step plain MuJoCo, and return its readings. Those of forces are the last substep's."""
    mujoco.mj_step(model, data, substeps)
    last_substep = data.sensordata.copy()
    mujoco.mj_forward(model, data)
    is_force = model.sensor_needstage == int(mujoco.mjtStage.mjSTAGE_ACC)
    return np.where(np.repeat(is_force, model.sensor_dim), last_substep, data.sensordata)


def _set_moving(scene: Scene) -> None:
    """Drive the arm, with the second env's shoulder past its limit."""
    joints, wrist = scene["arm"].joints(), scene["arm"].ball_joints()
    joints.write_pos(torch.tensor([[-0.2, 0.05], [0.28, -0.03]]))
    joints.write_vel(torch.tensor([[1.0, -0.4], [0.7, 0.3]]))
    wrist.write_quat(torch.tensor([0.8, 0.2, 0.4, 0.4]))
    wrist.write_ang_vel_b(torch.tensor([1.0, -2.0, 0.5]))
    joints.set_effort(torch.tensor([0.7, -0.2]))
    scene.backend.control.ctrl[:] = torch.tensor([0.1, 0.4, -0.3])


def _reference(scene: Scene, env: int) -> mujoco.MjData:
    """Return plain MuJoCo in one env's state and under its controls."""
    data, control = mujoco.MjData(scene.model), scene.backend.control
    data.qpos, data.qvel = scene.state.qpos[env].cpu(), scene.state.qvel[env].cpu()
    data.ctrl, data.qfrc_applied = control.ctrl[env].cpu(), control.joint_effort[env].cpu()
    mujoco.mj_forward(scene.model, data)
    return data


def _assert_reads(scene: Scene, entity: str, env: int, sensordata: np.ndarray) -> None:
    sensors = scene[entity].sensors()
    readings = sensors.values[env].cpu().split(list(sensors.sizes))
    for name, reading in zip(sensors.names, readings, strict=True):
        start = scene.model.sensor(f"{entity}/{name}").adr[0]
        expected = sensordata[start : start + len(reading)]
        np.testing.assert_allclose(reading, expected, rtol=2e-3, atol=2e-3, err_msg=name)
