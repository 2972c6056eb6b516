"""Changing a task's terms from its config."""

import sys

import pytest
import torch

from unilab_core import EnvCfg, ManagerEnvCfg, Setup, UserError, make, tasks
from unilab_core.cli import list_tasks
from unilab_core.config import merge
from unilab_core.managers import RewardTerm
from unilab_core.managers.overrides import apply_overrides
from unilab_core.runs import Run
from unilab_core.sim import Entity, Joints, SceneCfg

QUADRUPED = "quadruped_velocity"


def quadruped(*overrides):
    return make(QUADRUPED, ["env.num_envs=1", *overrides])


def test_every_kind_of_term_changes_and_the_task_itself_does_not():
    with quadruped(
        "env.rewards.alive.weight=1e-3",
        "env.rewards.lin_vel.params.std=1e-1",
        "env.events.push.when=[1,2]",
        "env.events.pose.when=startup",
        "env.events.mass.params.scale.1=1.5",
        "env.commands.velocity.params.forward=[2,2]",
        "env.curricula.ranges.params.start=0.25",
        "env.actions.joints.params.scale=0.1",
        "env.terminations.tipped.params.angle=2",
        "env.metrics.lin_vel_error.reduce=max",
        "env.observations.actor.gravity.history=3",
    ) as env:
        env.reset()
        info = env.step(torch.zeros(1, 12)).info
        cfg = env.runtime.cfg
        assert info["reward_weights"][0] == pytest.approx(0.001)
        assert env.runtime.commands["velocity"].value[0, 0] == 0.25 * 2
        assert env.describe()["actions"][0]["scale"] == pytest.approx([0.1] * 12)
        assert cfg.rewards["lin_vel"].params["std"] == 0.1
        assert (cfg.events["push"].when, cfg.events["pose"].when) == ((1, 2), "startup")
        assert cfg.events["mass"].params["scale"] == (0.8, 1.5)
        assert cfg.terminations["tipped"].params["angle"] == 2
        assert cfg.metrics["lin_vel_error"].reduce == "max"
        with quadruped() as plain:
            assert plain.runtime.cfg.rewards["alive"].weight == 8
            assert env.observation_sizes["actor"] == plain.observation_sizes["actor"] + 2 * 3


def own_term(runtime, entity: Entity, joints: Joints, label="a", gain=1, span=(0.0, 1.0), hook=len):
    """Half annotated, as a user's might be."""


def own_params(*overrides):
    cfg = ManagerEnvCfg(scene=SceneCfg({}), rewards={"own": RewardTerm(own_term, weight=1)})
    env = EnvCfg.parse(merge([[f"rewards.own.params.{item}" for item in overrides]]))
    assert EnvCfg.parse(env.model_dump(mode="json")) == env
    return apply_overrides(cfg, env).rewards["own"].params


def test_text_takes_the_type_of_the_annotation_or_else_of_the_present_value():
    params = own_params("entity=007", "joints=[no,1.10,3]", "label=5", "gain=1e-3", "span=[-1,1]")
    assert params == {
        "entity": "007",
        "joints": ["no", "1.10", "3"],
        "label": "5",
        "gain": 0.001,
        "span": (-1.0, 1.0),
    }
    assert own_params("joints=[FR]*_hip") == {"joints": "[FR]*_hip"}
    with pytest.raises(UserError, match="only code can give"):
        own_params("hook=os.system")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("env.rewards.alve.weight=1", "Unknown term 'alve'. Did you mean 'alive'.*action_rate"),
        ("env.rewards.alive.wieght=1", "Unknown field 'wieght'.*params, weight"),
        ("env.rewards.lin_vel.std=1", "The parameter is env.rewards.lin_vel.params.std"),
        ("env.events.push.params.mask=1", "Unknown parameter 'mask'.*Choices: entity, x, y"),
        ("env.observations.actr.gravity.noise=1", "Unknown group 'actr'.*actor, critic"),
        ("env.rewards.alive=1", "is a section"),
        ("env.rewards.alive.weight=much", "weight takes float, not 'much'"),
        ("env.events.push.params.x=3", r"x takes tuple\[float, float\]"),
        ("env.rewards.alive.func=os.system", "never names code"),
        ("env.actions.joints.action=chord_residual", "never names code"),
        ("env.curricula.range.params.start=1", "Did you mean 'ranges'"),
    ],
)
@pytest.mark.parametrize("mode", ["train", "eval"])
def test_a_mistake_lists_the_choices(override, message, mode):
    with pytest.raises(UserError, match=message):
        quadruped(override, f"env.mode={mode}")


def test_a_run_keeps_its_changes_and_evaluates_without_the_terms_of_training(tmp_path):
    changes = ["env.curricula.ranges.params.steps=1e3", "env.rewards.tilt.weight=-2.50"]
    run = Run.create(tmp_path, tasks.configure(Setup, QUADRUPED, overrides=changes))
    assert "weight: -2.5\n" in (tmp_path / "config.yaml").read_text()
    with tasks.build(run.setup(Setup, ["env.num_envs=1"])) as env:
        assert env.runtime.cfg.curricula["ranges"].params["steps"] == 1000
    with tasks.build(run.setup(Setup, ["env.num_envs=1", "env.mode=eval"])) as env:
        assert env.runtime.cfg.rewards["tilt"].weight == -2.5
    with pytest.raises(UserError, match="Unknown parameter 'step'"):
        quadruped("env.mode=eval", "env.curricula.ranges.params.step=1")


def test_a_curriculum_cannot_take_a_weight_back(capsys):
    with quadruped("env.rewards.alive.weight=3") as env:
        env.runtime.rewards.set_weight("alive", 5)
        env.runtime.rewards.set_weight("fall", -7)
        assert env.runtime.rewards.weights[:2].tolist() == [3, -7]
    assert "env.rewards.alive.weight=3 holds" in capsys.readouterr().err


def test_a_task_without_terms_refuses_changes():
    with pytest.raises(UserError, match=r"env\.rewards\.alive: this task has no terms"):
        make("cartpole_direct", ["env.rewards.alive.weight=1"])


def test_the_listed_terms_can_be_typed_back(monkeypatch, capsys):
    words = ["unilab-tasks", QUADRUPED, "--terms", "env.rewards.tilt.weight=-3"]
    monkeypatch.setattr(sys, "argv", words)
    list_tasks()
    listed = capsys.readouterr().out
    keys = [line.strip() for line in listed.splitlines() if "=" in line]
    assert {"env.rewards.tilt.weight=-3.0", "env.rewards.lin_vel.params.std=0.3"} <= set(keys)
    with quadruped(*keys) as env:
        assert env.runtime.cfg.rewards["action_rate"].weight == -0.1
        assert env.runtime.cfg.events["push"].when == (2, 5)


@pytest.mark.slow
def test_chords_stages_leave_a_weight_and_its_evaluation_leaves_the_terms_of_training(capsys):
    keys = ["env.num_envs=1", "task.plan=false", "env.rewards.object_position.weight=0.5"]
    keys.append("env.terminations.wrist_strayed.params.way.limit=0.3")
    keys.append("task.stages=[{start: 0}, {start: 100, reward_weights: {object_position: 2}}]")
    with make("chord_bimanual", keys) as env:
        env.update_curriculum(10**9)
        rewards = env.runtime.rewards
        assert rewards.weights[rewards.names.index("object_position")] == 0.5
        assert env.runtime.cfg.terminations["wrist_strayed"].params["way"].limit == 0.3
    with make("chord_bimanual", [*keys, "env.mode=eval"]) as env:
        assert "wrist_strayed" not in env.runtime.cfg.terminations
    assert "env.rewards.object_position.weight=0.5 holds" in capsys.readouterr().err
