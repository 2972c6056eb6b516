"""What another package's algorithm, logger or policy gets through the hooks alone."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import toy_tasks
from outside_learner import RewardWeighted
from support import close, curves
from unilab_core import UserError, hookimpl, plugins, tasks
from unilab_core.runs import Run
from unilab_core.tasks import configure
from unilab_rl import AlgoCfg, Algorithm, Logger, evaluate, export, resume, train
from unilab_rl.config import TrainSetup
from unilab_rl.policies import NetworkPolicy

OUTSIDE = {"algo.name": "reward_weighted", "train.loggers": ["json_lines"]}


def weights(folder):
    return torch.load(Run.open(folder).checkpoint, weights_only=True)["policy"]["weights"]


def logged(folder):
    return list(map(json.loads, Path(folder, "scalars.jsonl").read_text().splitlines()))


def test_its_algorithm_learns_and_is_evaluated_from_the_checkpoint():
    summary = train("toy", OUTSIDE | {"train.total_steps": 2400}, run_dir="run")
    # The best action, 0.5, earns 0.5 in each of 5 steps, and the zero action half of that.
    assert summary["untrained"]["mean_return"] < 1.5
    assert summary["trained"]["mean_return"] > 2.3
    assert summary["updates"] == 2400 // 4 // 2
    assert evaluate("run")["mean_return"] == summary["trained"]["mean_return"]


def test_its_run_resumes_to_the_weights_of_one_that_never_stopped():
    train("toy", OUTSIDE | {"train.total_steps": 160}, run_dir="whole")
    train("toy", OUTSIDE | {"train.total_steps": 80}, run_dir="halves")  # an episode's end
    halfway = weights("halves")
    resume("halves", {"train.total_steps": 160})
    assert not torch.equal(halfway["0.bias"], weights("halves")["0.bias"])
    torch.testing.assert_close(weights("halves"), weights("whole"), rtol=0, atol=0)
    steps = [line["step"] for line in logged("halves") if "Loss/regression" in line]
    assert steps == list(range(20, 161, 20))


def test_its_logger_hears_what_tensorboard_does():
    train("toy", {"train.loggers": ["json_lines", "tensorboard"]}, run_dir="run")
    drawn = curves("run")
    assert {"Loss/critic", "Eval/mean_return", "Episode/return"} <= drawn.keys()
    for tag, points in drawn.items():
        heard = [(line["step"], line[tag]) for line in logged("run") if tag in line]
        np.testing.assert_allclose(heard, points, rtol=1e-6)


def test_the_console_speaks_though_no_logger_is_listed(capsys):
    train("toy", ["train.loggers=[]", "train.total_steps=8"], run_dir="run")
    assert "Next: unilab-eval run" in capsys.readouterr().out
    assert not curves("run")


@pytest.mark.slow
def test_its_policy_is_exported():
    import onnxruntime

    train("toy", OUTSIDE, run_dir="run")
    session = onnxruntime.InferenceSession(export("run") / "policy.onnx")
    obs, saved = np.float32([[1, 2, 0.5], [0, 4, -1]]), weights("run")
    expected = np.tanh(obs @ saved["0.weight"].numpy().T + saved["0.bias"].numpy())
    close(session.run(None, {"obs": obs})[0], expected)


def test_its_name_alone_sets_a_presets_flash_sac_keys_aside(capsys):
    typed = ["algo.name=reward_weighted", "algo.noise=0.1", "train.collector=process"]
    train("toy", [*typed, "train.total_steps=8"], run_dir="run")
    assert "collects in the training process" in capsys.readouterr().err
    assert yaml.safe_load(Path("run/config.yaml").read_text())["algo"] == {
        "name": "reward_weighted",
        "noise": 0.1,
        "temperature": 0.05,
        "learning_rate": 0.02,
        "steps_per_update": 2,
    }
    assert configure(TrainSetup, "toy", overrides=["algo.name=flash_sac"]).algo.batch_size == 16


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        (["algo.name=flashsac"], "Did you mean 'flash_sac'.*reward_weighted"),
        (["algo.name=reward_weighted", "algo.tau=1"], "Unknown key 'algo.tau'.*algo.noise"),
        (["train.loggers=[json]"], "Unknown logger 'json'.*json_lines, tensorboard"),
    ],
)
def test_a_wrong_name_lists_the_choices_and_leaves_no_folder(typed, message):
    with pytest.raises(UserError, match=message):
        train("toy", typed, run_dir="run")
    assert not Path("run").exists()


def test_an_unfinished_algorithm_is_told_what_it_lacks():
    class Unfinished(Algorithm):
        config = AlgoCfg

    class Plugin:
        @hookimpl
        def unilab_algorithms(self):
            return {"unfinished": Unfinished}

    with plugins.registered(Plugin()), pytest.raises(UserError, match="define __init__, act,"):
        train("toy", ["algo.name=unfinished"])


def test_a_preset_may_choose_the_algorithm_and_a_typed_name_may_choose_back(monkeypatch):
    Path("default.yaml").write_text("algo: {batch_size: 7}")
    Path("other.yaml").write_text("algo: {name: reward_weighted, noise: 0.9}")
    monkeypatch.setattr(tasks, "load_task", lambda name: replace(toy_tasks.toy, presets=Path()))
    assert configure(TrainSetup, "toy", "other").algo.noise == 0.9
    assert configure(TrainSetup, "toy", "other", None, ["algo.name=flash_sac"]).algo.batch_size == 7


@pytest.mark.parametrize(
    ("method", "mistake", "message"),
    [
        (
            "state_dict",
            lambda self: {"best": [np.float64(1)]},
            r"'best'..0. is of type float64",
        ),
        ("update", lambda self, clocks: None, "must `yield`"),
    ],
)
def test_a_mistake_in_an_algorithm_is_named_before_training(method, mistake, message, monkeypatch):
    monkeypatch.setattr(RewardWeighted, method, mistake)
    with pytest.raises(UserError, match=message):
        train("toy", OUTSIDE, run_dir="run")
    assert not Path("run").exists()


def test_evaluating_turns_dropout_off_and_leaves_each_layer_in_its_mode():
    network = torch.nn.Sequential(torch.nn.Dropout(1.0), torch.nn.Identity().eval())
    assert NetworkPolicy(network, {"actor": 1}, 1)({"actor": torch.ones(1, 1)}) == 1
    assert [layer.training for layer in network] == [True, False]


def test_a_logger_that_fails_warns_once_and_the_run_goes_on(capsys):
    class Failing(Logger):
        def log(self, scalars, environment_steps):
            raise ConnectionError("no route")

    class Plugin:
        @hookimpl
        def unilab_loggers(self):
            return {"failing": lambda spec: Failing()}

    with plugins.registered(Plugin()):
        summary = train("toy", {"train.loggers": ["failing", "tensorboard"]}, run_dir="run")
    assert capsys.readouterr().err.count("'failing' failed") == 1
    assert summary["environment_steps"] == curves("run")["Reward/total"][-1][0] == 200


class OtherTrainer:
    """Its checkpoint is the text of the one action that it takes."""

    @hookimpl
    def unilab_policy_loaders(self):
        def load(checkpoint):
            action = float(checkpoint.read_text())
            return lambda obs: 0 * obs["actor"][:, :1] + action

        return {"other": load}


def run_of_another_trainer():
    run = Run.create(Path("run"), configure(TrainSetup, "toy"))
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    Path("run/config.yaml").write_text(yaml.dump(config | {"algo": {"name": "other", "own": 1}}))
    run.checkpoint_path(1).write_text("0.25")


def test_another_trainers_run_is_evaluated_through_its_loader():
    run_of_another_trainer()
    with plugins.registered(OtherTrainer()):
        assert evaluate("run")["mean_return"] == 5 * 0.5 * (1 - 2 * 0.25**2)


@pytest.mark.slow
def test_another_trainers_run_is_exported_through_its_loader():
    import onnxruntime

    run_of_another_trainer()
    with plugins.registered(OtherTrainer()):
        session = onnxruntime.InferenceSession(export("run") / "policy.onnx")
    close(session.run(None, {"obs": np.ones((3, 3), np.float32)})[0], [[0.25]] * 3)
