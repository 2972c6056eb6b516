"""The plan's feedback, against hand arithmetic and the example that runs an export."""

import math
from dataclasses import replace
from pathlib import Path
from runpy import run_path
from types import SimpleNamespace

import mujoco
import numpy as np
import pytest
import torch

from support import ROOT, close
from unilab_chord.control.controller import Controller, Feedback, ObjectState, ServoTargets
from unilab_chord.control.plan import PlannedFeedback, read_plan, save_plan
from unilab_chord.mdp.playback import ClipPlayback, SceneParts
from unilab_chord.mdp.tracking import ObjectTracker
from unilab_core import make
from unilab_core.sim.backends.mujoco import MujocoBackend
from unilab_core.spatial import quat_mul

LID_FILES = ROOT / "tests/stored/planned_lid/task_files"
# The plan's digest is of exact bits, and those of a generated recording depend on the CPU.
LID = {"reference": str(LID_FILES / "reference.npz"), "end_frame": 72, "speed": 1, "plan_seed": 3}
LID |= {"plan": True, "self_collision": False, "plan_file": "plan.npz"}


def pose(x=0.0, y=0.0, z=0.0, yaw=0.0):
    return torch.tensor([[[x, y, z, math.cos(yaw / 2), 0, 0, math.sin(yaw / 2)]]])


def corrected(seen, gain, retention, steps, angle=0.5, expected=None, wrist=None):
    """A hand's targets. It is 10 cm along x from a body at x = 1, whose hinge should be at 0.5."""
    expected = pose(1) if expected is None else expected
    wrist = pose(1.1) if wrist is None else wrist
    views = SimpleNamespace(
        palms=SimpleNamespace(pos_w=wrist[..., :3]), hinge=SimpleNamespace(names=["hinge"])
    )
    controller, targets = (
        Controller(views),
        ServoTargets(*wrist.split([3, 4], -1), torch.ones(1, 1, 1)),
    )
    hinge_motion = torch.tensor([[[0.1, 0, 0, 0, 0, 1, 2]]])
    shares = (torch.full((1, 1, 7), share) for share in (gain, retention))
    feedback = Feedback(torch.ones(1, 1, 1), *shares, hinge_motion)
    state = ObjectState(seen, torch.tensor([[angle]]))
    for _ in range(steps):
        result = controller.correct(targets, feedback, expected, torch.tensor([[0.5]]), state)
    return torch.cat(result, -1)


def with_motor(wrist, motor=1.0):
    return torch.cat([wrist, torch.tensor([[[motor]]])], -1)


def test_a_holding_hand_integrates_the_error_up_to_a_limit():
    sagged = pose(1, z=-0.01)
    close(corrected(sagged, 0.2, 0.9, 3), with_motor(pose(1.1, z=0.002 * (1 + 0.9 + 0.81))))
    close(corrected(sagged, 0.2, 1.0, 50), with_motor(pose(1.1, z=0.07)))


def test_a_reaching_hand_follows_the_body_and_turns_about_it():
    moved = pose(1, 0.02, yaw=0.3)
    for steps, share in ((1, 0.3), (60, 1)):
        yaw = 0.3 * share
        wanted = pose(1 + 0.1 * math.cos(yaw), 0.02 * share + 0.1 * math.sin(yaw), yaw=yaw)
        close(corrected(moved, -0.3, 0.7, steps), with_motor(wanted))


def test_a_lagging_hinge_moves_the_wrist_in_its_own_frame_and_the_motors():
    result = corrected(pose(1), 0.25, 1.0, 2, angle=0.3, wrist=pose(1.1, yaw=math.pi / 2))
    close(result, with_motor(pose(1.1, 0.01, yaw=math.pi / 2 + 0.1), 1.2))


def test_a_body_that_is_as_expected_changes_no_bit_of_the_targets():
    for values in torch.randn(20, 2, 1, 1, 7, generator=torch.Generator().manual_seed(0)):
        values[..., 3:] /= values[..., 3:].norm(dim=-1, keepdim=True)
        body, wrist = values
        result = corrected(body, 0.2, 0.9, 3, expected=body, wrist=wrist)
        assert torch.equal(result, with_motor(wrist))


def started(preset="default", num_envs=1, **task):
    settings = {"num_envs": num_envs, "mode": "eval", "backend": "mujoco"}
    task = {"reference": "lift_and_turn", **task}
    env = make("chord_bimanual", {"env": settings | {"threads": 1}, "task": task}, preset=preset)
    env.reset()
    return env


def test_the_tracker_tells_a_hinges_angle_from_its_two_bodies():
    exact = {"position_noise": 0, "angle_noise": 0, "delay": [0, 0]}
    runtime = started(
        num_envs=2, reference="open_lid", plan=False, tracker=exact, end_frame=3
    ).runtime
    parts, tracker = runtime.command(None, SceneParts), runtime.command(None, ObjectTracker)
    (root,), yaws = parts.roots, torch.cat([pose(), pose(yaw=0.17)])[:, 0, 3:]
    root.write_pose_w(root.pos_w, quat_mul(yaws, root.quat_w))
    parts.hinge.write_pos(torch.tensor([[0.25], [0.25]]))
    tracker.advance()
    close(tracker.objects.hinge_pos[0], [0.25])
    close(tracker.objects.hinge_pos[1], [0.25], 0.002)  # turns add only to first order


@pytest.mark.parametrize(("preset", "calls"), [("default", [5]), ("published", [1] * 5)])
def test_a_control_step_is_one_call_unless_the_wrist_is_as_published(preset, calls, monkeypatch):
    made, advance = [], MujocoBackend._advance  # noqa: SLF001

    def counted(backend, substeps, *envs):
        made.append(substeps)
        advance(backend, substeps, *envs)

    monkeypatch.setattr(MujocoBackend, "_advance", counted)
    env = started(preset, plan=False, end_frame=6)
    env.step(torch.zeros(1, env.action_size))
    assert made == calls


@pytest.fixture
def lid_plan():
    """A stored plan for a lid, with feedback whose every number differs."""
    plan = read_plan(LID_FILES / "plan.npz")
    rng, steps = np.random.default_rng(0), plan.anchor.shape[:2]
    feedback = PlannedFeedback(
        attended=np.ones_like(plan.anchor),
        gain=rng.uniform(-0.3, 0.3, (*steps, 7)),
        retention=rng.uniform(0.7, 1, (*steps, 7)),
        hinge_motion=rng.uniform(-0.2, 0.2, plan.hand_vel.shape),
    )
    plan = replace(plan, feedback=feedback, start_anchor=np.array([[1.0], [0.5]]))
    save_plan(plan, Path("plan.npz"))
    return plan


def example_for(env):
    """The example's names, and the action's entry and tables as an export has them."""
    action = env.describe()["actions"][0]
    tables = {name: table.double().numpy() for name, table in action["reference"].items()}
    return run_path(ROOT / "examples/run_exported_chord.py"), action, tables


def test_hands_start_moved_with_the_object_in_the_task_and_the_example(lid_plan):
    env = started(**LID, eval_jitter=0.01)
    parts = env.runtime.command(None, SceneParts)
    shift = parts.roots[0].pos_w[0].numpy() - lid_plan.motion.object_pos[0, 0]
    assert min(np.linalg.norm(shift[:2]), shift[2]) > 0.002
    close(parts.palms.pos_w[0], lid_plan.motion.wrist_pos[0] + [shift, shift / 2])

    example, action, tables = example_for(env)
    example["main"].__globals__["SHIFT"] = shift
    mujoco.mj_saveModel(env.scene.model, "scene.mjb")
    close(example["Robot"](Path(), action, tables).data.qpos, env.scene.state.qpos[0])


def test_the_example_applies_the_feedback_as_the_task_does(lid_plan):
    env = started(**LID, disturbance=1, tracker={})
    example, action, tables = example_for(env)
    follower, tracker = (
        example["Follower"](action, tables),
        env.runtime.command(None, ObjectTracker),
    )
    assert env.runtime.command(None, ClipPlayback).displaced.abs().min() > 1e-3
    largest = np.zeros(7)
    for frame in range(len(lid_plan.drive) - 2):
        asked = follower.targets(frame, tracker.poses[0].double().numpy())
        env.step(torch.zeros(1, env.action_size))
        close(env.runtime.actions.terms["residual"].targets[0], list(map(np.hstack, asked)))
        largest = np.maximum(largest, abs(follower.corrections).max(0))
    assert largest.min() > 0.002
