"""PPO's pieces against numbers worked out by hand."""

import math

import pytest
import torch
from torch import tensor

from support import close
from unilab_core.tasks import configure
from unilab_rl import TaskShape
from unilab_rl.algorithms.perceptron.config import PerceptronCfg
from unilab_rl.algorithms.perceptron.network import Perceptron
from unilab_rl.algorithms.perceptron.normalizer import Normalizer
from unilab_rl.algorithms.perceptron.tape import Tape, gather
from unilab_rl.algorithms.ppo import losses
from unilab_rl.algorithms.ppo.config import ValueCfg
from unilab_rl.algorithms.ppo.critic import Critic
from unilab_rl.collection.collector import Collector
from unilab_rl.config import TrainSetup
from unilab_rl.machine.ranks import ALONE
from unilab_rl.training import loop
from unilab_rl.training.state import TrainingState


def test_advantages_bootstrap_a_time_out_from_its_final_observation_and_a_failure_not_at_all():
    # Three worlds: one goes on, one times out at its second step, and one fails there.
    reward = tensor([[1.0] * 3, [2.0] * 3, [3.0] * 3])
    value = tensor([[1.0] * 3, [2.0] * 3, [4.0] * 3])
    final_value = tensor([[2.0] * 3, [4.0, 10.0, 10.0], [6.0] * 3])
    ended = tensor([[False] * 3, [False, True, True], [False] * 3])
    terminated = ended & tensor([False, False, True])
    # With γ = 0.5 the errors are 1, then 2, 5 or 0, then 2. Each step carries γλ = 0.4 back.
    expected = [[1 + 0.4 * 2.8, 1 + 0.4 * 5, 1], [2 + 0.4 * 2, 5, 0], [2, 2, 2]]
    close(losses.advantages(reward, value, final_value, terminated, ended, 0.5, 0.8), expected)


def test_the_surrogate_stops_rewarding_a_change_past_the_clip_but_never_stops_punishing_one():
    log_ratio = tensor([1.5, 0.5, 1.5, 0.5, 1.1]).log().requires_grad_()
    loss = losses.surrogate_loss(log_ratio, tensor([2.0, 2.0, -1.0, -1.0, 1.0]), 0.2)
    close(loss.item(), -(1.2 * 2 + 0.5 * 2 - 1.5 - 0.8 + 1.1) / 5)
    close(torch.autograd.grad(loss, log_ratio)[0], [0, -1 / 5, 1.5 / 5, 0, -1.1 / 5])


def test_the_value_loss_is_the_worse_of_the_clipped_and_the_plain_error():
    value, old, target = tensor([1.0, -1.0, 0.1]), torch.zeros(3), tensor([2.0, 2.0, 0.5])
    close(losses.value_loss(value, old, target, 0.2), (1.8**2 + 3**2 + 0.4**2) / 3)
    close(losses.value_loss(value, old, target, None), (1**2 + 3**2 + 0.4**2) / 3)


def test_the_gaussians_density_entropy_and_divergence():
    log_std, mean = tensor([1.0, 2.0]).log(), torch.zeros(1, 2)
    density = losses.log_density(tensor([[1.0, 4.0]]), mean, log_std)
    close(density, [-(1 + 4) / 2 - math.log(2) - math.log(2 * math.pi)])
    close(losses.entropy(log_std), math.log(2) + math.log(2 * math.pi) + 1)
    # From N(0, 1) to N(1, 1) is 1/2. To N(2, 2²) it is ln 2 + (1 + 4)/8 − 1/2.
    kl = losses.mean_kl(mean, torch.zeros(2), tensor([[1.0, 2.0]]), log_std)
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
    assert losses.adapted_rate(tensor(rate), tensor(kl), 0.01) == pytest.approx(expected)


def test_a_normalizer_has_the_moments_of_all_that_it_saw():
    normalizer = Normalizer(1)
    normalizer.observe(tensor([[2.0], [4.0], [4.0]]), ALONE)
    normalizer.observe(tensor([[[4.0], [5.0], [5.0], [7.0], [9.0]]]), ALONE)
    close([normalizer.mean, normalizer.variance], [[5], [4]])
    close(normalizer(tensor([[9.02], [1e6]])), [[2], [10]])


def test_new_statistics_of_the_returns_change_no_value():
    torch.manual_seed(0)
    critic, obs = Critic(ValueCfg(hidden=(4,)), 2), torch.randn(5, 2)
    torch.nn.init.normal_(critic.layers.head.weight)
    before = critic(obs).detach()
    critic.follow(tensor([[10.0, 30.0]]), ALONE)
    close(critic(obs).detach(), before)
    close(critic.standardized(tensor([30.01])), [1])


def test_a_history_is_oldest_first_and_zero_before_its_episode():
    cfg = PerceptronCfg(hidden=(), history=3)
    network = Perceptron(cfg, TaskShape({"actor": 1}, 1, 1.0)).requires_grad_(False)
    network.layers.head.weight.copy_(tensor([[100.0, 10.0, 1.0]]))
    obs, ended = torch.arange(1.0, 7).view(6, 1, 1), torch.arange(6).view(6, 1) == 3
    actions = network.unroll(obs, torch.zeros(1, 2), ended)
    assert actions.flatten().tolist() == [1, 12, 123, 234, 5, 56]


def test_a_tapes_windows_run_from_its_oldest_step_across_the_wrap():
    tape = Tape(4, 2, {"label": ()}, torch.device("cpu"), "")
    for step in range(6):
        tape.add(label=tensor([step, step + 10]), ended=tensor([False, False]))
    tape.cut()
    places = tape.windows(tensor([0, 1]), tensor([0, 1]), 3)
    assert gather(tape["label"], places).T.tolist() == [[2, 3, 4], [13, 14, 15]]
    assert gather(tape["ended"], places).T.tolist() == [[False] * 3, [False, False, True]]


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
