"""A checkpoint is refused where the run no longer matches its signature."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from support import ROOT, summary
from toy_tasks import Toy
from unilab_classic.cartpole import common, manager
from unilab_core import UserError, make, mdp
from unilab_core.managers import ActionTerm, ObservationGroup, ObservationTerm
from unilab_core.runs import Run
from unilab_rl import evaluate, export, resume, train
from unilab_viz.playing import Checkpoints

TINY = {"train.total_steps": 8, "env.num_envs": 2, "eval.episodes": 2, "eval.max_steps": 2}


def describing(monkeypatch, **entries):
    monkeypatch.setattr(Toy, "describe", lambda env: super(Toy, env).describe() | entries)


def play(run):
    return Checkpoints(Run.open(run), make("cartpole", {"env.mode": "play"}), following=False)


def test_swapped_terms_and_a_halved_scale_are_named(monkeypatch):
    train("cartpole", {**TINY, "train.collector": "inline"}, run_dir="run")
    force, as_trained = common.MAX_FORCE, manager.without_rewards

    def swapped():
        cfg = as_trained()
        terms = dict(reversed(cfg.observations["actor"].terms.items()))
        return replace(cfg, observations={"actor": ObservationGroup(terms)})

    monkeypatch.setattr(manager, "without_rewards", swapped)
    monkeypatch.setattr(common, "MAX_FORCE", force / 2)
    for command in (evaluate, export, resume, play):
        with pytest.raises(UserError) as refused:
            command("run")
        said = str(refused.value)
        assert 'was ["cart_pos", "pole_direction", "joint_vel"], and is now ["joint_vel"' in said
        assert f"actions.push.scale was [{force:.1f}], and is now [{force / 2:.1f}]" in said
    assert not Path("run/export").exists()


def test_a_change_around_the_policy_may_be_evaluated_but_not_exported(monkeypatch, capsys):
    describing(monkeypatch, physics_dt=0.01)
    train("toy", TINY, run_dir="run")
    describing(monkeypatch, physics_dt=0.02)
    assert evaluate("run")["mean_length"] == 2
    assert "physics_dt was 0.01, and is now 0.02" in capsys.readouterr().err
    for command in (export, resume):
        with pytest.raises(UserError, match="physics_dt"):
            command("run")


def test_a_longer_description_and_other_rounding_are_no_change(monkeypatch, capsys):
    describing(monkeypatch, gains=torch.tensor([1.0, torch.nan]))
    train("toy", TINY, run_dir="run")
    describing(monkeypatch, gains=[1 + 1e-9, float("nan")], added_later=1)
    assert resume("run", {"train.total_steps": 12})["environment_steps"] == 12
    assert not capsys.readouterr().err


def test_another_function_or_parameter_under_the_same_name_is_named(monkeypatch):
    def observing(term):
        def cfg():
            return replace(as_written(), observations={"actor": ObservationGroup({"seen": term})})

        monkeypatch.setattr(manager, "without_rewards", cfg)

    def column(runtime, index):
        return runtime.scene["cartpole"].joints().pos[:, index]

    as_written, pole = manager.without_rewards, {"entity": "cartpole", "joints": "slider"}
    for name, then, now, said in (
        ("a", (mdp.joint_pos, pole), (mdp.joint_vel, pole), 'function was "joint_pos"'),
        ("b", (column, {"index": 0}), (column, {"index": 1}), "params.index was 0, and is now 1"),
    ):
        observing(ObservationTerm(*then))
        train("cartpole", {**TINY, "train.collector": "inline"}, run_dir=name)
        observing(ObservationTerm(*now))
        with pytest.raises(UserError, match=said):
            export(name)


def test_a_set_in_another_order_is_no_change_but_an_added_key_is(copy_of_run):
    copy_of_run("toy", TINY)
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    config["task"]["tags"].reverse()
    Path("run/config.yaml").write_text(yaml.safe_dump(config))
    assert evaluate("run")["mean_length"] == 2
    config["env"]["sim"] = {"iterations": 1}
    Path("run/config.yaml").write_text(yaml.safe_dump(config))
    with pytest.raises(UserError, match=r"env\.sim\.iterations was absent"):
        resume("run")


def test_an_unusual_description_trains_and_its_run_can_be_copied(monkeypatch):
    def describe(env):
        odd = {"actions": ["push"], "by_id": {np.int64(1): object()}, "file": env.cfg.notes}
        return super(Toy, env).describe() | odd

    monkeypatch.setattr(Toy, "describe", describe)
    Path("notes.txt").touch()
    train("toy", {**TINY, "task.notes": "notes.txt"}, run_dir="run")
    copy = shutil.copytree("run", Path("copy").absolute())
    assert resume(copy, {"train.total_steps": 12})["environment_steps"] == 12


def test_the_critics_observations_matter_only_to_a_resume(monkeypatch, copy_of_run):
    actor = [{"name": "actor", "size": 3}]
    copy_of_run("toy", TINY)
    describing(monkeypatch, observations={"actor": actor, "critic": [{"name": "new", "size": 4}]})
    assert evaluate("run")["mean_length"] == 2
    with pytest.raises(UserError, match=r"observations\.critic"):
        resume("run")


def test_a_config_that_was_cut_or_edited_is_checked_against_the_checkpoint():
    train("toy", {**TINY, "algo.gamma": 0.5}, run_dir="run")
    config = Path("run/config.yaml")
    whole = config.read_text()
    config.write_text(whole[: whole.index("  gamma")])
    with pytest.raises(UserError, match=r"gamma was 0.5, and is now 0.99(.|\n)*n_step was 3"):
        resume("run")
    config.write_text(whole.replace("width: 8", "width: 16", 1))
    with pytest.raises(UserError, match=r"algo\.actor\.width was 8, and is now 16"):
        resume("run")
    config.write_text(whole.replace("episode_steps: 5", "episode_steps: 6"))
    with pytest.raises(UserError, match=r"task\.episode_steps was 5"):
        evaluate("run")
    config.write_text(whole.replace("total_steps: 8", "total_steps: 12"))
    assert resume("run")["environment_steps"] == 12


@pytest.mark.parametrize(("damage", "message"), [("cut", "cut short"), ("width", "does not fit")])
def test_a_checkpoint_with_no_signature_gets_the_checks_that_are_possible(damage, message):
    shutil.copytree(ROOT / "tests/stored/version_1", "run")
    whole = Path("run/config.yaml").read_text()
    edited = whole.replace("blocks: 1", "blocks: 2", 1)
    Path("run/config.yaml").write_text(
        whole[: whole.index("  gamma")] if damage == "cut" else edited
    )
    with pytest.raises(UserError, match=message):
        resume("run")


def test_random_states_of_another_device_resume(copy_of_run):
    copy_of_run("toy", TINY)
    path = Run.open("run").checkpoint
    saved, of_cuda = torch.load(path), torch.arange(16, dtype=torch.uint8)
    saved["ranks"] = [{"rng": of_cuda, "collector": {"rng": of_cuda, "env": {"rng": of_cuda}}}]
    torch.save(saved, path)
    assert resume("run", {"train.total_steps": 12})["environment_steps"] == 12


def test_an_override_does_not_switch_off_an_exports_check(monkeypatch):
    train("cartpole", {**TINY, "train.collector": "inline"}, run_dir="run")
    as_trained = manager.without_rewards

    def delayed():
        cfg = as_trained()
        terms = {k: replace(term, delay=1) for k, term in cfg.observations["actor"].terms.items()}
        return replace(cfg, observations={"actor": ObservationGroup(terms)})

    monkeypatch.setattr(manager, "without_rewards", delayed)
    with pytest.raises(UserError, match="delay"):
        export("run", overrides=["env.threads=1"])


def test_a_changed_parameter_of_a_tasks_own_action_is_refused(monkeypatch):
    class Push(mdp.JointEffortAction):
        def __init__(self, runtime, gear):
            cartpole = runtime.scene["cartpole"]
            super().__init__(runtime, cartpole, 1.0, cartpole.joints("slider"))

    def geared(gear, plain=manager.without_rewards):
        return lambda: replace(plain(), actions={"push": ActionTerm(Push, {"gear": gear})})

    monkeypatch.setattr(manager, "without_rewards", geared(2))
    train("cartpole", {**TINY, "train.collector": "inline"}, run_dir="run")
    monkeypatch.setattr(manager, "without_rewards", geared(3))
    with pytest.raises(UserError, match=r"params\.gear was 2, and is now 3"):
        export("run")


def test_a_run_that_mostly_diverges_stops_and_names_the_term(monkeypatch):
    monkeypatch.setattr(manager, "balance", lambda runtime, entity: torch.full((2,), torch.nan))
    keys = {
        **TINY,
        "train.total_steps": 100_000,
        "train.log_every": 20,
        "train.collector": "inline",
    }
    with pytest.raises(UserError, match=r"went non-finite, in rewards\.balance"):
        train("cartpole", keys, run_dir="run")
    assert summary("run")["training_divergence"]["rate"] > 0.9


def test_a_checkpoint_without_the_reward_scales_weights_resumes(copy_of_run):
    path = Run.open(copy_of_run("toy", TINY)).checkpoint
    saved = torch.load(path)
    del saved["algorithm"]["memory"]["scale_weights"]
    torch.save(saved, path)
    assert resume("run", {"train.total_steps": 12})["environment_steps"] == 12
