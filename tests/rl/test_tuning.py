"""The everyday loop's parts in the trainer: reward shares, going on from a run, and comparing."""

import json
import shlex
from pathlib import Path

import pytest

from support import close, curves, refusal, summary
from unilab_core import UserError
from unilab_core.runs import Run
from unilab_rl import evaluate_zero, train
from unilab_rl.cli import compare, evaluate
from unilab_rl.cli.train import main
from unilab_rl.config import TrainSetup


def test_an_evaluation_gives_each_terms_weighted_and_signed_share(capsys):
    scores = evaluate_zero("toy")
    # Five steps of 0.5 s, with weights of 1 and 2 on terms of 1 and −0.25.
    close([scores["reward_share/steady"], scores["reward_share/aim"]], [2.5, -1.25])
    evaluate.main(["--task", "toy", "--policy", "zero"])
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert rows[1:3] == [["steady", "+2.5", "+66.7%"], ["aim", "-1.25", "-33.3%"]]


def test_logs_and_the_config_follow_the_weights_in_force():
    train("toy", {"task.second_stage_at": 100}, run_dir="run")
    shares = [value for _, value in curves("run")["RewardShare/steady"]]
    assert [shares[0], shares[-1]] == [0.5, 2.5]
    for _ in range(2):  # A resume rewrites the file, even if it has no step to take.
        assert (
            Path("run/config.yaml")
            .read_text()
            .endswith("steady.weight=5.0\n#   env.rewards.aim.weight=0.5\n")
        )
        main(["--resume", "run"])


def test_a_refused_resume_names_a_command_that_goes_on_from_the_weights(capsys):
    train("toy", {"seed": 4}, run_dir="my run")
    changes = ["algo.gamma=0.5", "train.total_steps=8", "task.prefers=less", "train.loggers=[csv]"]
    advice = refusal(main, capsys, "--resume", "my run", *changes).splitlines()[-1]
    main([*shlex.split(advice)[1:], "--run-dir", "next"])
    setup = Run.open("next").setup(TrainSetup)
    assert (setup.seed, setup.algo.gamma, setup.train.loggers) == (4, 0.5, ("csv",))
    assert setup.task.prefers == "less"
    assert (
        summary("next")["untrained"]["mean_return"] == summary("my run")["trained"]["mean_return"]
    )


def test_a_comparison_has_the_last_scores_and_only_the_keys_that_differ(capsys):
    train("toy", {"train.total_steps": 40}, run_dir="a")
    train("toy", {"train.total_steps": 40, "task.second_stage_at": 0}, run_dir="b")
    capsys.readouterr()
    compare.main(["a", "b", "--json"])
    found = json.loads(capsys.readouterr().out)
    assert found["scores"]["mean_return"] == [
        summary(run)["trained"]["mean_return"] for run in "ab"
    ]
    found["config"].pop("task.tags", None)  # a set, whose order is arbitrary
    assert found["config"] == {
        "task.second_stage_at": [10**9, 0],
        "env.rewards.steady.weight": [1, 5],
        "env.rewards.aim.weight": [2, 0.5],
    }
    compare.main(["a", "b"])
    assert ["env.rewards.aim.weight", "2.0", "0.5"] in map(
        str.split, capsys.readouterr().out.splitlines()
    )
    assert "no run at" in refusal(compare.main, capsys, "a", "c")


@pytest.mark.parametrize("collector", ["inline", pytest.param("process", marks=pytest.mark.slow)])
def test_the_switch_stops_training_at_the_first_nan(collector):
    keys = {"task.fault": "nan", "env.stop_at_nan": True, "train.collector": collector}
    with pytest.raises(UserError, match=r"^Env 1 went non-finite in rewards.aim"):
        train("toy", keys, run_dir="run")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--size", "640x480"], "need --video"),
        (["--video", "a.gif", "--size", "big"], "as in 1280x720"),
        (["--video", "a.gif", "--size", "641x480"], "even number"),
        (["--video", "a.gif", "--size", "99998x480"], "to 4096"),
    ],
)
def test_a_videos_size_is_checked_first(capsys, flags, message):
    assert message in refusal(evaluate.main, capsys, "--task", "toy", "--policy", "zero", *flags)


def test_going_on_from_a_run_takes_its_own_copy_of_the_tasks_files():
    Path("notes.txt").write_text("as trained")
    train("toy", {"task.notes": "notes.txt", "train.total_steps": 8}, run_dir="run")
    Path("notes.txt").write_text("edited since")
    main(["--init-from", "run", "--config", "run/config.yaml", "--run-dir", "next"])
    assert Path("next/task_files/notes.txt").read_text() == "as trained"


def test_a_key_that_is_appended_to_a_runs_config_counts():
    train("toy", {"train.total_steps": 8}, run_dir="run")
    with Path("run/config.yaml").open("a") as config:
        config.write("train.total_steps: 16\n")
    Run.open("run").note_reward_weights({"aim": 3})
    main(["--resume", "run"])
    assert summary("run")["environment_steps"] == 16


def test_a_resume_refuses_a_null_for_a_term(capsys):
    train("toy", {"train.total_steps": 8}, run_dir="run")
    assert "cannot change" in refusal(main, capsys, "--resume", "run", "env.events.push=null")
