"""The `relative` interface: its errors, its action, and that a policy learns with it."""

import mujoco
import numpy as np
import pytest
import torch

from support import close
from unilab_chord.mdp.relative import PlanErrors
from unilab_core import UserError, make
from unilab_core.spatial import quat_from_euler, quat_mul, rotate_inv
from unilab_core.tasks import configure
from unilab_rl import evaluate, evaluate_zero, train
from unilab_rl.config import TrainSetup

SHIFT, TURN, PRESS, GAINS = slice(0, 3), slice(3, 6), 6, slice(-3, None)


def started(num_envs=2, **task):
    """Two pinches in the air, as recorded. The interface then follows the recording."""
    task = {"reference": "two_objects", "start_frame": 40, "end_frame": 50, "plan": False} | task
    task |= {"interface": "relative", "eval_jitter": 0}
    env = make("chord_bimanual", {"env": {"num_envs": num_envs, "mode": "eval"}, "task": task})
    env.reset()
    return env, env.runtime.commands["parts"], env.runtime.actions.terms["residual"]


def target_change(env, residual, index, values):
    """How the right hand's targets in the second env differ, if only it acts."""
    action = torch.zeros(2, 2, 14)
    action[1, 0, index] = torch.tensor(values)
    env.step(action.flatten(1))
    return residual.targets[0, 0], residual.targets[1, 0] - residual.targets[0, 0]


def test_the_wrist_shifts_in_the_palms_frame():
    env, _, residual = started()
    plain, change = target_change(env, residual, SHIFT, [1.0, 0, -0.5])
    # The filter passes half of the 12 mm in the first step.
    close(rotate_inv(plain[3:7], change[:3]), [0.006, 0, -0.003])
    close(change[3:], 0)


def test_the_wrist_turns_about_the_fingertips():
    env, parts, residual = started(start_in_grasp=False)
    palm, tips = parts.palms, parts.fingertips(*parts.distal_poses)[0, 0]
    centre_b = rotate_inv(palm.quat_w[0, 0], tips.mean(0) - palm.pos_w[0, 0]).double().numpy()
    plain, change = target_change(env, residual, TURN, [0, 1.0, 0])
    before, after = plain.double().numpy(), (plain + change).double().numpy()
    centres = np.zeros((2, 3))
    for centre, pose in zip(centres, (before, after), strict=True):
        mujoco.mju_rotVecQuat(centre, centre_b, pose[3:7])
        centre += pose[:3]
    mujoco.mju_subQuat(turned := np.zeros(3), after[3:7], before[3:7])
    close(turned, [0, 0.06, 0])
    close(centres[0], centres[1], 3e-4)  # The lever is linearised.


def test_a_press_moves_one_tip_towards_the_thumb():
    env, parts, residual = started(start_in_grasp=False)
    angles, before = parts.fingers.pos[0], parts.fingertips(*parts.distal_poses)[0, 0]
    state = env.scene.save(torch.arange(2))
    _, change = target_change(env, residual, PRESS + 1, 1.0)
    env.scene.restore(torch.arange(2), state)
    parts.fingers.write_pos(angles + torch.cat([change[7:], torch.zeros(22)]))
    moved = parts.fingertips(*parts.distal_poses)[0, 0] - before
    inward = torch.nn.functional.normalize(before[0] - before[1], dim=0)
    assert 0.003 < moved[1] @ inward <= 0.006  # Damping takes some of the 6 mm.
    close(moved[[0, 2, 3, 4]], 0)


def test_the_stiffness_gains_leave_a_nominal_episode_alone(claw):
    env = make("chord_bimanual", claw | {"env.mode": "eval", "task.eval_jitter": 0})
    env.reset()
    action = torch.zeros(2, env.action_size)
    action[1, -2:] = 1
    for _ in range(30):
        env.step(action)
    cube = env.scene["objects"].bodies().pos_w[:, 0]
    assert cube[0, 2] > 0.05
    close(cube[0], cube[1], 1e-4)


def test_a_fingertips_error_follows_its_body_and_not_the_world():
    env, parts, _ = started(start_in_grasp=False)
    errors, rows = env.runtime.command(None, PlanErrors), env.runtime.commands["playback"].row
    close(errors.fingertips(rows), 0)
    block, tips = parts.roots[0], parts.fingertips(*parts.distal_poses)[0, 0]
    x, y, _ = (tips - block.pos_w[0]).T
    quarter_turn = quat_from_euler(torch.tensor([0, 0, np.pi / 2]))
    block.write_pose_w(
        block.pos_w + torch.tensor([0, 0, 0.01]), quat_mul(quarter_turn, block.quat_w)
    )
    right, left = errors.fingertips(rows)[0]
    close(right, torch.stack([-y - x, x - y, torch.full_like(x, 0.01)], 1))
    close(left, 0)


@pytest.mark.parametrize(
    ("shift", "yaw", "margin"), [(0.03, 0.1, 0.7), (0.03, 0.4, 0.2), (0.2, 0, 0)]
)
def test_the_margin_is_to_the_nearest_limit(shift, yaw, margin):
    env, parts, _ = started(reward_weights={"object_margin": 1})
    block, turn = parts.roots[1], quat_from_euler(torch.tensor([0, 0, float(yaw)]))
    block.write_pose_w(block.pos_w + torch.tensor([shift, 0, 0]), quat_mul(turn, block.quat_w))
    close(env.runtime.rewards.compute()[1]["object_margin"], margin)


@pytest.mark.parametrize(
    ("keys", "interface", "steps"),
    [
        ([], "relative", 120_000),
        (["task.interface=joints"], "joints", 60_000),
        (["task.plan=false"], "joints", 150_000),
        (["task.references=[open_lid]"], "grasp", 600_000),
    ],
)
def test_each_interface_gets_its_own_recipe(keys, interface, steps):
    setup = configure(TrainSetup, "chord_bimanual", overrides=keys)
    assert (setup.task.interface, setup.train.total_steps) == (interface, steps)


def test_the_slip_reward_needs_this_interface():
    with pytest.raises(UserError, match=r"task\.interface=relative"):
        make("chord_bimanual", ["task.interface=joints", "task.reward_weights.fingertip_slip=-1"])


@pytest.mark.slow
def test_training_makes_a_brittle_plan_fail_less():
    """This is the moment of the handover. Without learning, the run would keep its plan."""
    keys = {
        "task": {"start_frame": 54, "plan_budget": 0.2},
        "env": {"num_envs": 32, "threads": 1},
        "eval.episodes": 32,
    }
    small = {
        "train": {"total_steps": 12_000, "warmup_steps": 2_000},
        "algo": {"batch_size": 128, "policy_tau": 0.01},
        "train.collector": "inline",
        "train.precision": "fp32",
        "replay.capacity": 20_000,
    }
    unseen = {"task.disturbance": 1, "seed": 5, "eval.episodes": 64}
    plan = 1 - evaluate_zero("chord_bimanual", keys | unseen)["success_rate"]
    train("chord_bimanual", keys | small, run_dir="run")
    trained = 1 - evaluate("run", unseen)["success_rate"]
    assert plan > 0.3
    assert trained < 0.75 * plan
