"""Sensors and actions follow each env's own values, as plain MuJoCo does with that env's model."""

import copy
import math

import mujoco
import numpy as np
import pytest
import torch

from core.scenes import observing, started
from support import BACKENDS, close
from unilab_core import ManagerEnvCfg, mdp
from unilab_core.managers import ActionTerm, EventTerm, ObservationTerm
from unilab_core.sim import (
    DepthCameraCfg,
    EntityCfg,
    HeightScannerCfg,
    Scene,
    SceneCfg,
    Servo,
    SimCfg,
)

ROBOT = {"entity": "robot"}
ROVER = """<mujoco><worldbody><body name="base" pos="0 0 .5"><freejoint/>
  <geom type="box" size=".1 .1 .05"/><site name="imu"/></body></worldbody>
  <sensor><accelerometer name="acc" site="imu"/></sensor></mujoco>"""
ARM = """<mujoco><compiler angle="radian"/><default><geom size=".03" contype="0"/>
  <joint armature=".05"/></default><worldbody>
  <body><joint name="pan" axis="0 0 1" range="-1 1"/><joint name="lift" axis="0 1 0"/>
    <geom pos=".2 0 .1"/>
    <body pos=".3 0 .3"><joint name="elbow" axis="0 1 0"/><geom pos=".1 0 0"/>
      <body pos=".2 0 -.2"><joint name="reach" type="slide" axis="1 0 0"/><geom/>
        <site name="tip" pos=".1 0 0"/></body></body></body></worldbody></mujoco>"""
SERVOED_ARM = EntityCfg(ARM, servos={"*": Servo(kp=300, kd=30)})


def fixed(*geoms):
    return f"<mujoco><worldbody><body>{''.join(geoms)}</body></worldbody></mujoco>"


def box(size, pos="0 0 0", more=""):
    return f'<geom type="box" size="{size}" pos="{pos}" {more}/>'


def among(world, sensor, backend="mujoco", robot=ROVER, **entity):
    entities = {"world": EntityCfg(world, **entity), "robot": EntityCfg(robot)}
    return Scene(SceneCfg(entities, {"it": sensor}), num_envs=2, backend=backend)


def line_scan(length=0):
    return HeightScannerCfg("robot", "base", size=(length, 0), spacing=1)


def one_pixel(body="base", **settings):
    return DepthCameraCfg("robot", body=body, width=1, height=1, **settings)


def env_of(entity, action, events=None):
    cfg = ManagerEnvCfg(
        scene=SceneCfg({"robot": entity}),
        substeps=8,
        actions={"drive": action},
        observations=observing(pos=ObservationTerm(mdp.joint_pos, ROBOT)),
        events=events or {},
    )
    return started(cfg, num_envs=2)


@pytest.mark.parametrize("backend", BACKENDS)
def test_rays_meet_each_envs_own_sizes(backend):
    world = fixed(box(".5 .5 .1", more='name="step"'), box(".1 1 1", "3 0 0", 'name="wall"'))
    scanned, seen = (among(world, sensor, backend) for sensor in (line_scan(), one_pixel()))
    for heights in ([0.1, 0.3], [0.4, 0.2]):
        scanned["world"].field("geom_size", "step", 2).write(torch.tensor(heights)[:, None, None])
        close(scanned.sensor("it").hits_w[:, 0, 2], heights)
    seen["world"].field("geom_size", "wall", 0).write(torch.tensor([0.1, 0.6])[:, None, None])
    close(seen.sensor("it").depth[:, 0, 0], [2.9, 2.4])


def test_rays_meet_each_envs_own_places():
    scene = among(fixed(box(".1 1 1", more='name="wall"')), one_pixel())
    scene["world"].field("geom_pos", "wall", 0).write(torch.tensor([2.0, 4.0])[:, None, None])
    close(scene.sensor("it").depth[:, 0, 0], [1.9, 3.9])


def test_rays_meet_each_envs_own_variant():
    cube = " ".join(f"{x} {y} {z}" for x in (-1, 1) for y in (-1, 1) for z in (0, 0.3))
    mesh = fixed('<geom type="mesh" mesh="m"/>', box(".5 2 2", "2 0 0"))
    mesh = mesh.replace(
        "<worldbody>", f'<asset><mesh name="m" vertex="{cube}"/></asset><worldbody>'
    )
    scanned, seen = (
        among(fixed(box(".5 .5 .1")), sensor, variants=[mesh])
        for sensor in (line_scan(), one_pixel())
    )
    close(scanned.sensor("it").hits_w[:, 0, 2], [0.1, 0.3])
    close(seen.sensor("it").depth[:, 0, 0], [5, 1.5])
    scanned["world"].variants.choose(torch.tensor([1, 0]))
    close(scanned.sensor("it").hits_w[:, 0, 2], [0.3, 0.1])


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_scan_indoors_has_the_floor_under_a_table_a_tall_crate_and_a_wall(backend):
    floor, ceiling = box("9 9 .1", "0 0 -.1"), box("9 9 .05", "0 0 2.55")
    table_top, crate = box(".2 .5 .02", "-1 0 .8"), box(".2 .5 .4", "1 0 .4")
    wall = box(".2 .5 1.25", "-2 0 1.25")
    scene = among(fixed(floor, ceiling, table_top, crate, wall), line_scan(4), backend)
    close(scene.sensor("it").hits_w[0, :, 2], [2.5, 0, 0, 0.8, 0], 0.011)


def test_a_camera_sees_what_mujoco_samples_unless_told_otherwise():
    world = fixed(box(".1 1 1", "3 0 0", 'group="2"'), box(".1 1 1", "1 0 0", 'group="3"'))
    close(among(world, one_pixel()).sensor("it").depth[0], [[2.9]])
    close(among(world, one_pixel(groups=None)).sensor("it").depth[0], [[0.9]])


@pytest.mark.parametrize(("shield", "depth"), [("", 2.9), (box(".01 .1 .1", ".21 0 0"), 0.2)])
def test_a_camera_sees_out_of_its_housing_but_not_through_what_is_fixed_in_front(shield, depth):
    robot = ROVER.replace("<site", f'<body><body name="lens"/>{shield}</body><site')
    scene = among(fixed(box(".1 1 1", "3 0 0")), one_pixel("lens"), robot=robot)
    close(scene.sensor("it").depth[0], [[depth]])


def test_a_jacobian_follows_each_envs_sites_and_pivots():
    scene = Scene(SceneCfg({"robot": EntityCfg(ARM)}), num_envs=2)
    robot, rng = scene["robot"], np.random.default_rng(0)
    jacobian = robot.jacobian(sites="tip")
    sites, pivots = rng.normal(0, 0.1, (2, 1, 3)), rng.normal(0, 0.1, (2, 4, 3))
    robot.field("site_pos").write(sites)
    robot.field("jnt_pos").write(pivots)
    robot.joints().write_pos(rng.normal(0, 0.4, (2, 4)))
    for env in range(2):
        model = copy.copy(scene.model)
        model.site_pos, model.jnt_pos = sites[env], pivots[env]
        data, expected = mujoco.MjData(model), np.zeros((6, 4))
        data.qpos = scene.state.qpos[env].numpy()
        mujoco.mj_forward(model, data)
        mujoco.mj_jacSite(model, data, expected[:3], expected[3:], 0)
        close(jacobian.pos_w[env, 0], data.site_xpos[0])
        close(jacobian.matrix_w[env, 0], expected)


def test_resets_and_actions_keep_each_envs_own_limits():
    action = ActionTerm(mdp.RelativeJointPositionAction, {**ROBOT, "scale": 3.0, "joints": "pan"})
    far = EventTerm(mdp.reset_joints, {**ROBOT, "joints": "pan", "pos": (5, 5)})
    env = env_of(SERVOED_ARM, action, {"far": far})
    pan = env.scene["robot"].joints("pan")
    env.scene["robot"].field("jnt_range", "pan").write(torch.tensor([[[-0.2, 0.3]], [[-2, 1.5]]]))
    env.reset()
    close(pan.pos[:, 0], [0.3, 1.5])
    env.step(-torch.ones(2, 1))
    close(pan.ctrl[:, 0], [-0.2, -1.5])
    assert env.scene["robot"].joints("lift").limits.tolist() == [[[-math.inf, math.inf]]] * 2


def test_gravity_points_along_each_envs_own():
    scene = Scene(SceneCfg({"robot": EntityCfg(ROVER)}), SimCfg(gravity=(0, 3, -4)), num_envs=2)
    root = scene["robot"].root
    root.write_pose_w(root.pos_w, torch.tensor([0.5**0.5, 0, 0, 0.5**0.5]))
    close(root.gravity_b, [[0.6, 0, -0.8]] * 2)
    scene["robot"].field("opt.gravity").write(torch.tensor([[[2.0, 0, 0]], [[0, 0, 0]]]))
    close(root.gravity_b, [[0, -1, 0], [0, 0, -1]])


def test_an_end_effector_goes_where_biased_encoders_put_its_target():
    action = ActionTerm(mdp.EndEffectorPoseAction, {**ROBOT, "site": "tip", "pos_scale": 0.01})
    env = env_of(SERVOED_ARM, action)
    joints, arm = env.scene["robot"].joints(), env.runtime.actions.terms["drive"]
    bias = torch.tensor([[0.2, -0.15, 0.3, 0.02], [0, 0, 0, 0]])
    joints.set_encoder_bias(bias)
    env.reset()
    for step in range(60):
        env.step(torch.full((2, 3), -1.0 if step < 10 else 0.0))
    data = mujoco.MjData(env.scene.model)
    for index in range(2):
        data.qpos = (joints.pos + bias)[index].numpy()
        mujoco.mj_kinematics(env.scene.model, data)
        close(arm.target_pos_b[index], data.site_xpos[0], 1e-3)
    assert (arm.target_pos_b - arm.pos_b).norm(dim=1)[0] > 0.05


@pytest.mark.parametrize(
    ("action", "params"), [(mdp.ActuatorAction, {}), (mdp.JointPositionAction, {"scale": 0.04})]
)
def test_a_gripper_stays_as_its_reset_left_it_until_a_late_action_arrives(action, params):
    gripper = """<mujoco><worldbody><body><joint name="jaw" type="slide" axis="1 0 0"/>
      <geom size=".01" mass=".1"/></body></worldbody>
      <actuator><position joint="jaw" kp="400" kv="12" ctrlrange="-.04 .04"/></actuator>
      <keyframe><key name="open" qpos=".04" ctrl=".04"/></keyframe></mujoco>"""
    opened = {"open": EventTerm(mdp.reset_to_keyframe, {**ROBOT, "keyframe": "open"})}
    env = env_of(EntityCfg(gripper), ActionTerm(action, ROBOT | params, delay=3), opened)
    for _ in range(3):
        close(env.step(-torch.ones(2, 1)).obs["actor"], 0.04)
    assert (env.step(-torch.ones(2, 1)).obs["actor"] < 0.03).all()


@pytest.mark.parametrize("backend", BACKENDS)
def test_friction_reaches_an_explicit_pair(backend):
    puck = """<mujoco><worldbody><geom name="floor" type="plane" size="0 0 1"/>
      <body pos="0 0 .02"><freejoint/><geom name="puck" type="box" size=".1 .1 .02"/></body>
      </worldbody><contact><pair geom1="puck" geom2="floor" friction="2 2"/></contact></mujoco>"""
    sim = SimCfg(dt=0.002)
    scene = Scene(SceneCfg({"it": EntityCfg(puck)}), sim, num_envs=2, backend=backend)
    scene["it"].geoms("puck").set_friction(torch.tensor([[0.2], [0.5]]))
    scene["it"].root.write_vel_w(torch.tensor([1.0, 0, 0]), torch.zeros(3))
    scene.step(300)
    close(scene["it"].root.pos_w[:, 0], [1 / (2 * 9.81 * mu) for mu in (0.2, 0.5)], 0.01)


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_accelerometer_is_right_before_the_first_step(backend):
    scene = among(fixed(box("1 1 .45")), line_scan(), backend)
    sensor, root = scene["robot"].sensors(), scene["robot"].root
    scene.step(100)
    at_rest = root.pos_w
    scene.reset()
    root.write_pose_w(at_rest + torch.tensor([[0, 0, 0], [0, 0, 1.0]]), root.quat_w)
    close(sensor.values, [[0, 0, 9.81], [0, 0, 0]], 0.05)
