"""A scene with many kinds of sensor, and plain MuJoCo to judge their readings by."""

import mujoco
import numpy as np
import torch

from unilab_core.sim import ContactSensorCfg, EntityCfg, Scene, SceneCfg, SimCfg

SIM = SimCfg(dt=0.005)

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

SCENE = SceneCfg(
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


def set_moving(scene: Scene) -> None:
    """Drive the arm, with the second world's shoulder past its limit."""
    joints, wrist = scene["arm"].joints(), scene["arm"].ball_joints()
    joints.write_pos(torch.tensor([[-0.2, 0.05], [0.28, -0.03]]))
    joints.write_vel(torch.tensor([[1.0, -0.4], [0.7, 0.3]]))
    wrist.write_quat(torch.tensor([0.8, 0.2, 0.4, 0.4]))
    wrist.write_ang_vel_b(torch.tensor([1.0, -2.0, 0.5]))
    joints.set_effort(torch.tensor([0.7, -0.2]))
    scene.backend.control.ctrl[:] = torch.tensor([0.1, 0.4, -0.3])


def twin(scene: Scene, world: int) -> mujoco.MjData:
    """Plain MuJoCo in one world's state, and under its controls."""
    data, control = mujoco.MjData(scene.model), scene.backend.control
    data.qpos, data.qvel = scene.state.qpos[world].cpu(), scene.state.qvel[world].cpu()
    data.ctrl, data.qfrc_applied = control.ctrl[world].cpu(), control.joint_effort[world].cpu()
    mujoco.mj_forward(scene.model, data)
    return data


def needs_forces(model: mujoco.MjModel) -> np.ndarray:
    """Which entries of `sensordata` belong to the acceleration stage."""
    return np.repeat(model.sensor_needstage == int(mujoco.mjtStage.mjSTAGE_ACC), model.sensor_dim)


def assert_reads(scene: Scene, entity: str, world: int, sensordata: np.ndarray) -> None:
    sensors = scene[entity].sensors()
    readings = sensors.values[world].cpu().split(list(sensors.sizes))
    for name, reading in zip(sensors.names, readings, strict=True):
        start = scene.model.sensor(f"{entity}/{name}").adr[0]
        expected = sensordata[start : start + len(reading)]
        np.testing.assert_allclose(reading, expected, rtol=2e-3, atol=2e-3, err_msg=name)
