"""A student that real sensors could feed, and data that others can replay."""

from dataclasses import replace
from pathlib import Path
from runpy import run_path
from types import SimpleNamespace

import mujoco
import numpy as np
import pytest
import torch

from chord.conftest import BRIEF
from chord.robots import write_arm
from support import ROOT, close
from unilab_chord.mdp.playback import SceneParts
from unilab_chord.mdp.tracking import ObjectTracker
from unilab_chord.recordings.storage import read_reference, save_reference
from unilab_core import make
from unilab_core.envs import export_metadata
from unilab_core.runs import Run
from unilab_core.spatial import quat_angle
from unilab_core.tasks import build, configure
from unilab_rl import export, train
from unilab_rl.config import TrainSetup
from unilab_rl.evaluation.scoring import score

ONE_ARM = {
    "hand_model": "hand.yaml",
    "reference": "lift.npz",
    "arm": "arm.xml",
    "arm_base": [-0.45, 0, 0.01, 0],  # The first link would rub on the ground.
}
TWO_ARMS = {
    "reference": "lift_and_turn",
    "end_frame": 20,
    "speed": 1,
    "arm": "arm.xml",
    "arm_base": [-0.6, -0.35, 0.75, 0.3, -0.6, 0.35, 0.75, -0.3],
}


def tracked(claw, tracker, num_envs=128, **task):
    keys = {"env": {"num_envs": num_envs, "mode": "eval"}, "task": {"tracker": tracker, **task}}
    env = make("chord_bimanual", claw | keys)
    env.reset()
    return env, env.runtime.command(None, ObjectTracker), env.scene["objects"].bodies()


def test_the_tracker_errs_by_3_mm_and_2_degrees_on_each_axis(claw):
    _, tracker, cube = tracked(claw, {}, plan=False)
    assert (tracker.poses[..., :3] - cube.pos_w).std() == pytest.approx(0.003, rel=0.1)
    angles = quat_angle(tracker.poses[..., 3:], cube.quat_w)
    assert angles.square().mean().sqrt() == pytest.approx(np.radians(2) * 3**0.5, rel=0.1)


def test_readings_are_one_or_two_steps_old(claw):
    env, tracker, cube = tracked(claw, {"position_noise": 0}, num_envs=16, plan=False, grip=3)
    heights = []
    for _ in range(12):
        env.step(torch.zeros(16, 10))
        heights.append(cube.pos_w[:, 0, 2])
    ages = (torch.stack(heights[::-1]) - tracker.poses[:, 0, 2]).abs().argmin(0)
    assert set(ages.tolist()) == {1, 2}


@pytest.mark.parametrize("interface", ["relative", "joints", "grasp"])
def test_neither_the_student_nor_the_plan_reads_the_true_pose(claw, interface):
    def after_a_step(shift):
        env, _, _ = tracked(claw, {}, num_envs=1, interface=interface)
        root = env.scene["objects"].root
        root.write_pose_w(root.pos_w + torch.tensor([0, 0.05 + shift, 0]), root.quat_w)
        env.runtime.commands["playback"].displaced += shift
        state = env.step(torch.full((1, env.action_size), 0.5))
        return env.scene.backend.control.ctrl.clone(), state.obs

    (ctrl, obs), (other_ctrl, other_obs) = map(after_a_step, (0.03, 0.06))
    assert torch.equal(ctrl, other_ctrl)
    assert torch.equal(obs["student"], other_obs["student"])
    assert not torch.equal(obs["actor"], other_obs["actor"])


def play_beside_the_example(task, steps, choose_action):
    """Check that the task and the example, each in its own simulation, observe and move alike.

    They share only the start of the objects, the tracker's readings and the actions. It returns
    the arms' joint targets, (steps + 1, hands, joints), and the export's tables.
    """
    keys = {"env": {"num_envs": 1, "mode": "eval", "threads": 1}, "task": {"tracker": {}, **task}}
    env = make("chord_bimanual", keys)
    env.auto_reset = False
    env.reset()
    parts, tracker = (env.runtime.command(None, kind) for kind in (SceneParts, ObjectTracker))
    metadata = export_metadata(env, "student") | {"state_size": 0}
    entry = metadata["actions"][0]
    plan = {name: table.double().numpy() for name, table in entry["reference"].items()}
    formula = {name: v.numpy() if torch.is_tensor(v) else v for name, v in entry.items()}
    mujoco.mj_saveModel(env.scene.model, "scene.mjb")

    def network(_, inputs):
        close(inputs["obs"], env.state.obs["student"], 2e-3)
        env.step(action := choose_action(env.action_size))
        return [action.numpy()]

    example = run_path(ROOT / "examples/run_exported_chord.py")["main"].__globals__
    example["SHIFT"] = parts.root_poses[0, 0, :3].numpy() - plan["start_object_pos"][0, 0]
    example["onnxruntime"] = SimpleNamespace(
        InferenceSession=lambda _: SimpleNamespace(run=network)
    )
    robot = example["Robot"](Path(), entry, plan)
    controller = example["Controller"](Path(), metadata, plan, formula)
    close(robot.data.qpos, env.scene.state.qpos[0])
    substeps = round(1 / (metadata["control_hz"] * metadata["physics_dt"]))
    history = [robot.wrists.joint_targets.copy()]
    for frame in range(steps):
        fingers, seen = robot.data.qpos[robot.fingers], tracker.poses[0].double().numpy()
        targets = controller.targets(frame, *robot.wrists.poses(), fingers, seen)
        velocities = plan["wrist_lin_vel_w"][frame], plan["wrist_ang_vel_b"][frame]
        robot.drive(targets, *velocities, substeps)
        close(robot.data.ctrl, env.scene.backend.control.ctrl[0], 2e-4)
        close(robot.data.qpos, env.scene.state.qpos[0], 2e-4)
        history.append(robot.wrists.joint_targets.copy())
    return np.array(history), plan


@pytest.mark.parametrize("interface", ["relative", "joints", "grasp"])
@pytest.mark.parametrize(("arms", "task"), [(1, ONE_ARM), (2, TWO_ARMS)], ids=["one", "two"])
def test_the_example_moves_arms_as_the_task_does(claw, arms, task, interface):
    write_arm()
    rng = torch.Generator().manual_seed(0)
    task = task | {"interface": interface, "plan_budget": 0.01, "eval_jitter": 0.01}
    targets, tables = play_beside_the_example(
        task, 12, lambda size: 0.4 * torch.rand(1, size, generator=rng) - 0.1
    )
    assert targets.shape[1:] == (arms, 6)
    assert abs(targets[0] - tables["start_arm_pos"][0]).max(1).min() > 0.005  # the start moved
    assert np.ptp(targets, axis=0).max(1).min() > 0.03


@pytest.mark.parametrize("wrist", ["tracking", "published"])
def test_the_example_aims_ahead_of_turning_wrists_when_the_task_does(wrist):
    write_arm()
    turning = {"start_frame": 40, "end_frame": 50, "start_in_grasp": False, "wrist": wrist}
    task = TWO_ARMS | turning | {"plan": False, "eval_jitter": 0}
    _, tables = play_beside_the_example(task, 3, lambda size: torch.zeros(1, size))
    assert np.linalg.norm(tables["wrist_ang_vel_b"][:3], axis=2).min() > 0.3


def test_the_example_keeps_an_arm_within_its_range_and_its_largest_step(claw):
    arm = Path(write_arm())
    arm.write_text(arm.read_text().replace("-170 170", "-5 5", 1))
    back_and_sideways = torch.tensor([[-1.0, 1, 1] + [0] * 7])
    task = ONE_ARM | {"plan": False, "eval_jitter": 0}
    targets, _ = play_beside_the_example(task, 8, lambda _: back_and_sideways)
    close(targets[:, 0, 0].max(), np.radians(5))
    close(abs(np.diff(targets, axis=0)).max(), 0.2)


def test_an_arms_targets_keep_to_its_limits_whatever_the_policy_asks_and_then_catch_up(claw):
    write_arm()
    limits = {"arm_speed_limits": 0.4, "arm_acceleration_limits": 4}
    task, sideways = ONE_ARM | {"plan": False, "eval_jitter": 0}, torch.tensor([[0, 0.6] + [0] * 8])
    free, _ = play_beside_the_example(task, 30, lambda _: sideways)
    targets, _ = play_beside_the_example(task | limits, 30, lambda _: sideways)
    close(abs(np.diff(targets, axis=0)).max() / 0.05, 0.85 * 0.4, 1e-3)
    close(abs(np.diff(targets, 2, axis=0)).max() / 0.05**2, 0.85 * 4, 1e-2)
    close(targets[-1], free[-1], 1e-3)
    assert abs(targets[:, 0, 0]).max() < abs(free[:, 0, 0]).max() + 0.02


@pytest.mark.slow
@pytest.mark.parametrize("interface", ["relative", "joints", "grasp"])
@pytest.mark.xdist_group("claw_run")
def test_the_example_drives_an_exported_student_as_the_task_does(claw, interface, trained_claw):
    keys = claw | BRIEF | {"task.interface": interface}
    teacher = trained_claw.folder
    if interface != "relative":  # It takes the other teacher's plan, and so need not find its own.
        plan = {"task.plan_file": str(teacher / "task_files/plan.npz")}
        train("chord_bimanual", keys | plan | {"eval.max_steps": 2}, run_dir=(teacher := "teacher"))
    exact = {"position_noise": 0, "angle_noise": 0, "delay": [1, 2]}
    student = keys | {
        "algo.teacher": str(teacher),
        "task": {"tracker": exact, "eval_jitter": 0},
        "eval.max_steps": 2,
    }
    train("chord_bimanual", student, preset="deployable", run_dir="student")
    example = run_path(ROOT / "examples/run_exported_chord.py")
    assert example["main"](export("student")) == 0

    # An untrained student asks for nothing, so the comparison needs one that does.
    checkpoint = torch.load(path := Run.open("student").checkpoint)
    head = checkpoint["policy"]["weights"]["layers.head.weight"]
    head.normal_(0, 0.3, generator=torch.Generator().manual_seed(0))
    checkpoint["policy"]["weights"]["layers.head.bias"] += 0.2
    torch.save(checkpoint, path)
    run = Run.open("student")
    noisy = {"position_noise": 0.003, "angle_noise": 2, "delay": [1, 1]}
    env = build(
        run.setup(TrainSetup, {"env": {"mode": "eval", "num_envs": 1}, "task": {"tracker": noisy}})
    )
    env.auto_reset, policy, actions = False, run.load_policy(), []
    env.reset()
    tracker, cube = env.runtime.command(None, ObjectTracker), env.scene["objects"].bodies()
    names, true_poses = example["main"].__globals__, []
    names.update(SHIFT=np.zeros(3), TRACKER_NOISE=np.zeros(6), TRACKER_DELAY=1)
    read, drive = names["Robot"].tracked_poses, names["Robot"].drive

    # A tumbling cube magnifies rounding, so each step begins from the task's state and reading.
    def read_both(robot):
        close(robot.data.qpos, env.scene.state.qpos[0], 2e-4)
        robot.data.qpos, robot.data.qvel = env.scene.state.qpos[0], env.scene.state.qvel[0]
        true_poses.append(torch.cat([cube.pos_w, cube.quat_w], -1)[0])
        close(read(robot), true_poses[-2:][0])
        return tracker.poses[0].double().numpy()

    def drive_both(robot, targets, *others):
        actions.append(policy(env.state.obs))
        env.step(actions[-1])
        close(env.runtime.actions.terms["residual"].targets[0], targets, 2e-4)
        drive(robot, targets, *others)
        if len(actions) == 20:
            raise StopIteration

    names["Robot"].tracked_poses, names["Robot"].drive = read_both, drive_both
    with pytest.raises(StopIteration):
        example["main"](export("student"))
    assert actions[-1].abs().max() > 0.1


@pytest.mark.slow
@pytest.mark.parametrize(("on_an_arm", "friction"), [(False, 1), (True, 1), (False, 0.1)])
def test_replaying_a_datasets_targets_gives_its_poses(claw, on_an_arm, friction, capsys):
    lift = read_reference(path := Path("lift.npz"))
    save_reference(replace(lift, bodies=(replace(*lift.bodies, friction=friction),)), path)
    arm = {"arm": write_arm(), "arm_base": [-0.45, 0, 0, 0]} if on_an_arm else {}
    task = {"plan": False, "grip": 6, "disturbance": 0.3, **arm}
    keys = claw | {"task": task, "eval.episodes": 2}
    score(configure(TrainSetup, "chord_bimanual", overrides=keys), None, dataset=Path("data"))
    example = run_path(ROOT / "examples/replay_chord_dataset.py")
    _, episode = example["read_episode"](Path("data"), 1)
    assert (np.ptp(episode["observation.object_poses"][:, 2]) > 0.03) == (friction == 1)
    assert abs(episode["observation.contact_forces"]).max() > 0.3
    example["main"]("data", 1)
    assert float(capsys.readouterr().out.split()[-2]) < 1  # millimetres: contacts magnify rounding
