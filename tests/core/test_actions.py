"""Actions on any actuator, on relative positions and on an end effector, and their Jacobians."""

import json
from dataclasses import replace

import mujoco
import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from core.scenes import observing, started
from support import NEWTON, close
from unilab_core import ManagerEnvCfg, UserError, mdp
from unilab_core.managers import ActionTerm, EventTerm, ObservationTerm
from unilab_core.sim import EntityCfg, ModelWarning, Scene, SceneCfg, Servo

pytestmark = pytest.mark.filterwarnings("error::unilab_core.sim.ModelWarning")
ROBOT = {"entity": "robot"}
PAIR = """<mujoco><compiler angle="radian"/><worldbody>
<body><joint name="a" axis="0 0 1" range="-1 1"/><geom size=".1"/></body>
<body pos="1 0 0"><joint name="b" axis="0 0 1"/><geom size=".1"/></body></worldbody>
<tendon><fixed name="t"><joint joint="a" coef="1"/><joint joint="b" coef="1"/></fixed></tendon>
<actuator>{}</actuator></mujoco>"""
MIXED = PAIR.format(
    '<pid name="pid" joint="a" kp="3" kv="1"/><motor tendon="t" ctrlrange="2 10"/>'
    '<motor joint="b" ctrlrange="-3 3"/><motor joint="b" gear="2"/>'
)
ARM = """<mujoco><compiler angle="radian"/>
<default><geom type="capsule" size=".03" contype="0"/><joint armature=".05"/></default>
<worldbody><body name="base" euler="0.2 0.1 1"><geom fromto="0 0 0 0 0 .1"/>
<body><joint name="j1" axis="0 0 1" range="-.4 .4"/><joint name="j2" axis="0 1 0"/>
  <geom fromto="0 0 0 .3 0 .3"/>
  <body pos=".3 0 .3"><joint name="j3" axis="0 1 0"/><geom fromto="0 0 0 .3 0 -.2"/>
    <body name="hand" pos=".3 0 -.2"><geom fromto="0 0 0 .1 0 0"/>
      <joint name="j4" axis="0 0 1"/><joint name="j5" axis="0 1 0"/><joint name="j6" axis="1 0 0"/>
      <site name="tip" pos=".1 0 0" euler="0 .5 0"/>
      <body><joint name="finger" type="slide"/><geom fromto="0 0 0 .02 0 0"/></body>
</body></body></body></body></worldbody></mujoco>"""
SOFT_ARM = EntityCfg(ARM, pos=(1, 2, 3), servos={"*": Servo(kp=150, kd=15)})
POSE = {"joints": "j?", "site": "tip", "pos_scale": 0.01, "rot_scale": 0.03}


def env_of(entity, action, params, events=None, num_envs=1):
    cfg = ManagerEnvCfg(
        scene=SceneCfg({"robot": entity}),
        substeps=8,
        episode_seconds=100,
        actions={"drive": ActionTerm(action, ROBOT | params)},
        observations=observing(pos=ObservationTerm(mdp.joint_pos, ROBOT)),
        events=events or {},
    )
    return started(cfg, num_envs=num_envs)


def arm_env(entity=SOFT_ARM, events=None, num_envs=1, **changes):
    return env_of(entity, mdp.EndEffectorPoseAction, POSE | changes, events, num_envs)


def run(env, action, steps):
    for _ in range(steps):
        env.step(torch.tensor(action, dtype=torch.float32).expand(env.num_envs, env.action_size))


def tip(env, index=0):
    """Its position and orientation in the base's frame, by plain MuJoCo."""
    data = mujoco.MjData(env.scene.model)
    data.qpos = env.scene.state.qpos[index]
    mujoco.mj_kinematics(env.scene.model, data)
    base, site = data.body("robot/base"), data.site("robot/tip")
    into_base = Rotation.from_matrix(base.xmat.reshape(3, 3)).inv()
    turn = Rotation.from_matrix(site.xmat.reshape(3, 3))
    return into_base.apply(site.xpos - base.xpos), into_base * turn


def test_unnamed_actuators_and_every_input_can_be_reached():
    other = EntityCfg(PAIR.format('<motor joint="a"/>'), pos=(0, 3, 0), servos={"b": Servo(1, 1)})
    scene = Scene(SceneCfg({"other": other, "robot": EntityCfg(MIXED)}))
    assert scene["other"].actuators().names == ("a", "b")
    assert scene["robot"].actuators().names == (
        "pid",
        "t",
        "unnamed_actuator_2",
        "unnamed_actuator_3",
    )
    chosen = scene["robot"].actuators(["*_3", "t", "pid"])
    assert chosen.inputs == ("unnamed_actuator_3", "t", "pid[0]", "pid[1]")
    close(chosen.ctrl_limits[:2], [[-np.inf, np.inf], [2, 10]])
    chosen.set_ctrl(torch.tensor([0.1, 3, 0.5, -0.2]))
    scene.step(20)
    data = mujoco.MjData(scene.model)
    data.ctrl = [0, 0, 0.5, -0.2, 3, 0, 0.1]
    mujoco.mj_step(scene.model, data, 20)
    close(scene.state.qpos[0], data.qpos)
    with pytest.raises(UserError, match=r"actuator 'grip'.*pid"):
        scene["robot"].actuators("grip")


def test_an_actuator_action_spans_the_range_or_the_given_scale():
    env = env_of(EntityCfg(MIXED), mdp.ActuatorAction, {"actuators": ["t", "*_2"]})
    run(env, [-1, 0.5], 1)
    close(env.scene.backend.control.ctrl[0], [0, 0, 2, 1.5, 0])
    (described,) = env.describe()["actions"]
    assert described["inputs"] == ["t", "unnamed_actuator_2"]
    assert (described["offset"], described["scale"]) == ([6, 0], [4, 3])

    params = {"actuators": "pid", "scale": [0.5, 2], "offset": 0.1}
    env = env_of(EntityCfg(MIXED), mdp.ActuatorAction, params)
    run(env, [1, -1], 1)
    close(env.scene.backend.control.ctrl[0], [0.6, -1.9, 0, 0, 0])
    with pytest.warns(ModelWarning, match="ctrlrange of t "):
        env_of(EntityCfg(MIXED), mdp.ActuatorAction, {"actuators": "t", "scale": 5})


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"actuators": "unnamed*"}, "needs a scale.*on unnamed_actuator_3"),
        ({"actuators": "t", "offset": 1}, "offset needs a scale"),
        ({"scale": [1, 2]}, "or 5 of them"),
        ({"actuators": []}, "names no actuator"),
    ],
)
def test_a_mistaken_actuator_action_is_refused(params, message):
    with pytest.raises(UserError, match=message):
        env_of(EntityCfg(MIXED), mdp.ActuatorAction, params)


def test_a_relative_target_follows_the_joint_within_its_limits():
    geared = PAIR.format('<position joint="a" kp="1"/><position joint="b" kp="1" gear="2"/>')
    env = env_of(EntityCfg(geared), mdp.RelativeJointPositionAction, {"scale": 0.2})
    env.scene["robot"].joints().write_pos(torch.tensor([0.9, 3.0]))
    run(env, [1, -0.5], 1)
    close(env.scene.backend.control.ctrl[0], [1, 2 * 2.9])
    (described,) = json.loads(json.dumps(env.describe()["actions"], allow_nan=False))
    assert (described["kind"], described["joints"]) == ("relative_position", ["a", "b"])
    assert described["limits"] == [[-1, 1], [None, None]]


def test_a_jacobian_takes_any_mix_of_joints_on_one_body_and_an_offset():
    tangle = """<mujoco><worldbody><body name="root"><freejoint name="free"/><geom size=".1"/>
    <body pos=".1 .2 .3" euler="10 20 30"><geom size=".1"/>
      <joint name="h1" axis="1 2 3" pos=".1 0 .2"/><joint name="s1" type="slide" axis="0 1 1"/>
      <joint name="h2" axis="0 1 0" pos="0 .3 .1" ref="20"/>
    <body name="knot" pos=".2 0 .1"><geom size=".1"/><joint name="h3" axis="1 0 1" pos="0 .1 0"/>
      <joint name="ball" type="ball" pos=".2 .1 0"/><joint name="s2" type="slide" ref=".3"/>
      <site name="s" pos=".1 .2 0" euler="40 0 10"/>
    </body></body></body></worldbody></mujoco>"""
    scene = Scene(SceneCfg({"first": SOFT_ARM, "robot": EntityCfg(tangle)}))
    model, robot, offset = scene.model, scene["robot"], np.array([0.1, -0.2, 0.3])
    robot.joints().write_pos(torch.tensor([0.7, -0.4, 1.9, -1.1, 0.6]))
    robot.ball_joints().write_quat(torch.tensor([0.8, 0.2, 0.4, -0.4]))
    robot.root.write_pose_w(torch.ones(3), torch.tensor([0.4, -0.8, 0.2, 0.4]))
    data, expected = mujoco.MjData(model), np.zeros((6, model.nv))
    data.qpos = scene.state.qpos[0]
    mujoco.mj_forward(model, data)
    joints, knot = ["s?", "ball", "h?", "free"], data.body("robot/knot")
    columns = 7 + np.array([7, 13, 10, 11, 12, 6, 8, 9, 0, 1, 2, 3, 4, 5])
    for frame, chosen in ((knot, {"bodies": "knot"}), (data.site("robot/s"), {"sites": "s"})):
        point = frame.xpos + frame.xmat.reshape(3, 3) @ offset
        mujoco.mj_jac(model, data, expected[:3], expected[3:], point, knot.id)
        jacobian = robot.jacobian(**chosen, joints=joints, offset=offset)
        close(jacobian.matrix_w[0, 0], expected[:, columns])
        close(jacobian.pos_w[0, 0], point)


@pytest.mark.parametrize("frame", [{}, {"site": None, "body": "hand", "offset": (0.1, 0, 0)}])
def test_steps_add_up_in_the_bases_frame(frame):
    env = arm_env(**frame)
    pos, turn = tip(env)
    run(env, [-1, 0.5, 0.8, 0.6, -0.4, 0.3], 10)
    run(env, 0, 25)
    new_pos, new_turn = tip(env)
    close(new_pos - pos, [-0.1, 0.05, 0.08], 2e-3)
    close((new_turn * turn.inv()).as_rotvec(), [0.18, -0.12, 0.09], 2e-3)
    close(env.runtime.action("drive", mdp.EndEffectorPoseAction).pos_b[0], new_pos)
    (described,) = json.loads(json.dumps(env.describe()["actions"], allow_nan=False))
    assert (described["base"], described["solver"]["stiffness"]) == ("base", [150] * 6)


def test_the_zero_action_neither_sags_nor_drifts_from_where_a_reset_put_the_arm():
    scatter = {"scatter": EventTerm(mdp.reset_joints, ROBOT | {"joints": "j?", "pos": (-0.3, 0.3)})}
    env = arm_env(events=scatter, rot_scale=None)
    start = env.scene["robot"].joints("j?").pos
    for _ in range(5):
        run(env, 0, 10)
        close(env.scene["robot"].joints("j?").pos, start, 2e-4)


@pytest.mark.parametrize("servo", ['position kp="40" kv="4" gear="2"', 'pid kp="150" kv="15"'])
def test_gravity_is_borne_by_the_models_own_servos(servo):
    servos = "".join(f'<{servo} joint="j{index}"/>' for index in range(1, 7))
    model = ARM.replace("</mujoco>", f"<actuator>{servos}</actuator></mujoco>")
    env = arm_env(EntityCfg(model, servos={"finger": Servo(150, 15)}))
    pos, _ = tip(env)
    run(env, 0, 20)
    close(tip(env)[0], pos, 1e-4)


def test_an_unknown_load_bends_the_arm_once_and_no_further():
    env = arm_env(compensate_gravity=False, rot_scale=None)
    start, _ = tip(env)
    run(env, 0, 40)
    bent = env.scene["robot"].joints().pos
    assert tip(env)[0][2] < start[2] - 0.01
    run(env, 0, 60)
    close(env.scene["robot"].joints().pos, bent, 1e-4)


@pytest.mark.parametrize("push", [[1, 0, 0], [0, 1, 0]])
def test_pushing_past_the_reach_keeps_the_limits_and_stores_nothing_up(push):
    env = arm_env(joints="j[123]", rot_scale=None)
    for _ in range(100):
        run(env, push, 1)
        assert env.scene["robot"].actuators("j1").ctrl.abs() <= 0.4
    run(env, 0, 25)
    assert env.scene["robot"].joints().vel.abs().max() < 0.02
    far = tip(env)[0] @ push
    run(env, -np.array(push), 20)
    run(env, 0, 10)
    # Over half a metre was asked for in vain. A stretched arm is slow to bend, but comes back.
    assert tip(env)[0] @ push < far - 0.04


def test_other_joints_make_up_for_one_at_its_limit():
    env = arm_env(replace(SOFT_ARM, joint_pos={"j1": 0.4}), rot_scale=None)
    pos, _ = tip(env)
    step = np.array([-np.sin(0.4), np.cos(0.4), 0])
    run(env, 0.5 * step, 6)
    run(env, 0, 20)
    close(tip(env)[0] - pos, 0.03 * step, 2e-3)
    assert 0.38 < env.scene["robot"].joints("j1").pos <= 0.4


def test_a_blocked_arm_pushes_no_harder_than_its_lead_allows():
    env = arm_env(compensate_gravity=False, max_lead=0.05)
    joints = env.scene["robot"].joints()
    for _ in range(30):
        joints.write_pos(joints.default_pos)
        run(env, [0, 0, 1, 0, 0, 0], 1)
    close(env.scene["robot"].actuators().ctrl.abs().max(), 0.05)


def test_a_diverged_env_starts_afresh_and_leaves_the_others_alone():
    calm, upset = arm_env(num_envs=2), arm_env(num_envs=2)
    start, _ = tip(upset, 1)
    run(calm, 0.5, 1)
    run(upset, [[0.5], [np.nan]], 1)
    run(calm, 0, 10)
    run(upset, 0, 10)
    assert torch.equal(calm.scene.state.qpos[0], upset.scene.state.qpos[0])
    close(tip(upset, 1)[0], start, 1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"body": "hand"}, "either a body or a site"),
        ({"site": "top"}, "site 'top'.*tip"),
        ({"site": None, "body": "*a*"}, "needs one end effector"),
        ({"joints": None}, "finger cannot move 'tip'. Set joints to j1, j2"),
        ({"joints": []}, "no hinge or slide that moves"),
        ({"offset": (0, 1)}, "offset must be three"),
        ({"damping": 0}, "damping must be one finite number above 0"),
    ],
)
def test_a_mistaken_end_effector_is_refused(changes, message):
    with pytest.raises(UserError, match=message):
        arm_env(**changes)


@pytest.mark.parametrize("backend", [pytest.param("newton", marks=NEWTON)])
def test_newton_refuses_a_tendon_that_it_would_shorten(backend):
    wraps = '<joint joint="j1" coef="1"/><joint joint="j3" coef="1"/>'
    model = ARM.replace("</mujoco>", f'<tendon><fixed name="t">{wraps}</fixed></tendon></mujoco>')
    with pytest.raises(UserError, match="tendon 'robot/t' over 'robot/j1'"):
        Scene(SceneCfg({"robot": EntityCfg(model)}), backend=backend)
