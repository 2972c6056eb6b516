"""A run of a task that has a selection rule keeps its best policy."""

from itertools import pairwise

import pytest

from support import curves
from support import summary as summary_of
from toy_tasks import Toy
from unilab_rl import evaluate, evaluate_zero, resume, train
from unilab_rl.evaluation.selection import BestPolicySelection
from unilab_rl.training.warm_start import configure_training

OFTEN = {"eval.every": 40, "train.total_steps": 220, "algo.learning_rate": 0.01}


@pytest.mark.parametrize(("prefers", "sign"), [("more", 1), ("less", -1)])
def test_the_saved_policy_is_the_best_of_those_that_were_tried(prefers, sign, copy_of_run):
    summary = summary_of(copy_of_run("toy", OFTEN | {"task.prefers": prefers}))
    tried = [sign * value for _, value in curves("run")["Latest/mean_return"]]
    kept = [sign * scores["mean_return"] for scores in summary["evaluations"]]
    assert len(set(tried)) > 3
    assert all(a <= b + 1e-6 for a, b in pairwise(kept))
    assert sign * summary["table"]["trained"]["long"]["mean_return"] >= max(tried) - 1e-6
    assert evaluate("run")["mean_return"] == summary["trained"]["mean_return"]


def test_a_policy_that_is_worse_than_the_zero_action_is_never_kept(capsys):
    summary = train("toy", OFTEN | {"task.prefers": "nothing"}, run_dir="run")
    assert summary["kept_at"] == 0
    assert evaluate("run")["mean_return"] == summary["untrained"]["mean_return"]
    assert "No trained policy was better" in capsys.readouterr().out


def test_the_table_has_each_baseline_under_each_condition(capsys):
    table = train("toy", {"task.prefers": "more", "train.total_steps": 8}, run_dir="run")["table"]
    assert list(table) == ["idle", "brief", "trained"]
    # Each step of the zero action earns 0.5 × (1 − 2 × 0.5²).
    assert [table["idle"][name]["mean_return"] for name in ("usual", "long")] == [1.25, 2.5]
    assert evaluate_zero("toy")["mean_return"] == 1.25
    rows = [line.split()[:3] for line in capsys.readouterr().out.splitlines()]
    assert ["idle", "brief", "trained"] in rows
    assert ["long", "mean_return", "2.5"] in rows


def test_a_resumed_run_still_has_the_policy_that_it_kept(copy_of_run):
    first = summary_of(copy_of_run("toy", OFTEN | {"task.prefers": "less"}))
    again = resume("run")
    assert again["kept_at"] == first["kept_at"] > 0
    assert again["table"] == first["table"]


def test_no_episode_that_is_reported_has_a_say_in_which_policy_is_kept(monkeypatch):
    seeds, reset, consider = (
        {"selecting": set(), "reported": set()},
        Toy.reset,
        BestPolicySelection.consider_latest,
    )
    purpose = ["reported"]

    def noting_reset(env, env_ids=None, *, seed=None):
        if seed is not None:
            seeds[purpose[-1]] |= {seed, id(env)}
            envs.append(env)  # so that no other takes its id
        return reset(env, env_ids, seed=seed)

    def noting_consider(selection, environment_steps):
        purpose.append("selecting")
        scores = consider(selection, environment_steps)
        purpose.pop()
        return scores

    envs = []
    monkeypatch.setattr(Toy, "reset", noting_reset)
    monkeypatch.setattr(BestPolicySelection, "consider_latest", noting_consider)
    assert train("toy", OFTEN | {"task.prefers": "less"}, run_dir="run")["kept_at"] > 0
    assert all(seeds.values())
    assert not seeds["selecting"] & seeds["reported"]


def test_a_run_with_nothing_to_gain_says_so_and_stops_unless_it_has_a_budget(capsys):
    keys = {"task.prefers": "anything", "train.early_stop": True}
    stopped = train("toy", keys, run_dir="run")
    assert (stopped["stopped_by"], stopped["environment_steps"]) == ("train.early_stop", 0)
    assert "nothing to gain" in capsys.readouterr().out
    assert evaluate("run")["mean_return"] == stopped["untrained"]["mean_return"]
    resumed = resume("run", {"train.total_steps": 100, "eval.every": 40})
    assert (resumed["stopped_by"], resumed["environment_steps"]) == ("train.total_steps", 100)


@pytest.mark.parametrize(
    ("keys", "stops_early"),
    [
        ([], True),
        (["train.total_steps=9"], False),
        (["train.max_minutes=9"], False),
        (["train.total_steps=9", "train.early_stop=true"], True),
    ],
)
def test_a_users_budget_turns_off_a_presets_early_stop(keys, stops_early):
    setup = configure_training("chord_bimanual", "default", None, keys)
    assert setup.train.early_stop is stops_early
