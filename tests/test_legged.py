"""`legged_velocity`: a robot from a short YAML file, and an exported policy."""

import json
import math
import re
import shutil
from pathlib import Path
from runpy import run_path

import mujoco
import numpy as np
import pytest
import torch

from support import BRIEF_ROBOT_RUN, ROOT, close
from unilab_classic.legged.quadruped_model import MODEL
from unilab_classic.legged.robot import ROBOTS
from unilab_core import Setup, UserError, make
from unilab_core.runs import Run
from unilab_core.tasks import configure
from unilab_humanoid.builtin import MODEL as HUMANOID
from unilab_rl import evaluate, evaluate_zero, export, train
from unilab_rl.cli.train import main
from unilab_rl.config import TrainSetup

MINE = """
model: mine.xml
base: trunk
feet: ["*_foot"]
joint_pos: {"*_thigh": 0.7, "*_calf": -1.4}
gains: {"*": {kp: 30, kd: 1}}
"""


def own_robot(description=MINE, model=MODEL):
    Path("robot").mkdir()
    Path("robot/mine.xml").write_text(model)
    Path("robot/mine.yaml").write_text(description)
    return {"task.robot": "robot/mine.yaml"}


def g1(data):
    return {"task.robot": "g1", "task.robot_model": str(data / "robots/unitree_g1")}


def go1(data):
    return {"task.robot": "go1", "task.robot_model": str(data / "robots/unitree_go1/go1.xml")}


@pytest.mark.parametrize(("terrain", "more"), [("flat", []), ("rough", ["height_scan"])])
def test_the_actor_sees_only_what_a_robot_senses(terrain, more):
    with make("legged_velocity", {"task.terrain": terrain, "env.num_envs": 1}) as env:
        seen = [term["name"] for term in env.describe()["observations"]["actor"]]
    sensed = ["ang_vel", "gravity", "joint_pos", "joint_vel"]
    assert seen == [*sensed, "last_action", "command", "phase", *more]


def test_a_robot_starts_just_above_the_ground_and_trots_on_its_diagonals():
    with make("legged_velocity", own_robot() | {"env.num_envs": 32}) as env:
        env.reset()
        standing = 2 * 0.213 * math.cos(0.7) + 0.022
        drops = env.scene["robot"].root.pos_w[:, 2] - standing
        assert 0.01 <= drops.min() < drops.max() <= 0.03
        front_left, front_right, rear_left, rear_right = env.runtime.commands["gait"].phases.T
        close([front_left, front_right], [rear_right, rear_left])
        close((front_left - front_right).abs(), 0.5)


@pytest.mark.parametrize("command", [(0.2, 0, 0), (0, 0.2, 0), (0, 0, 0.8)])
def test_the_suggested_stride_sweeps_a_standing_foot_against_the_command(command):
    names = ("forward", "sideways", "yaw")
    ranges = {name: [value] * 2 for name, value in zip(names, command, strict=True)}
    with make(
        "legged_velocity", {"env.num_envs": 1, "env.commands.velocity.params": ranges}
    ) as env:
        state, model = env.reset(), env.scene.model
        data, (action,), places = mujoco.MjData(model), env.describe()["actions"], []
        for _ in range(22):  # one stride
            suggested = state.obs["suggestion"][0].numpy()
            data.qpos[7:] = action["offset"] + action["scale"] * suggested
            mujoco.mj_kinematics(model, data)
            places.append(data.geom("robot/front_left_foot").xpos - data.qpos[:3])
            state = env.step(torch.zeros(1, 12))
    places = np.array(places)
    low = places[:, 2] < places[:, 2].min() + 0.004
    velocity = np.median(np.diff(places, axis=0)[low[1:] & low[:-1]], axis=0) / 0.02
    x, y, _ = places[low].mean(0)
    close(velocity[:2], [-command[0] + command[2] * y, -command[1] - command[2] * x], 0.02)
    close(np.ptp(places[:, 2]), 0.07, 0.012)


def test_an_evaluation_of_rough_ground_has_steps_of_the_full_height():
    with make(
        "legged_velocity", {"task.terrain": "rough", "env.mode": "eval", "env.num_envs": 4}
    ) as env:
        model, terrain = env.scene.model, env.scene.terrain
        x, y, _ = terrain.origins[0, terrain.cfg.kinds.index("stairs")].tolist()
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    starts = ([x + along, y, 10] for along in np.arange(0.05, 7, 0.1))
    depths = [mujoco.mj_ray(model, data, start, [0, 0, -1], None, 1, -1, None) for start in starts]
    risers = np.abs(np.diff(depths))
    close(risers[risers > 1e-4], 0.08, 1e-4)
    assert (risers > 1e-4).sum() >= 15


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ("base: trunk", "base: torso", "Unknown body 'torso'.*trunk"),
        ("base: trunk", "base: rear_left_hip", "must be its free body, 'trunk'"),
        ("*_foot", "*_paw", r"Unknown geom '\*_paw'.*front_left_foot"),
        ('"*_foot"', "front_left_foot", "at least two separate feet"),
        ('"*_foot"', '"unnamed_geom_[23]"', "would fall through the terrain"),
        ("kp:", "stiffness:", "mine.yaml.*stiffness"),
        ("mine.xml", "other.xml", "needs its model, other.xml.*task.robot_model"),
        ('gains: {"*": {kp: 30, kd: 1}}', "", "needs one actuator"),
    ],
)
def test_a_mistake_in_a_robots_file_is_named(before, after, message):
    with pytest.raises(UserError, match=f"(?s){message}"):
        make("legged_velocity", own_robot(MINE.replace(before, after)))


def falls_when_limp(model):
    limp = MINE.replace("kp: 30, kd: 1", "kp: 0.1, kd: 0.1")
    with make("legged_velocity", own_robot(limp, model) | {"env.num_envs": 2}) as env:
        env.reset()
        return any(
            env.step(torch.zeros(2, 12)).info["terminations"]["fell"].any() for _ in range(60)
        )


def test_a_fall_is_seen_behind_a_dummy_base():
    dummy = '<freejoint/><inertial pos="0 0 0" mass=".001" diaginertia="1e-6 1e-6 1e-6"/>'
    model = MODEL.replace('name="trunk"', 'name="dummy"')
    model = model.replace("<freejoint/>", f'{dummy}<body name="trunk">')
    assert falls_when_limp(model.replace("</worldbody>", "</body></worldbody>"))


def test_a_fall_is_seen_when_only_the_feet_collide():
    assert falls_when_limp(MODEL.replace('class="solid" type', "type"))


def test_a_foot_may_be_a_body_whose_geoms_then_swing_together():
    two_soles_and_a_shank = r'<geom\1/><geom\1 pos="0 .03 0"/><geom\1 pos="0 0 .1"/>'
    model = re.sub(r'<geom name="\w+_foot"(.*?)/>', two_soles_and_a_shank, MODEL)
    robot = own_robot(MINE.replace('["*_foot"]', '"*_foot"'), model)
    with make("legged_velocity", robot | {"env.num_envs": 1}) as env:
        env.reset()
        phases = env.runtime.commands["gait"].phases[0]
    close((phases - phases[0]).abs(), [0, 0, 0.5, 0.5, 0.5, 0.5, 0, 0])


def test_a_frozen_joint_is_suggested_nothing():
    frozen = own_robot(MINE + 'action_scale: {"*_hip": 0}')
    with make("legged_velocity", frozen | {"env.num_envs": 2}) as env:
        close(env.reset().obs["suggestion"][:, ::3], 0)


def test_the_feets_friction_counts_without_a_priority():
    slippery = {"env.events.friction.params.friction": [0.6, 0.6], "env.num_envs": 1}
    robot = own_robot(model=MODEL.replace(' priority="1"', ""))
    with make("legged_velocity", robot | slippery) as env:
        assert env.scene.model.geom("terrain/plane").friction[0] < 0.6


def test_a_robot_that_its_model_turns_has_the_same_stride():
    def suggested(model):
        shutil.rmtree("robot", ignore_errors=True)
        with make("legged_velocity", own_robot(model=model) | {"env.num_envs": 4}) as env:
            return env.reset().obs["suggestion"]

    close(suggested(MODEL.replace('"trunk"', '"trunk" euler="0 0 2"')), suggested(MODEL), 1e-4)


def test_a_floor_in_a_body_goes_too_and_so_does_a_motors_limit_with_notices(capsys):
    floor = '<worldbody><body><geom name="slab" type="box" size="9 9 .01"/></body>'
    pair = '<contact><pair geom1="slab" geom2="rear_left_foot"/></contact></mujoco>'
    model = MODEL.replace("<worldbody>", floor).replace("</mujoco>", pair)
    with make("legged_velocity", own_robot(model=model) | {"env.num_envs": 1}) as env:
        assert "slab" not in env.scene["robot"].geoms().names
    said = capsys.readouterr().err
    assert "own ground: slab. The 1 contact pair" in said
    assert "Nothing limits the torque of front_left_hip" in said


def test_the_example_makes_servos_of_a_vendors_motors():
    model = mujoco.MjModel.from_xml_string(
        """<mujoco><worldbody><body><joint name="a"/><geom size=".1"/></body></worldbody>
        <actuator><motor joint="a" gear="40" ctrlrange="-1 1"/></actuator></mujoco>"""
    )
    servo = {"kp": 10, "kd": 2, "effort_limit": 20, "ctrl_range": None}
    run_path(ROOT / "examples/walk_exported_robot.py")["make_position_servo"](model, 0, servo)
    data = mujoco.MjData(model)
    data.qpos, data.qvel = 0.5, 1
    for target, torque in ((2, 10 * 1.5 - 2), (9, 20)):
        data.ctrl = target
        mujoco.mj_forward(model, data)
        close(data.qfrc_actuator, torque)


def test_a_shipped_robot_asks_for_its_model_and_an_unknown_one_lists_those_shipped():
    with pytest.raises(UserError, match=r"go1\.xml.*task\.robot_model"):
        make("legged_velocity", {"task.robot": "go1"})
    with pytest.raises(UserError, match="go1, quadruped"):
        make("legged_velocity", {"task.robot": "go2"})


def test_a_run_keeps_its_robot():
    summary = train("legged_velocity", own_robot() | BRIEF_ROBOT_RUN, run_dir="run")
    shutil.rmtree("robot")
    assert evaluate("run")["mean_return"] == summary["trained"]["mean_return"]


def test_a_vendors_floor_gives_way_to_the_terrain(data, capsys):
    scene = {"task.robot_model": str(data / "robots/unitree_go1/scene.xml"), "env.num_envs": 1}
    with make("legged_velocity", go1(data) | scene) as env:
        assert (env.scene.model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE).sum() == 1
    assert "takes the place of the model's own ground: floor" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("robot", [go1, g1])
def test_the_example_on_the_vendors_model_sets_the_targets_that_the_task_would(data, robot):
    train("legged_velocity", robot(data) | BRIEF_ROBOT_RUN, run_dir="run")
    folder = export("run")
    metadata = json.loads((folder / "metadata.json").read_bytes())
    exact = {f"env.observations.actor.{term['name']}.noise": 0 for term in metadata["observations"]}
    exact |= {"env.events.encoders.params.bias": [0, 0], "env.actions.joints.delay": 0}
    model = mujoco.MjModel.from_xml_path(str(data / f"robots/unitree_{robot.__name__}/scene.xml"))
    plain = mujoco.MjData(model)
    controller = run_path(ROOT / "examples/walk_exported_robot.py")["Controller"](folder, model)
    policy = Run.open("run").load_policy()
    with make("legged_velocity", robot(data) | exact | {"env.num_envs": 1}) as env:
        state, commands = env.reset(), env.runtime.commands
        for _ in range(10):
            plain.qpos, plain.qvel = env.scene.state.qpos[0], env.scene.state.qvel[0]
            plain.time = (
                math.atan2(*commands["gait"].value[0]) / (2 * math.pi) * commands["gait"].period
            )
            controller.act(plain, commands["velocity"].value[0].numpy())
            state = env.step(policy(state.obs))
            joints = env.scene["robot"].joints()
            driving = [
                model.actuator_trnid[:, 0].tolist().index(model.joint(n).id) for n in joints.names
            ]
            close(plain.ctrl[driving], env.scene.backend.control.ctrl[0, joints.actuators], 1e-4)
    assert np.abs(controller.action).max() > 0.01


@pytest.mark.parametrize(
    ("task", "keys"),
    [
        ("legged_velocity", {}),
        ("legged_velocity", {"task.terrain": "rough"}),
        ("quadruped_velocity", {}),
        ("motion_tracking", {}),
        ("cartpole", {}),
    ],
)
def test_doing_nothing_succeeds_on_no_task(task, keys):
    few = {"env.num_envs": 8, "eval.episodes": 8, "eval.max_steps": 250}
    assert evaluate_zero(task, keys | few)["success_rate"] == 0


def scores_when_carried(terrain, fractions, steps=5):
    """Return the scores of robots carried along at these fractions of the commanded 1 m/s."""
    keys = {"env.num_envs": len(fractions), "env.mode": "eval", "task.terrain": terrain}
    keys["env.commands.velocity.params"] = {"forward": [1, 1], "sideways": [0, 0], "yaw": [0, 0]}
    keys |= {"env.events.place.params.yaw": [0, 0], "env.events.pose.params.pos": [0, 0]}
    with make("legged_velocity", keys) as env:
        env.reset()
        root, speeds = env.scene["robot"].root, torch.tensor(fractions)[:, None] * torch.eye(3)[0]
        aloft = root.pos_w + torch.tensor([0, 0, 2.0])
        for _ in range(steps):
            root.write_pose_w(aloft, torch.tensor([1.0, 0, 0, 0]))
            root.write_vel_w(speeds, 0 * speeds)
            state = env.step(torch.zeros(len(fractions), env.action_size))
    return state.info["metrics"]


def test_success_needs_half_the_error_of_standing_still_and_on_rough_ground_some_way():
    scores = scores_when_carried("flat", [0.0, 0.4, 0.6, 1.0])
    assert scores["survival_rate"].tolist() == [1, 1, 1, 1]
    assert scores["success_rate"].tolist() == [0, 0, 1, 1]
    # In 1.5 s they get 0.9 and 1.5 m, and the flat patch is left at 1.2.
    assert scores_when_carried("rough", [0.6, 1.0], steps=75)["success_rate"].tolist() == [0, 1]


def test_the_steps_that_a_fall_cuts_off_count_against_the_robot():
    with make("legged_velocity", {"env.num_envs": 1, "env.mode": "eval"}) as env:
        env.reset()
        env.scene["robot"].root.write_pose_w(torch.tensor([0, 0, 1.0]), torch.eye(4)[1])
        scores = env.step(torch.zeros(1, env.action_size)).info["metrics"]
    close([scores["lin_vel_error"], scores["yaw_rate_error"]], 2, 0.003)


def test_a_run_that_starts_from_another_keeps_its_task_and_robot():
    train("legged_velocity", own_robot() | BRIEF_ROBOT_RUN, run_dir="first")
    shutil.rmtree("robot")
    keys = [f"{key}={value}" for key, value in BRIEF_ROBOT_RUN.items()]
    main(["--init-from", "first", "--run-dir", "second", *keys])
    task = Run.open("second").setup(Setup).task
    robot, _ = ROBOTS.load(task.robot, task.robot_model)
    assert robot.gains["*"].kp == 30


BIPED = {"task.robot": "biped.yaml", "env.num_envs": 8}


def write_biped():
    Path("biped.xml").write_text(HUMANOID)
    Path("biped.yaml").write_text(
        "{model: biped.xml, base: pelvis, feet: '*_foot', held: [waist, '*_shoulder*', '*_elbow'],"
        " joint_pos: {'*_hip_pitch': -0.3, '*_knee': 0.6, '*_ankle_pitch': -0.3},"
        " gains: {'*': {kp: 200, kd: 5, effort_limit: 90}}}"
    )


def test_a_biped_gets_its_own_recipe_and_leaves_held_joints_alone():
    write_biped()
    assert configure(TrainSetup, "legged_velocity", overrides=BIPED).algo.critic.name == "mlp"
    with make("legged_velocity", BIPED | {"env.events.encoders.params.bias": [0, 0]}) as env:
        assert {"posture", "joint_limits", "torque", "acceleration"} < set(env.weighted_terms)
        env.reset()
        for _ in range(2):
            env.step(torch.ones(8, env.action_size))
        joints = env.scene["robot"].joints()
        moved = env.scene.backend.control.ctrl[0, joints.actuators] != joints.default_pos
        legs = [bool(re.search("hip|knee|ankle", name)) for name in joints.names]
        assert moved.tolist() == legs
        assert env.observation_sizes["actor"] == 3 + 3 + 3 * sum(legs) + 3 + 2 + 1


def test_a_biped_that_is_told_to_stand_keeps_both_feet_down():
    write_biped()
    with make("legged_velocity", BIPED | {"env.commands.velocity.params.standing": 0.5}) as env:
        env.reset()
        commands, lifts = env.runtime.commands, []
        for _ in range(40):
            commands["gait"].advance()
            lifts.append(commands["gait"].lift)
        stands = ~commands["velocity"].value.any(1)
        assert 0 < stands.sum() < 8
        assert ((torch.stack(lifts).amax((0, 2)) == 0) == stands).all()


@pytest.mark.parametrize("axis", [0, 1])
def test_a_bipeds_suggested_step_goes_the_way_that_it_is_pushed(axis):
    write_biped()
    with make("legged_velocity", BIPED | {"env.events.place.params.yaw": [0, 0]}) as env:
        env.steer("velocity", [0.1, 0, 0])
        env.reset()
        gait, root, model = env.runtime.commands["gait"], env.scene["robot"].root, env.scene.model
        while not 0.25 < gait.phases[0, 0] < 0.33:  # late in the left foot's swing
            gait.advance()
        (action,), data, places = env.describe()["actions"], mujoco.MjData(model), []
        for speed in (0, 0.2):
            root.write_vel_w(speed * torch.eye(3)[axis].expand(8, 3), torch.zeros(8, 3))
            suggested = env.runtime.observations.observe()["suggestion"][0].numpy()
            targets = action["offset"] + action["scale"] * suggested
            for name, target in zip(action["joints"], targets, strict=True):
                data.joint(f"robot/{name}").qpos = target
            mujoco.mj_kinematics(model, data)
            places.append(data.body("robot/left_foot").xpos[axis].copy())
    assert 0.03 < places[1] - places[0] < 0.07  # about 0.25 s of 0.2 m/s


def test_feet_that_collide_only_through_pairs_stand_on_the_terrain(data, capsys):
    paired = {"task.robot_model": str(data / "robots/unitree_g1/scene_mjx.xml")}
    with make("legged_velocity", g1(data) | paired | {"env.num_envs": 2}) as env:
        env.reset()
        for _ in range(15):
            env.step(torch.zeros(2, 12))
        assert (env.episode_steps == 15).all()
        weight = 9.81 * env.scene.model.body_mass.sum()
        close(env.scene.sensor("feet").force_w[..., 2].sum((1, 2)).abs() / weight, [1, 1], 0.35)
    assert "only through a pair" in capsys.readouterr().err
