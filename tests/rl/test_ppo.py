"""PPO's pieces against hand arithmetic, and whole runs: presets, learning, resuming and export."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import tensor

from support import close, curves, saved_state, summary
from unilab_core import UserError, make
from unilab_core.runs import Run
from unilab_core.tasks import configure
from unilab_rl import TaskShape, evaluate, export, resume, train
from unilab_rl.algorithms.mlp import MlpPolicy, MlpPolicyCfg, Normalizer
from unilab_rl.algorithms.ppo import (
    ValueCfg,
    ValueFunction,
    adapt_learning_rate,
    gae,
    gaussian_entropy,
    gaussian_kl,
    gaussian_log_prob,
    surrogate_loss,
    value_loss,
)
from unilab_rl.algorithms.rollout_buffer import RolloutBuffer, gather
from unilab_rl.collection import Collector
from unilab_rl.config import TrainSetup
from unilab_rl.distributed import SINGLE_PROCESS
from unilab_rl.training import loop
from unilab_rl.training.state import TrainingState

pytestmark = pytest.mark.xdist_group("rl_cue")
PPO = ["algo.name=ppo"]
BUILT_IN = ["cartpole", "cartpole_direct", "quadruped_velocity", "legged_velocity", "gymnasium"]


def test_advantages_bootstrap_a_time_out_from_its_final_observation_and_a_failure_not_at_all():
    # Three envs: one goes on, one times out at its second step, and one fails there.
    reward = tensor([[1.0] * 3, [2.0] * 3, [3.0] * 3])
    value = tensor([[1.0] * 3, [2.0] * 3, [4.0] * 3])
    final_value = tensor([[2.0] * 3, [4.0, 10.0, 10.0], [6.0] * 3])
    ended = tensor([[False] * 3, [False, True, True], [False] * 3])
    terminated = ended & tensor([False, False, True])
    # With γ = 0.5 the errors are 1, then 2, 5 or 0, then 2. Each step carries γλ = 0.4 back.
    expected = [[1 + 0.4 * 2.8, 1 + 0.4 * 5, 1], [2 + 0.4 * 2, 5, 0], [2, 2, 2]]
    close(gae(reward, value, final_value, terminated, ended, 0.5, 0.8), expected)


def test_the_surrogate_stops_rewarding_a_change_past_the_clip_but_never_stops_punishing_one():
    log_ratio = tensor([1.5, 0.5, 1.5, 0.5, 1.1]).log().requires_grad_()
    loss = surrogate_loss(log_ratio, tensor([2.0, 2.0, -1.0, -1.0, 1.0]), 0.2)
    close(loss.item(), -(1.2 * 2 + 0.5 * 2 - 1.5 - 0.8 + 1.1) / 5)
    close(torch.autograd.grad(loss, log_ratio)[0], [0, -1 / 5, 1.5 / 5, 0, -1.1 / 5])


def test_the_value_loss_is_the_worse_of_the_clipped_and_the_plain_error():
    value, old, target = tensor([1.0, -1.0, 0.1]), torch.zeros(3), tensor([2.0, 2.0, 0.5])
    close(value_loss(value, old, target, 0.2), (1.8**2 + 3**2 + 0.4**2) / 3)
    close(value_loss(value, old, target, None), (1**2 + 3**2 + 0.4**2) / 3)


def test_the_gaussians_density_entropy_and_divergence():
    log_std, mean = tensor([1.0, 2.0]).log(), torch.zeros(1, 2)
    density = gaussian_log_prob(tensor([[1.0, 4.0]]), mean, log_std)
    close(density, [-(1 + 4) / 2 - math.log(2) - math.log(2 * math.pi)])
    close(gaussian_entropy(log_std), math.log(2) + math.log(2 * math.pi) + 1)
    # From N(0, 1) to N(1, 1) is 1/2. To N(2, 2²) it is ln 2 + (1 + 4)/8 − 1/2.
    kl = gaussian_kl(mean, torch.zeros(2), tensor([[1.0, 2.0]]), log_std)
    close(kl, 0.5 + math.log(2) + 0.125)


@pytest.mark.parametrize(
    ("rate", "kl", "expected"),
    [
        (3e-3, 0.03, 2e-3),
        (3e-3, 0.01, 3e-3),
        (3e-3, 0.004, 4.5e-3),
        (9e-3, 0.0, 1e-2),
        (1.2e-5, 1.0, 1e-5),
        (1e-6, 1.0, 1e-6),
    ],
)
def test_the_learning_rate_follows_the_divergence(rate, kl, expected):
    assert adapt_learning_rate(tensor(rate), tensor(kl), 0.01) == pytest.approx(expected)


def test_a_normalizer_has_the_moments_of_all_that_it_saw():
    normalizer = Normalizer(1)
    normalizer.update(tensor([[2.0], [4.0], [4.0]]), SINGLE_PROCESS)
    normalizer.update(tensor([[[4.0], [5.0], [5.0], [7.0], [9.0]]]), SINGLE_PROCESS)
    close([normalizer.mean, normalizer.variance], [[5], [4]])
    close(normalizer(tensor([[9.02], [1e6]])), [[2], [10]])


def test_new_statistics_of_the_returns_change_no_value():
    torch.manual_seed(0)
    critic, obs = ValueFunction(ValueCfg(hidden=(4,)), 2), torch.randn(5, 2)
    torch.nn.init.normal_(critic.layers.head.weight)
    before = critic(obs).detach()
    critic.update_return_statistics(tensor([[10.0, 30.0]]), SINGLE_PROCESS)
    close(critic(obs).detach(), before)
    close(critic.normalize(tensor([30.01])), [1])


def test_a_history_is_oldest_first_and_zero_before_its_episode():
    cfg = MlpPolicyCfg(hidden=(), history=3)
    network = MlpPolicy(cfg, TaskShape({"actor": 1}, 1, 1.0)).requires_grad_(False)
    network.layers.head.weight.copy_(tensor([[100.0, 10.0, 1.0]]))
    obs, ended = torch.arange(1.0, 7).view(6, 1, 1), torch.arange(6).view(6, 1) == 3
    actions = network.unroll(obs, torch.zeros(1, 2), ended)
    assert actions.flatten().tolist() == [1, 12, 123, 234, 5, 56]


def test_a_buffers_sequences_run_from_its_oldest_step_across_the_wrap():
    buffer = RolloutBuffer(4, 2, {"label": ()}, torch.device("cpu"), "")
    for step in range(6):
        buffer.add(label=tensor([step, step + 10]), ended=tensor([False, False]))
    buffer.end_episodes()
    indices = buffer.sequence_indices(tensor([0, 1]), tensor([0, 1]), 3)
    assert gather(buffer["label"], indices).T.tolist() == [[2, 3, 4], [13, 14, 15]]
    assert gather(buffer["ended"], indices).T.tolist() == [[False] * 3, [False, False, True]]


def after_one_rollout(*overrides, prepare=lambda algorithm: None):
    one_step = ["algo.name=ppo", "algo.epochs=1", "algo.minibatches=1", "algo.target_kl=null"]
    one_step += overrides
    setup = configure(TrainSetup, "toy", overrides=one_step)
    state = TrainingState(setup, Collector(setup))
    with torch.no_grad():
        prepare(state.algorithm)
    loop.begin(state)
    while not state.clocks.updates:
        loop.iterate(state)
    return state


def test_a_whole_update_values_the_observation_at_which_an_episode_timed_out():
    def value_is_the_episodes_step(algorithm):
        algorithm.critic.layers.head.weight.copy_(tensor([[0.0, 1.0, 0.0, 0.0]]))

    state = after_one_rollout(
        "task.episode_steps=2",
        "algo.rollout_steps=3",
        "algo.spread_time_outs=false",
        "algo.initial_std=1e-6",
        "algo.gamma=0.5",
        "algo.gae_lambda=1",
        "algo.critic={hidden: [], normalize_returns: false}",
        prepare=value_is_the_episodes_step,
    )
    # The zero action earns 0.25. The steps go 0 → 1, 1 → 2 (a time-out) and 0 → 1, so the errors
    # are 0.75, 0.25 + 1 − 1 and 0.75, and the first advantage gains half of the second.
    close(state.losses["value"], (0.875**2 + 0.25**2 + 0.75**2) / 3)
    close(state.losses["surrogate"], 0)  # advantages are centred, and no ratio has moved


@pytest.mark.parametrize("memory", ["history=1", "history=3", "recurrent=true"])
def test_an_update_starts_from_the_very_policy_that_acted(memory):
    def with_an_opinion(algorithm):
        algorithm.policy.layers.head.weight.fill_(1)

    state = after_one_rollout(f"algo.actor.{memory}", prepare=with_an_opinion)
    close(state.losses["kl"], 0, 1e-9)


def test_it_learns_a_reward_that_comes_late():
    small = ["algo.actor.hidden=[16]", "algo.critic.hidden=[16]", "algo.rollout_steps=10"]
    result = train("delayed", [*PPO, *small, "env.num_envs=32", "train.total_steps=6400"])
    # Agreeing with all ten cues earns 9 − 2.5, and the greedy choice as much below zero.
    assert result["untrained"]["mean_return"] == 0
    assert result["trained"]["mean_return"] > 6


@pytest.mark.parametrize(
    ("actor", "least", "most"),
    [
        ("history=1", 0.5, 2),  # the first step's cue, and then guesses
        ("history=4", 3.6, 4),
        ("recurrent=true", 3.6, 4),
        ("group=critic", 3.6, 4),
    ],
)
def test_only_a_history_a_gru_or_privileged_input_keeps_a_cue(actor, least, most, copy_of_run):
    trained = summary(copy_of_run("cue", [*PPO, f"algo.actor.{actor}"]))["trained"]
    assert least < trained["mean_return"] <= most
    assert evaluate("run")["mean_return"] == trained["mean_return"]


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
    assert "collects in the training process" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        (["algo.actor.group=critik"], "algo.actor.group: .*Did you mean 'critic'"),
        (["algo.actor.history=2", "algo.actor.recurrent=true"], "history or a recurrent"),
        (["algo.minibatches=29"], "28 transition.*Lower algo.minibatches"),
        (["algo.rollout_steps=1e7", "env.num_envs=60000"], "needs at least .* algo.rollout_steps"),
        (["algo.tau=0.1"], "Unknown key 'algo.tau'"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_folder(typed, message):
    with pytest.raises(UserError, match=message):
        train("toy", [*PPO, *typed], run_dir="run")
    assert not Path("run").exists()


def test_a_loaded_policy_forgets_only_the_envs_that_it_is_told_to(copy_of_run):
    copy_of_run("cue", [*PPO, "algo.actor.history=4"])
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
def test_its_export_carries_its_state_and_solves_the_task(actor, group, state_size, copy_of_run):
    import onnxruntime

    copy_of_run("cue", [*PPO, f"algo.actor.{actor}"])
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
