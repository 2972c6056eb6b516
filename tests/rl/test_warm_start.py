"""`--init-from`, which takes old weights and starts everything else afresh."""

import shutil
from pathlib import Path

import pytest
import torch

from support import ROOT, curves, refusal, saved_state, summary
from unilab_core import UserError
from unilab_rl import evaluate, resume, train
from unilab_rl.cli.train import main

ONE_STEP = "train.total_steps=4"


@pytest.mark.parametrize("algorithm", ["flash_sac", "ppo", "reward_weighted"])
def test_a_run_starts_where_another_ended_with_its_clocks_at_zero(algorithm):
    named, source = f"algo.name={algorithm}", 'old: "1" #é'
    old = train("toy", [named], run_dir=source)
    main(["--task", "toy", "--run-dir", "new", "--init-from", source, named, ONE_STEP])
    new = summary("new")
    assert new["untrained"]["mean_return"] == old["trained"]["mean_return"]
    assert new["untrained"]["mean_return"] != old["untrained"]["mean_return"]
    assert (new["environment_steps"], new["updates"]) == (4, 0)


def test_flash_sacs_critics_come_along_and_its_optimizers_do_not():
    train("toy", ["algo.policy_tau=0.5"], run_dir="old")
    train("toy", ["algo.policy_tau=0.5", "train.init_from=old", ONE_STEP], run_dir="new")
    old, new = saved_state("old")["learner"], saved_state("new")["learner"]
    for part in ("critics", "targets", "policy", "log_alpha"):
        torch.testing.assert_close(new[part], old[part], rtol=0, atol=0)
    torch.testing.assert_close(new["actor"], old["policy"], rtol=0, atol=0)
    assert old["critic_adam"]["state"]
    assert not new["critic_adam"]["state"]


def test_ppos_critic_comes_along_and_its_optimizer_does_not(copy_of_run):
    copy_of_run("toy", ["algo.name=ppo"]).rename("old")
    train("toy", ["algo.name=ppo", "train.init_from=old", ONE_STEP], run_dir="new")
    old, new = saved_state("old"), saved_state("new")
    for part in ("critic", "log_std"):
        torch.testing.assert_close(new[part], old[part], rtol=0, atol=0)
    assert new["descent"]["rate"] == pytest.approx(1e-3)
    assert not new["descent"]["moments"]


def test_ppo_goes_on_from_a_student_and_resumes_without_it(copy_of_run):
    copy_of_run("toy").rename("teacher")
    typed = ["algo.name=distill", "algo.teacher=teacher", "algo.actor.hidden=[8]"]
    student = train("toy", typed, run_dir="student")
    tuned = train("toy", ["algo.name=ppo", "train.init_from=student"], run_dir="tuned")
    assert tuned["untrained"]["mean_return"] == student["trained"]["mean_return"]
    shutil.rmtree("student")
    assert resume("tuned", ["train.total_steps=240"])["environment_steps"] == 240


@pytest.mark.parametrize(
    ("task", "typed", "message"),
    [
        ("toy", ["algo.actor.hidden=[9]"], r"policy's sizes.*was \[8, 3\], and is now \[9, 3\]"),
        ("toy", ["algo.critic.hidden=[9]"], r"critic's sizes.*algo.critic.hidden was \[8\]"),
        ("cue", [], "observations.actor was 3, and is now 2"),
        ("toy", ["algo.name=flash_sac"], 'algo.name was "ppo", and is now "flash_sac"'),
        ("toy", ["train.init_from=nowhere"], "--init-from: .*nowhere"),
    ],
)
def test_sizes_that_differ_are_named(task, typed, message, copy_of_run):
    copy_of_run("toy", ["algo.name=ppo"]).rename("old")
    with pytest.raises(UserError, match=f"(?s){message}"):
        train(task, ["algo.name=ppo", "train.init_from=old", *typed], run_dir="new")
    assert not Path("new").exists()


def test_it_does_not_go_with_resuming(capsys):
    assert "--resume uses the run's own" in refusal(main, capsys, "--resume=a", "--init-from=b")


def test_a_released_run_can_be_started_from():
    old = ROOT / "tests/rl/trained_cartpole"
    few = ["eval.episodes=1", "env.num_envs=4", "seed=0"]
    new = train("cartpole", [f"train.init_from={old}", "algo.critic.width=32", *few, ONE_STEP])
    assert new["untrained"]["mean_return"] == evaluate(old, few)["mean_return"]


def test_new_reward_weights_get_a_scale_of_their_own():
    few = ["env.num_envs=4", "eval.episodes=1", "eval.max_steps=1", "train.warmup_steps=1000"]
    few += ["train.total_steps=400", "train.log_every=400"]
    train("cartpole", [*few, "env.rewards.balance.weight=100"], run_dir="old")
    train("cartpole", [*few, "train.init_from=old"], run_dir="new")
    train("cartpole", few, run_dir="fresh")
    old, new, fresh = (
        curves(run)["Learner/reward_divisor"][-1][1] for run in ("old", "new", "fresh")
    )
    assert old > 10 * new
    assert new == pytest.approx(fresh)


def test_settings_that_the_old_weights_overrule_or_depend_on_get_a_notice(capsys):
    train("toy", [ONE_STEP], run_dir="old")
    changed = ["algo.initial_temperature=0.5", "algo.critic.value_bound=50"]
    train("toy", ["train.init_from=old", *changed, ONE_STEP], run_dir="new")
    said = capsys.readouterr().err
    assert "takes the place of algo.initial_temperature" in said
    assert "critic.value_bound was 5.0, and is now 50.0" in said


def test_critics_keep_their_sizes_when_the_preset_has_others(capsys):
    old = ROOT / "tests/rl/trained_cartpole"
    train("cartpole", [f"train.init_from={old}", "eval.max_steps=1", "env.num_envs=4", ONE_STEP])
    assert "algo.critic.width=32 algo.critic.blocks=1" in capsys.readouterr().err
