"""`motion_tracking`: its terms against hand arithmetic, and an exported policy."""

import math
import shutil
from pathlib import Path
from runpy import run_path

import mujoco
import numpy as np
import pytest
import torch
import yaml

from support import BRIEF_ROBOT_RUN, ROOT, close, summary
from unilab_core import UserError, make
from unilab_core.runs import Run
from unilab_humanoid import terms
from unilab_humanoid.builtin import MODEL
from unilab_rl import evaluate, export, train
from unilab_rl.cli.train import main

STANDING = 0.76
PLAIN = {"env.num_envs": 2, "env.mode": "eval", "task.steer_free_limbs": True}
EXACT = {"env.events.encoders.params.bias": [0, 0], "env.actions.joints.delay": 0}
UNLOADED = {"task.feedforward": False}
MINE = {"task.robot": "mine.yaml"}


def standing(seconds=1.0, speed=0.0, spin=0.0, twist=0.0):
    """Save a motion in which the upright robot slides along x, turns and twists its waist."""
    time = np.arange(round(50 * seconds) + 1) / 50
    qpos = np.zeros((len(time), 26))
    qpos[:, 0], qpos[:, 2], qpos[:, 7 + 12] = speed * time, STANDING, twist * time
    qpos[:, 3], qpos[:, 6] = np.cos(spin * time / 2), np.sin(spin * time / 2)
    np.savez("motion.npz", joint_pos=qpos, fps=50)
    return {"task.motion": "motion.npz"}


def posed(env, pos, quat=(1.0, 0, 0, 0)):
    """Put the robot at rest there with straight joints, and return the terms' arguments."""
    env.reset()
    robot = env.scene["robot"]
    robot.root.write_pose_w(torch.tensor(pos), torch.tensor(quat))
    robot.root.write_vel_w(torch.zeros(2, 3), torch.zeros(2, 3))
    robot.joints().write_pos(torch.zeros(19))
    robot.joints().write_vel(torch.zeros(19))
    return env.runtime, env.runtime.commands["playback"]


def test_drift_along_the_floor_is_only_a_global_error():
    with make("motion_tracking", PLAIN | standing()) as env:
        args = posed(env, [0.3, 0.4, STANDING])
        close(terms.global_error_cm(*args), 50, 1e-3)
        close(terms.relative_error_cm(*args), 0, 1e-3)
        close(terms.track_anchor_pos(*args, std=0.5), math.exp(-1))

        args = posed(env, [0.3, 0.4, STANDING], [math.cos(1.2), 0, 0, math.sin(1.2)])
        close(terms.relative_error_cm(*args), 0, 1e-3)
        close(terms.track_body_orientation(*args, std=0.4), 1)
        close(terms.track_anchor_orientation(*args, std=2.4), math.exp(-1))


def test_height_and_tilt_are_relative_errors_too_and_can_end_an_episode():
    with make("motion_tracking", PLAIN | standing()) as env:
        args = posed(env, [1, 0, STANDING + 0.3])
        close(terms.relative_error_cm(*args), 30, 1e-3)
        close(terms.track_body_pos(*args, std=0.3), math.exp(-1))
        for lost in (terms.bad_anchor_height, terms.bad_extremity_height):
            assert lost(*args, metres=0.29).all()
            assert not lost(*args, metres=0.31).any()

        args = posed(env, [0, 0, STANDING], [math.cos(math.pi / 6), 0, math.sin(math.pi / 6), 0])
        close(terms.track_body_orientation(*args, std=math.pi / 3), math.exp(-1))
        assert terms.bad_anchor_tilt(*args, difference=0.49).all()
        assert not terms.bad_anchor_tilt(*args, difference=0.51).any()


def test_velocities_are_scored_against_the_motions():
    with make("motion_tracking", PLAIN | standing(speed=0.5)) as env:
        close(terms.track_body_lin_vel(*posed(env, [0, 0, STANDING]), std=0.5), math.exp(-1), 1e-4)
    with make("motion_tracking", PLAIN | standing(seconds=4, spin=2)) as env:
        runtime, command = posed(env, [0, 0, STANDING])
        close(terms.track_body_ang_vel(runtime, command, std=2), math.exp(-1), 1e-4)
        close(command.reference.root_vel, [[0, 0, 0, 0, 0, 2]] * 201, 1e-4)


def test_balance_is_lost_by_speed_or_by_leaning_and_not_by_drift():
    with make("motion_tracking", PLAIN | standing()) as env:
        runtime, command = posed(env, [0.3, 0.4, STANDING])
        close(terms.capture_point_error_w(command), 0, 1e-4)

        env.scene["robot"].root.write_vel_w(torch.tensor([[0.0, 1, 0]] * 2), torch.zeros(2, 3))
        close(terms.capture_point_error_w(command), [[0, 0.27]] * 2, 1e-4)
        close(terms.track_capture_point(runtime, command, std=0.27), math.exp(-1), 1e-4)
        assert terms.bad_capture_point(runtime, command, metres=0.26).all()
        assert not terms.bad_capture_point(runtime, command, metres=0.28).any()

        posed(env, [0, 0, STANDING], [math.cos(0.1), 0, math.sin(0.1), 0])
        heights = command.reference.body_pos[0, command.tracked, 2] - 0.05  # over the ankles
        close(terms.capture_point_error_w(command), [[heights.mean() * math.sin(0.2), 0]] * 2, 2e-3)
        assert terms.bad_anchor_orientation(runtime, command, radians=0.19).all()
        assert not terms.bad_anchor_orientation(runtime, command, radians=0.21).any()


def test_a_joint_without_an_action_scale_only_follows_the_reference():
    Path("mine.xml").write_text(MODEL)
    Path("mine.yaml").write_text(
        "{model: mine.xml, anchor: torso, bodies: ['*'], extremities: ['*_foot'],"
        " gains: {'*': {kp: 100, kd: 2, effort_limit: 90}}, action_scale: {'*': 0, '*_knee': 0.3}}"
    )
    with make("motion_tracking", PLAIN | standing(twist=0.5) | UNLOADED | EXACT | MINE) as env:
        env.reset()
        env.step(torch.tensor([[1.0, 0.5]] * 2))
        joints = env.scene["robot"].joints(["left_knee", "right_knee", "waist"])
        ctrl = env.scene.backend.control.ctrl[0, joints.actuators].tolist()
    wanted = {"left_knee": 0.3, "right_knee": 0.15, "waist": 0.5 * (0.02 + 2 / 100)}
    assert dict(zip(joints.names, ctrl, strict=True)) == pytest.approx(wanted, abs=1e-5)


def test_an_action_is_an_offset_from_targets_that_lead_the_reference():
    with make("motion_tracking", PLAIN | standing(twist=0.5) | UNLOADED | EXACT) as env:
        env.reset()
        env.step(torch.tensor([[0.0], [1.0]]).expand(2, 19))
        ctrl = env.scene.backend.control.ctrl[:, env.scene["robot"].joints("waist").actuators[0]]
    ahead = 0.5 * (0.02 + 8 / 200)  # a step, and the servo's damping over its stiffness
    close(ctrl, [ahead, ahead + 0.1])


LEG = """
<mujoco><worldbody><body name="trunk" pos="0 0 .55"><freejoint/><geom size=".1" mass="10"/>
  <body name="foot" pos="0 0 -.5"><joint name="leg" type="slide" axis="0 0 -1"/>
    <geom type="box" size=".2 .2 .05" mass="1"/>
</body></body></worldbody></mujoco>"""


def on_one_leg(heights, lengths):
    Path("leg.xml").write_text(LEG)
    Path("mine.yaml").write_text(
        "{model: leg.xml, anchor: trunk, bodies: '*', extremities: foot,"
        " gains: {leg: {kp: 1000, effort_limit: 900}}}"
    )
    qpos = np.zeros((len(heights), 8))
    qpos[:, 2], qpos[:, 3], qpos[:, 7] = heights, 1, lengths
    np.savez("motion.npz", qpos=qpos, fps=50)
    return MINE | {"task.motion": "motion.npz", "task.motion_as_written": True}


@pytest.mark.parametrize(("airborne", "newtons"), [(False, 10 * (9.81 + 2)), (True, 0)])
def test_the_targets_bear_the_weight_and_the_acceleration_that_the_motion_has(airborne, newtons):
    time = np.arange(31) / 50
    lengths = 0 * time if airborne else time**2
    keys = on_one_leg(0.55 + (9.81 / 2 * (0.6**2 - time**2) if airborne else lengths), lengths)
    with make("motion_tracking", PLAIN | keys) as env:
        targets = env.describe()["actions"][0]["reference"]["targets"]
    close(1000 * (targets[15, 0] - lengths[15]), newtons, 0.5)


FEET = """
<mujoco><worldbody><body name="trunk"><freejoint/><geom size=".1" mass="10"/>
  <body name="planted" pos="0 0 -.5"><joint name="stance" type="slide" axis="0 0 1"/>
    <geom type="box" size=".3 .05 .05" mass=".01" contype="0"/></body>
  <body name="skimming" pos="0 0 -.5">
    <joint name="stride" type="slide" axis="1 0 0"/><joint name="swing" type="slide" axis="0 0 1"/>
    <geom type="box" size=".9 .05 .05" mass=".01" contype="0"/></body>
  <body name="hand" pos="0 0 .3"><joint name="arm"/><geom size=".05" mass=".01"/></body>
</body></worldbody></mujoco>"""


def skimming_step():
    """Save a motion in which one foot stands, and the other passes 1 cm over the floor at 2 m/s."""
    Path("feet.xml").write_text(FEET)
    Path("mine.yaml").write_text(
        "{model: feet.xml, anchor: trunk, bodies: '*', extremities: [planted, skimming, hand],"
        " gains: {'*': {kp: 1000, kd: 0, effort_limit: 900}}}"
    )
    qpos = np.zeros((21, 11))
    qpos[:, 2], qpos[:, 3], qpos[:, 8], qpos[:, 9] = 0.55, 1, np.linspace(-0.4, 0.4, 21), 0.01
    np.savez("motion.npz", qpos=qpos, fps=50)
    return MINE | {"task.motion": "motion.npz", "task.motion_as_written": True}


def test_a_foot_that_skims_the_floor_bears_no_weight_and_is_lifted():
    with make("motion_tracking", PLAIN | skimming_step()) as env:
        stance, _, swing, _ = env.describe()["actions"][0]["reference"]["targets"][10]
    close(1000 * stance, -10 * 9.81, 1.5)
    close(swing, 0.06, 2e-3)


def test_a_recording_leaves_a_limb_that_never_touches_the_ground_to_the_reference():
    with make("motion_tracking", {"env.num_envs": 2} | skimming_step()) as env:
        assert env.describe()["actions"][0]["steered"] == [0, 1, 2]
    with make("motion_tracking", {"env.num_envs": 2} | standing()) as env:
        assert env.action_size == 2 * 6 + 1  # the legs, and the waist that carries the anchor


def test_the_suggestion_pushes_a_sunken_trunk_back_up():
    with make("motion_tracking", {"env.num_envs": 2} | on_one_leg([0.55] * 9, 0)) as env:
        env.reset()
        robot = env.scene["robot"]
        robot.root.write_pose_w(torch.tensor([[0, 0, 0.55], [0, 0, 0.45]]), torch.eye(4)[0])
        robot.root.write_vel_w(torch.zeros(2, 3), torch.zeros(2, 3))
        robot.joints().write_pos(torch.tensor([[0], [-0.1]]))
        suggested = env.runtime.observations.observe()["suggestion"]
    # 9 N for each kg and metre, on 11 kg, through 1000 N/m and an action scale of 0.5 m.
    close(suggested[:, 0], [0, 9 * 11 * 0.1 / 1000 / 0.5], 1e-3)


def test_an_evaluation_plays_each_frame_once_and_then_succeeds():
    with make("motion_tracking", PLAIN | standing(seconds=0.2)) as env:
        env.reset()
        states = [env.step(torch.zeros(2, 19)) for _ in range(10)]
    assert [bool(state.done.any()) for state in states] == [False] * 9 + [True]
    assert not states[-1].terminated.any()
    close(states[4].info["metrics"]["progress"], 0.5)
    close(states[-1].info["metrics"]["success_rate"], 1)


def test_training_starts_anywhere_on_the_reference_and_its_ghost_is_there():
    keys = PLAIN | standing(speed=1) | {"env.mode": "train", "env.num_envs": 64}
    with make("motion_tracking", keys) as env:
        env.reset()
        root, ghost = env.scene["robot"].root, env.scene.ghost_qpos(env.overlays()["Reference"])
        close(ghost[:, 0], env.runtime.commands["playback"].frame / 50)
        close(root.pos_w, ghost[:, :3], 0.0201)
        close(root.lin_vel_w[:, 0], 1, 0.1)
    assert ghost[:, 0].min() < 0.2 < 0.8 < ghost[:, 0].max()


def test_the_actor_cannot_tell_where_the_robot_is_or_how_fast_it_goes():
    seen = []
    for place in (0.0, 1.0):
        with make("motion_tracking", PLAIN) as env:
            runtime, _ = posed(env, [place, place, STANDING + place])
            env.scene["robot"].root.write_vel_w(torch.full((2, 3), place), torch.zeros(2, 3))
            seen.append(runtime.observations.observe())
    assert torch.equal(seen[0]["actor"], seen[1]["actor"])
    assert not torch.equal(seen[0]["critic"], seen[1]["critic"])


def test_the_built_in_walk_keeps_a_foot_planted_and_needs_a_policy():
    with make("motion_tracking", PLAIN) as env:
        command = env.runtime.commands["playback"]
        feet = [command.bodies.names.index(name) for name in ("left_foot", "right_foot")]
        ankles = command.reference.body_pos[:, feet]
        state = env.reset()
        while not state.done.any():
            state = env.step(torch.zeros(2, 19))
    close(ankles[..., 2].amin(1), 0.05)
    close(ankles.diff(dim=0).norm(dim=-1).amin(1), 0)
    close(ankles[-1, :, 0], 8 * 0.22)
    assert state.terminated.any()


@pytest.mark.parametrize(
    ("description", "model", "message"),
    [
        ("anchor: chest", MODEL, "anchor.*chest"),
        ("anchor: '*_foot'", MODEL, "must be one body"),
        ("anchor: torso", MODEL.replace('"waist" axis', '"spine" axis'), "give a motion's file"),
        ("anchor: torso\naction_scale: {'*': 0}", MODEL, "leaves no action"),
        (
            "anchor: torso",
            MODEL.replace('"waist" axis="0 0 1" range="-1.5 1.5"', '"waist" type="ball"'),
            "no other joint",
        ),
    ],
    ids=["no anchor", "two anchors", "no motion", "no action", "a ball joint"],
)
def test_a_robot_that_does_not_suit_is_refused(description, model, message):
    Path("mine.xml").write_text(model)
    rest = "model: mine.xml\nbodies: ['*']\nextremities: ['*_foot']\n"
    Path("mine.yaml").write_text(f"{description}\n{rest}gains: {{'*': {{kp: 9, effort_limit: 9}}}}")
    with pytest.raises(UserError, match=message):
        make("motion_tracking", PLAIN | MINE)


@pytest.mark.slow
def test_a_run_needs_none_of_the_files_that_it_was_given():
    Path("stage.xml").write_text(
        '<mujoco><worldbody><geom size=".1" pos="2 0 0"/></worldbody></mujoco>'
    )
    keys = standing() | {"task.scenery": "stage.xml", "task.motion_start": 0.5}
    train("motion_tracking", BRIEF_ROBOT_RUN | keys, run_dir="run")
    for given in ("motion.npz", "stage.xml"):
        Path(given).unlink()
    shutil.move("run", "moved")
    scores = evaluate("moved")
    close(scores["progress"], 5 / 25)
    close(scores["relative_error_cm"], summary("moved")["trained"]["relative_error_cm"], 1e-3)


@pytest.mark.slow
def test_the_example_senses_and_acts_on_the_vendors_g1_as_the_task_does(data, monkeypatch):
    vendor = data / "robots/unitree_g1"
    model = mujoco.MjModel.from_xml_path(str(vendor / "scene.xml"))
    time, qpos = np.arange(51) / 50, np.tile(model.key("stand").qpos, (51, 1))
    qpos[:, 0], qpos[:, 3], qpos[:, 6] = time, np.cos(1 + time), np.sin(1 + time)
    qpos[:, 22] += time
    np.savez("motion.npz", joint_pos=qpos, fps=50)
    keys = {"task.robot": "g1", "task.robot_model": str(vendor), "task.motion": "motion.npz"}
    keys |= {"task.steer_free_limbs": False}
    train("motion_tracking", BRIEF_ROBOT_RUN | keys, run_dir="run")
    monkeypatch.syspath_prepend(ROOT / "examples")
    example = run_path(str(ROOT / "examples/track_exported_motion.py"))
    controller, state = example["Controller"](export("run"), model), mujoco.MjData(model)

    noisy = ("root_turn", "gravity", "spin_error", "joint_error", "joint_vel_error")
    exact = EXACT | {f"env.observations.actor.{name}.noise": 0 for name in noisy}
    policy = Run.open("run").load_policy()
    with make("motion_tracking", PLAIN | keys | exact) as env:
        obs = env.reset().obs
        for frame in range(5):
            state.qpos, state.qvel = env.scene.state.qpos[0], env.scene.state.qvel[0]
            close(controller.observe(state, frame), obs["actor"][0], 1e-4)
            controller.act(state, frame)
            obs = env.step(policy(obs)).obs
            order = env.scene["robot"].joints().actuators
            close(state.ctrl, env.scene.backend.control.ctrl[0, order], 1e-4)
    assert np.abs(controller.action).max() > 1e-3


def test_each_frame_after_a_fall_counts_as_a_metre_off():
    with make("motion_tracking", PLAIN | standing(seconds=2, speed=0.25)) as env:
        posed(env, [0, 0, STANDING + 0.5])
        state = env.step(torch.zeros(2, env.action_size))
    assert state.terminated.all()
    # One step of a hundred was 50 cm off. The path adds its own 50 cm to the global error.
    close(state.info["metrics"]["relative_error_cm"], 0.01 * 50 + 0.99 * 100, 0.02)
    close(state.info["metrics"]["global_error_cm"], 0.01 * 50 + 0.99 * 150, 0.02)


def test_friction_on_scenery_is_the_one_that_was_sampled():
    Path("stage.xml").write_text(
        '<mujoco><worldbody><geom name="mat" type="box" size="4 4 .002"/></worldbody></mujoco>'
    )
    keys = {"task.scenery": "stage.xml", "env.events.friction.params.friction": [0.45, 0.45]}
    with make("motion_tracking", PLAIN | standing() | keys) as env:
        env.reset()
        close(env.scene["scenery"].field("geom_friction").values[..., 0], 0.45)


def test_a_new_motion_takes_nothing_that_described_the_last_one(capsys):
    part = {"task.motion_fps": 25, "task.motion_end": 1, "task.disturbance": 2}
    train("motion_tracking", standing() | part | BRIEF_ROBOT_RUN, run_dir="first")

    def inherited(*keys):
        capsys.readouterr()
        main(["--init-from", "first", "--print-config", *keys])
        task = yaml.safe_load(capsys.readouterr().out)["task"]
        return task["motion_fps"], task["motion_end"], task["disturbance"]

    assert inherited() == (25, 1, 2)
    assert inherited("task.motion=motion.npz") == (None, None, 2)
