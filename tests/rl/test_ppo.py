"""PPO through the trainer: presets, learning, memory, resuming and export."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from support import close, curves, saved_state
from unilab_core import UserError, make
from unilab_core.runs import Run
from unilab_core.tasks import configure
from unilab_rl import evaluate, export, resume, train
from unilab_rl.config import TrainSetup

PPO = ["algo.name=ppo"]
BUILT_IN = ["cartpole", "cartpole_direct", "quadruped_velocity", "legged_velocity", "gymnasium"]


def test_it_learns_a_reward_that_comes_late():
    small = ["algo.actor.hidden=[16]", "algo.critic.hidden=[16]", "algo.rollout_steps=10"]
    summary = train("delayed", [*PPO, *small, "env.num_envs=32", "train.total_steps=6400"])
    # Agreeing with all ten cues earns 9 − 2.5, and the greedy choice as much below zero.
    assert summary["untrained"]["mean_return"] == 0
    assert summary["trained"]["mean_return"] > 6


@pytest.mark.parametrize(
    ("actor", "least", "most"),
    [
        ("history=1", 0.5, 2),  # the first step's cue, and then guesses
        ("history=4", 3.6, 4),
        ("recurrent=true", 3.6, 4),
        ("group=critic", 3.6, 4),
    ],
)
def test_only_a_memory_or_a_privilege_keeps_a_cue(actor, least, most):
    summary = train("cue", [*PPO, f"algo.actor.{actor}"], run_dir="run")
    assert least < summary["trained"]["mean_return"] <= most
    assert evaluate("run")["mean_return"] == summary["trained"]["mean_return"]


@pytest.mark.parametrize("memory", ["history=1", "recurrent=true"])
def test_a_run_stopped_inside_a_rollout_resumes_to_the_same_bits(memory):
    # Resuming starts new episodes, so the stop is at an episode's end: step 10 of 7-step rollouts.
    settings = [*PPO, f"algo.actor.{memory}", "algo.spread_time_outs=false", "task.clock=false"]
    train("toy", [*settings, "train.total_steps=120"], run_dir="whole")
    train("toy", [*settings, "train.total_steps=40"], run_dir="halves")
    halfway = saved_state("halves")
    assert resume("halves", ["train.total_steps=120"])["updates"] == 30 // 7
    assert not torch.equal(halfway["log_std"], saved_state("halves")["log_std"])
    torch.testing.assert_close(saved_state("halves"), saved_state("whole"), rtol=0, atol=0)


def test_a_killed_run_starts_a_new_rollout():
    train("toy", [*PPO, "train.total_steps=40", "train.save_replay=false"], run_dir="run")
    assert resume("run", ["train.total_steps=64"])["updates"] == 1
    assert resume("run", ["train.total_steps=68"])["updates"] == 1
    assert resume("run", ["train.total_steps=96"])["updates"] == 2


def test_only_the_first_episodes_are_cut_short():
    long = ["task.episode_steps=20", "env.num_envs=50", "train.total_steps=3000"]
    train("toy", [*PPO, *long, "train.log_every=1000"], run_dir="run")
    first, *later = (length for _, length in curves("run")["Episode/length"])
    assert 8 < first < 13
    assert later == [20, 20]


def test_a_tasks_own_settings_for_it_apply_over_an_implied_preset_and_under_what_is_typed():
    def setup(*typed):
        return configure(TrainSetup, "legged_velocity", overrides=["task.terrain=rough", *typed])

    assert (setup().train.collector, setup().train.total_steps) == ("process", 3_000_000)
    assert (setup(*PPO).train.collector, setup(*PPO).env.num_envs) == ("inline", 256)
    assert setup(*PPO).train.total_steps > 3_000_000
    assert setup(*PPO, "train.total_steps=5").train.total_steps == 5


def test_a_preset_that_is_named_keeps_its_budget():
    setup = configure(TrainSetup, "chord_bimanual", "hard", overrides=PPO)
    assert (setup.train.total_steps, setup.algo.initial_std) == (750_000, 0.1)


def test_one_gradient_step_cannot_adapt_its_rate():
    with pytest.raises(UserError, match=r"algo\.target_kl=null"):
        train("toy", [*PPO, "algo.epochs=1", "algo.minibatches=1"])


@pytest.mark.slow
@pytest.mark.parametrize("task", [*BUILT_IN, "chord_bimanual"])
def test_its_name_is_enough_on_every_built_in_task(task, capsys):
    brief = ["env.num_envs=4", "algo.rollout_steps=4", "train.total_steps=32", "eval.max_steps=3"]
    unplanned = ["task.plan=false"] if task == "chord_bimanual" else []
    assert train(task, [*PPO, *brief, *unplanned, "eval.episodes=1"])["updates"] == 2
    assert "acts only inline" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        (["algo.actor.group=critik"], "algo.actor.group: .*Did you mean 'critic'"),
        (["algo.actor.history=2", "algo.actor.recurrent=true"], "history or a recurrent"),
        (["algo.minibatches=29"], "28 transition.*Lower algo.minibatches"),
        (["algo.rollout_steps=1e7", "env.num_envs=60000"], "needs about .* algo.rollout_steps"),
        (["algo.tau=0.1"], "Unknown key 'algo.tau'"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_folder(typed, message):
    with pytest.raises(UserError, match=message):
        train("toy", [*PPO, *typed], run_dir="run")
    assert not Path("run").exists()


def test_a_loaded_policy_forgets_only_the_worlds_that_it_is_told_to():
    train("cue", [*PPO, "algo.actor.history=4"], run_dir="run")
    policy, later = Run.open("run").load_policy(), {"actor": torch.tensor([[0, 0.25]] * 2)}
    blank = policy(later)[1]
    policy.forget()
    policy({"actor": torch.tensor([[-1.0, 0]] * 2)})
    policy.forget(torch.tensor([False, True]))
    remembering, forgetful = policy(later)
    assert remembering < -0.9
    assert forgetful == blank > -0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    ("actor", "group", "state_size"),
    [("recurrent=true", "actor", 8), ("history=4", "actor", 6), ("group=critic", "critic", 0)],
)
def test_its_export_carries_its_state_and_solves_the_task(actor, group, state_size):
    import onnxruntime

    train("cue", [*PPO, f"algo.actor.{actor}"], run_dir="run")
    folder = export("run")
    metadata = json.loads((folder / "metadata.json").read_bytes())
    assert (metadata["observation_group"], metadata["state_size"]) == (group, state_size)
    session, policy = (
        onnxruntime.InferenceSession(folder / "policy.onnx"),
        Run.open("run").load_policy(),
    )
    env, total = make("cue", {"env.num_envs": 5}), 0
    obs, memory = env.reset().obs, [np.zeros((5, state_size), np.float32)] * bool(state_size)
    for _ in range(4):
        inputs = dict(zip(["obs", "state"], [obs[group].numpy(), *memory], strict=False))
        action, *memory = session.run(["action", "next_state"][: len(inputs)], inputs)
        close(action, policy(obs))
        state = env.step(action)
        obs, total = state.obs, total + state.reward
    assert total.min() > 3.4
