"""A run's life, through the functions behind the commands."""

import json
import math
from pathlib import Path

import pytest
import torch
import yaml
from filelock import FileLock

from rl.test_trainer import NEVER_LEARN
from support import curves, refusal, summary
from unilab_core import UserError
from unilab_core.runs import Run
from unilab_rl import evaluate, resume, train
from unilab_rl.cli import evaluate as eval_cli
from unilab_rl.cli import train as train_cli


def checkpoint(folder):
    return torch.load(Run.open(folder).checkpoint, weights_only=True)


def steps_of(folder):
    return [int(path.stem.removeprefix("step_")) for path in Run.open(folder).checkpoints()]


@pytest.mark.slow
def test_the_toy_is_learned_and_shown_beside_the_untrained_policy(capsys):
    algo = {"learning_rate": 0.01, "final_lr_ratio": 0.05, "gamma": 0, "batch_size": 64}
    scores = train(
        "toy",
        {
            "train.total_steps": 2000,
            "train.log_every": 1000,
            "train.checkpoint_every": 2000,
            "algo": algo,
            "eval.every": 0,
        },
        run_dir="run",
    )
    assert scores["untrained"]["mean_return"] < 2
    assert scores["trained"]["mean_return"] > 2.4  # of 2.5
    assert "untrained" in capsys.readouterr().out


def test_overrides_reach_the_run_and_its_checkpoint_is_enough_to_evaluate(capsys):
    train_cli.main(
        ["--task", "toy", "--run-dir", "run", "seed=7", "env.num_envs=5", "task.episode_steps=9"]
    )
    config = yaml.safe_load(Path("run/config.yaml").read_bytes())
    assert (config["seed"], config["env"]["num_envs"]) == (7, 5)
    assert summary("run")["iterations"] == 40
    capsys.readouterr()
    eval_cli.main([str(Run.open("run").checkpoint), "--json"])
    assert json.loads(capsys.readouterr().out)["mean_length"] == 9


@pytest.mark.parametrize("collector", ["inline", pytest.param("process", marks=pytest.mark.slow)])
@pytest.mark.xdist_group("rl_staged")
def test_a_seed_gives_the_same_run(collector, copy_of_run):
    keys = {"task.second_stage_at": 100, "train.collector": collector}
    copy_of_run("toy", keys).rename("a")
    train("toy", keys, run_dir="b")
    train("toy", {**keys, "seed": 1}, run_dir="c")
    a, b, c = (
        checkpoint(name)["algorithm"]["learner"]["actor"]["mean_head.bias"] for name in "abc"
    )
    assert torch.equal(a, b)
    assert not torch.equal(a, c)


@pytest.mark.parametrize("collector", ["inline", pytest.param("process", marks=pytest.mark.slow)])
@pytest.mark.xdist_group("rl_staged")
def test_logs_reach_tensorboard(collector, copy_of_run):
    copy_of_run("toy", {"task.second_stage_at": 100, "train.collector": collector})
    drawn = curves("run")
    assert drawn["Curriculum/stage"] == [(steps, steps > 100) for steps in range(20, 201, 20)]
    assert [steps for steps, _ in drawn["Eval/mean_return"]] == [0, 100, 200]
    assert {value for _, value in drawn["RewardTerm/steady"]} == {1}
    assert {"Loss/critic", "LearningRate/actor/all", "Throughput/steps_per_second"} < drawn.keys()


def test_values_of_whole_episodes_are_drawn_only_when_one_ends():
    train("toy", {"task.episode_steps": 25, **NEVER_LEARN}, run_dir="run")
    assert curves("run")["Episode/length"] == [(100, 25), (200, 25)]


def test_resuming_a_moved_run_continues_every_clock_and_the_stage(capsys, copy_of_run):
    copy_of_run("toy", {"task.second_stage_at": 100, "train.collector": "inline"})
    Path("run").rename("moved é")
    for total in (300, 400):
        resume("moved é", {"train.total_steps": total})
    assert capsys.readouterr().out.count("with its replay") == 2
    clocks = {"environment_steps": 400, "iterations": 100, "updates": 89}
    assert checkpoint("moved é")["clocks"] == clocks
    assert summary("moved é").items() > clocks.items()
    assert curves("moved é")["Curriculum/stage"] == [(s, s > 100) for s in range(20, 401, 20)]


def test_without_its_own_replay_a_checkpoint_refills_before_it_updates(copy_of_run):
    copy_of_run("toy")
    early = Run.open("run").checkpoints()[0]
    before = torch.load(early, weights_only=True)
    resume(early, {"train.total_steps": 120})
    after = checkpoint("run")
    assert after["clocks"] == {"environment_steps": 120, "iterations": 30, "updates": 9}
    torch.testing.assert_close(
        after["algorithm"]["learner"]["targets"], before["algorithm"]["learner"]["targets"]
    )
    assert (
        after["algorithm"]["learner"]["log_alpha"]
        == before["algorithm"]["learner"]["log_alpha"]
        != math.log(0.01)
    )
    assert [steps for steps, _ in curves("run")["Reward/total"]] == list(range(20, 121, 20))


def test_an_override_that_cannot_apply_is_refused_by_name(copy_of_run):
    copy_of_run("toy")
    with pytest.raises(UserError, match=r"algo\.actor\.width cannot change"):
        resume("run", ["algo.actor.width=16"])


def test_checkpoints_are_pruned():
    train(
        "toy",
        {"train.checkpoint_every": 20, "train.keep_checkpoints": 3, **NEVER_LEARN},
        run_dir="run",
    )
    assert steps_of("run") == [160, 180, 200]


@pytest.mark.parametrize("damage", [lambda b: b[:-200], lambda b: b[:900] + bytes(50) + b[950:]])
def test_a_damaged_checkpoint_is_named_with_the_last_good_one(damage, copy_of_run):
    copy_of_run("toy")
    last = Run.open("run").checkpoint
    last.write_bytes(damage(last.read_bytes()))
    with pytest.raises(UserError, match=r"0200\.pt is damaged.*last good checkpoint.*0160\.pt"):
        resume("run")


class MakesAFolder:
    def __reduce__(self):
        return Path.mkdir, (Path("executed"),)


def test_loading_runs_no_code_from_a_checkpoint(copy_of_run):
    copy_of_run("toy")
    torch.save({"version": 1, "learner": MakesAFolder()}, Run.open("run").checkpoint)
    with pytest.raises(UserError, match="damaged"):
        evaluate("run")
    assert not Path("executed").exists()


def test_a_later_format_is_refused(copy_of_run):
    copy_of_run("toy")
    torch.save({**checkpoint("run"), "version": 99}, Run.open("run").checkpoint)
    with pytest.raises(UserError, match="format version 99"):
        evaluate("run")


def test_two_runs_cannot_share_a_folder(copy_of_run):
    copy_of_run("toy")
    with pytest.raises(UserError, match="already holds a run"):
        train("toy", run_dir="run")
    with FileLock("run/.lock"), pytest.raises(UserError, match="Another process"):
        resume("run")


def test_a_time_limit_stops_with_a_checkpoint():
    result = train("toy", {"train.total_steps": 10**9, "train.max_minutes": 0.005}, run_dir="run")
    assert result["stopped_by"] == "train.max_minutes"
    assert steps_of("run")[-1] == result["environment_steps"]


def test_with_no_compiler_the_run_works_and_says_why_it_is_slower(monkeypatch, capsys):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert train("toy", {"train.compile": True}, run_dir="run")["updates"] == 39
    assert "No C++ compiler" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--task", "nonesuch"], "Installed tasks: "),
        (["--task", "toy", "--preset", "big"], "Choices: default"),
        (["--task", "toy", "train.total_step=5"], "Did you mean 'train.total_steps'"),
        (["--task", "toy", "train.device=cuda:9"], "Choices: cpu"),
        (["--task", "toy", "algo.actor.name=mlp"], "flash_sac"),
        (["--task", "cartpole", "env.backend=bullet"], "mujoco, newton"),
        (["--task", "cartpole_collect"], "no rewards or episodes"),
        (["--resume", "nowhere"], "no run at nowhere"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_run_behind(arguments, message, capsys):
    assert message in refusal(train_cli.main, capsys, *arguments)
    assert not list(Path().rglob("config.yaml"))


def test_any_task_can_be_plotted(capsys):
    eval_cli.main(["--task", "toy", "--policy", "zero", "--plot", "toy.svg"])
    assert "steady" in Path("toy.svg").read_text()
    assert ".png" in refusal(
        eval_cli.main, capsys, "--task", "toy", "--policy", "zero", "--plot", "toy.doc"
    )
