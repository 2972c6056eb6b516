"""Distillation, from a teacher that sees the cue throughout to students that see it once."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from support import curves, saved_state
from unilab_core import UserError
from unilab_rl import evaluate, export, resume, train

pytestmark = pytest.mark.xdist_group("rl_cue")


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    folder = tmp_path_factory.mktemp("teacher")
    train("cue", ["algo.name=ppo", "algo.actor.group=critic"], run_dir=folder)
    return folder


def distill(teacher, *typed, task="cue", run_dir="run"):
    return train(task, ["algo.name=distill", f"algo.teacher={teacher}", *typed], run_dir=run_dir)


@pytest.mark.parametrize(
    ("memory", "least", "most"),
    [("history=1", 0.5, 2), ("history=4", 3.6, 4), ("recurrent=true", 3.6, 4)],
)
def test_a_student_needs_a_history_or_a_gru_for_what_its_teacher_sees(teacher, memory, least, most):
    summary = distill(teacher, f"algo.actor.{memory}")
    assert summary["untrained"]["mean_return"] == 0
    assert least < summary["trained"]["mean_return"] <= most


def test_the_student_takes_over_the_driving(teacher):
    distill(teacher, "train.log_every=128", "algo.learning_rate=1e-9")  # so it stays at zero
    rewards = [reward for _, reward in curves("run")["Reward/total"]]
    # The teacher earns 1 in a step. Its share is 2^(−0.15) on average at first, and 2⁻¹⁴ at last.
    assert rewards[0] == pytest.approx(0.9, abs=0.08)
    assert rewards[-1] == pytest.approx(0, abs=0.01)


def test_a_recurrent_teacher_is_reset_between_episodes(copy_of_run):
    copy_of_run("cue", ["algo.name=ppo", "algo.actor.recurrent=true"]).rename("teacher")
    distill("teacher", "algo.teacher_half_life=1e12", "train.total_steps=640")
    assert curves("run")["Episode/return"][-1][1] > 3.6


def test_it_resumes_to_the_same_bits_after_its_teacher_has_gone(copy_of_run):
    copy_of_run("toy").rename("teacher")
    settings = ["algo.actor.history=2", "algo.capacity=50", "algo.final_lr_ratio=1"]
    distill("teacher", *settings, "train.total_steps=120", task="toy", run_dir="whole")
    distill("teacher", *settings, "train.total_steps=60", task="toy", run_dir="halves")
    shutil.rmtree("teacher")
    summary = resume("halves", ["train.total_steps=120"])
    assert evaluate("halves")["mean_return"] == summary["trained"]["mean_return"]
    halves, whole = saved_state("halves"), saved_state("whole")
    for part in ("policy", "descent"):
        torch.testing.assert_close(halves[part], whole[part], rtol=0, atol=0)


def test_a_teacher_that_is_missing_or_does_not_fit_is_named(teacher):
    with pytest.raises(UserError, match=r"algo\.teacher"):
        train("cue", ["algo.name=distill"], run_dir="run")
    with pytest.raises(UserError, match=r"algo\.teacher: .*nowhere"):
        distill("nowhere")
    with pytest.raises(UserError, match=r"(?s)algo\.teacher: .*critic.* was 3, and is now 4"):
        distill(teacher, task="toy")
    assert not Path("run").exists()


@pytest.mark.slow
def test_a_legged_student_is_blind_and_its_export_says_so():
    brief = ["task.terrain=rough", "env.num_envs=2", "train.total_steps=8", "eval.max_steps=2"]
    brief += ["eval.episodes=1", "train.collector=inline"]
    train("legged_velocity", [*brief, "replay.capacity=100"], run_dir="teacher")
    distill("teacher", *brief, task="legged_velocity")
    metadata = json.loads((export("run") / "metadata.json").read_bytes())
    names = [term["name"] for term in metadata["observations"]]
    assert "height_scan" not in names
    assert "joint_pos" in names
    # Four earlier readings of 3 + 3 + 12 + 12 + 12 + 3 + 2 values.
    assert (metadata["observation_group"], metadata["state_size"]) == ("student", 4 * 47)


def test_a_student_waits_for_a_batch_of_transitions(teacher):
    typed = ["env.num_envs=4", "algo.batch_size=40", "train.updates_per_step=1"]
    assert distill(teacher, *typed, "train.total_steps=48")["updates"] == 3
