import mujoco
import numpy as np
import pytest
import torch

from core.scenes import ROBOT, config, observing, started
from support import BACKENDS, NEWTON, close
from unilab_core import UserError, mdp
from unilab_core.managers import ObservationTerm, RewardTerm
from unilab_core.sim import (
    Backend,
    BackendSpec,
    ContactSensorCfg,
    EntityCfg,
    Scene,
    SceneCfg,
    SimCfg,
)

SLIDER = """
<mujoco><worldbody><body gravcomp="1"><joint name="x" type="slide" axis="1 0 0"/>
  <geom size=".1" mass="2" contype="0" conaffinity="0"/><site name="imu"/></body></worldbody>
  <actuator><motor joint="x" gear="3"/></actuator>
  <sensor><accelerometer name="acc" site="imu"/><jointvel name="speed" joint="x"/>
    <clock name="time"/></sensor></mujoco>"""


def slider(sim=SimCfg(), backend="mujoco"):
    return Scene(SceneCfg({"cart": EntityCfg(SLIDER)}), sim, backend=backend, threads=1)


def test_terms_read_sensors_and_efforts():
    cfg = config(
        observations=observing(
            imu=ObservationTerm(mdp.sensor, {**ROBOT, "sensors": ["speed", "acc"]}),
            effort=ObservationTerm(mdp.joint_effort, ROBOT),
        ),
        rewards={"effort": RewardTerm(mdp.effort_size, params=ROBOT, weight=-1.0)},
    )
    cfg.scene.entities["gantry"] = EntityCfg(SLIDER)
    env = started(cfg)
    state = env.step(torch.full((3, 1), 0.4))
    # 4 N on 2 kg, for 20 ms.
    close(state.obs["actor"], [[0.04, 2, 0, 9.81, 4]] * 3)
    close(state.reward, [-16 * 0.02] * 3)
    close(env.reset().obs["actor"], [[0, 0, 0, 9.81, 0]] * 3)


def test_a_sensor_is_computed_only_once_it_is_asked_for():
    scene = slider()
    cart = scene["cart"]
    cart.joints().set_ctrl(torch.tensor(2.0))
    scene.step(2)
    assert not scene.backend._batch.sensordata.any()  # noqa: SLF001
    close(cart.joints().effort, [[6]])
    close(cart.sensors().values, [[3, 0, 9.81, 0.03, 0.01]])
    scene.step()
    close(cart.sensors().values, [[3, 0, 9.81, 0.045, 0.015]])


def test_mistakes_are_named():
    with pytest.raises(UserError, match=r"entity 'cart'.*'gyro'.*speed"):
        slider()["cart"].sensors("gyro")
    with pytest.raises(UserError, match="flag `sensor`"):
        slider(SimCfg(disable=["sensor"]))["cart"].sensors()
    with pytest.raises(UserError, match="No sensor is chosen"):
        slider()["cart"].sensors([])


def test_a_backend_without_sensing_refuses_by_name():
    class Plain(Backend):
        step = commit = clear = None

    mjspec = mujoco.MjSpec.from_string(SLIDER)
    arguments = mjspec, mjspec.compile(), [], SimCfg(), 1
    backend = Plain(BackendSpec(*arguments), torch.device("cpu"), {1: 0})
    with pytest.raises(UserError, match="Plain cannot read a model's own sensors"):
        backend.sensor_reader([0])
    with pytest.raises(UserError, match="Plain cannot read joints' efforts"):
        backend.applied_effort()
    with pytest.raises(UserError, match="Plain senses contacts only between bodies"):
        Plain(BackendSpec(*arguments, geom_pairs=[((0,), None)]), torch.device("cpu"), {1: 0})


@pytest.mark.parametrize("backend", [pytest.param("newton", marks=NEWTON)])
def test_newton_refuses_only_the_sensors_that_it_cannot_give(backend):
    scene = slider(backend=backend)
    with pytest.raises(UserError, match=r"'cart/time'.*no clock sensors"):
        scene["cart"].sensors()
    scene["cart"].joints().write_vel(torch.tensor(0.5))
    close(scene["cart"].sensors("speed").values.cpu(), [[0.5]])


def robot_and_twin(path, keyframe, sensors, backend="mujoco"):
    cfg = SceneCfg({"robot": EntityCfg(path, keyframe=keyframe)}, sensors)
    scene = Scene(cfg, SimCfg.from_model(path), backend=backend, threads=1)
    model = mujoco.MjModel.from_xml_path(str(path))
    plain = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, plain, model.key(keyframe).id)
    return scene, model, plain


@pytest.mark.slow
@pytest.mark.parametrize("backend", BACKENDS)
def test_the_g1s_imus_read_as_in_plain_mujoco(data, backend):
    scene, model, plain = robot_and_twin(data / "robots/unitree_g1/scene.xml", "stand", {}, backend)
    robot = scene["robot"]
    imus = robot.sensors(["imu-torso-*", "imu-pelvis-*"])
    plain.ctrl += 0.1 * np.sin(np.arange(model.nu))
    robot.joints().set_ctrl(plain.ctrl)
    scene.step(10)
    mujoco.mj_step(model, plain, 10)
    tolerance = 1e-3 if backend == "mujoco" else 0.05
    close(robot.joints().effort[0].cpu(), plain.qfrc_actuator[6:], tolerance)
    accelerations = plain.sensordata.reshape(2, 2, 3)[:, 1].copy()
    mujoco.mj_forward(model, plain)
    readings = imus.values.cpu().view(2, 2, 3)
    close(readings[:, 0], plain.sensordata.reshape(2, 2, 3)[:, 0], tolerance)
    close(readings[:, 1], accelerations, tolerance)


@pytest.mark.slow
def test_the_go1s_feet_feel_the_floor_as_in_plain_mujoco(data):
    feet = ["FR", "FL", "RR", "RL"]
    sensors = {"feet": ContactSensorCfg("robot", geoms=feet, other="robot", other_geoms="floor")}
    scene, model, plain = robot_and_twin(data / "robots/unitree_go1/scene.xml", "home", sensors)
    scene.step(100)
    mujoco.mj_step(model, plain, 100)
    forces = np.zeros((model.ngeom, 3))
    for index, contact in enumerate(plain.contact):
        wrench = np.zeros(6)
        mujoco.mj_contactForce(model, plain, index, wrench)
        forces[contact.geom2] += wrench[:3] @ contact.frame.reshape(3, 3)
    expected = forces[[model.geom(foot).id for foot in feet]]
    assert (expected[:, 2] > 10).all()
    close(scene.sensor("feet").force_w[0, :, 0], expected, 1e-2)
    close(scene["robot"].joints().effort[0], plain.qfrc_actuator[6:], 1e-3)
    mujoco.mj_forward(model, plain)
    close(scene["robot"].sites(feet).pos_w[0], [plain.site(foot).xpos for foot in feet])
    close(scene["robot"].geoms(feet).pos_w[0], [plain.geom(foot).xpos for foot in feet])
