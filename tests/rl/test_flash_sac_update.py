"""FlashSAC's whole update: worked out by hand, and against four recorded from the official code.

In the hand-worked update the actor is a mean and a log standard deviation. A critic has atoms at
−1, 0 and 1, and its logits are its bias, plus the action on the last.
"""

import math
import re

import numpy as np
import pytest
import torch
from torch import nn

from support import close
from unilab_core import hookimpl, plugins
from unilab_rl import evaluate, train
from unilab_rl.algorithms.flash_sac import learner as learner_module
from unilab_rl.algorithms.flash_sac.config import FlashSacCfg
from unilab_rl.algorithms.flash_sac.learner import Batch, Learner, Sizes
from unilab_rl.algorithms.flash_sac.networks import Critics

MEAN, STD, ALPHA, RATE, TAU, TARGET_STD = 0.2, 0.5, 0.1, 0.01, 0.25, 0.15
BIASES = [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]  # the second critic is the pessimist
ACTION, REWARD, DISCOUNT = -0.4, 0.3, 0.5
NOISE, NEXT_NOISE = 0.6, -1.0

CFG = {"actor": {"width": 8}, "critic": {"width": 16}, "batch_size": 32, "final_lr_ratio": 1}


class Constant(nn.Module):
    def __init__(self, spec):
        super().__init__()
        self.mean = nn.Parameter(torch.tensor(MEAN))
        self.log_std = nn.Parameter(torch.tensor(math.log(STD)))

    def forward(self, obs):
        return self.mean.expand(len(obs), 1), self.log_std.expand(len(obs), 1)

    @staticmethod
    @hookimpl
    def unilab_actors():
        return {"constant": Constant}


class PlainCritics(Critics):
    def __init__(self, cfg, inputs):
        super().__init__(cfg)
        self.bias = nn.Parameter(torch.tensor(BIASES))

    def forward(self, inputs, rows=slice(None)):
        return self.bias[:, :, None] + torch.tensor([0, 0, 1.0])[:, None] * inputs[rows, -1]


def probabilities(critic, action):
    low, middle, high = BIASES[critic]
    weights = [math.exp(low), math.exp(middle), math.exp(high + action)]
    return [weight / sum(weights) for weight in weights]


def sample(mean, std, noise):
    """The squashed action, and its log density by the change of variables."""
    action = math.tanh(mean + std * noise)
    density = math.exp(-(noise**2) / 2) / (std * math.sqrt(2 * math.pi))
    return action, math.log(density / (1 - action**2))


def actor_loss(mean, log_std):
    action, log_density = sample(mean, math.exp(log_std), NOISE)
    low, _, high = probabilities(1, action)
    return ALPHA * log_density - (high - low)


@pytest.fixture
def updated(monkeypatch):
    monkeypatch.setattr(learner_module, "build_critics", PlainCritics)
    cfg = {
        "actor": {"name": "constant"},
        "critic": {"atoms": 3, "value_bound": 1, "width": 2},
        "learning_rate": RATE,
        "tau": TAU,
        "initial_temperature": ALPHA,
        "target_std": TARGET_STD,
    }
    with plugins.registered(Constant):
        learner = Learner(
            FlashSacCfg.parse(cfg), Sizes(1, 1, 1), 10, torch.device("cpu"), torch.Generator()
        )
    obs = torch.zeros(2, 1)
    row = torch.tensor([[ACTION]]), torch.tensor([REWARD]), torch.tensor([DISCOUNT])
    losses = learner.update(Batch(obs, obs, *row), 0, torch.tensor([[[NOISE]], [[NEXT_NOISE]]]))
    return learner, losses


def test_the_actor_and_the_temperature_step_as_worked_out(updated):
    learner, losses = updated
    log_std = math.log(STD)
    close(losses["actor"], actor_loss(MEAN, log_std))
    # Adam's first step is the learning rate, against the gradient's sign.
    assert actor_loss(MEAN + RATE, log_std) < actor_loss(MEAN, log_std)
    assert actor_loss(MEAN, log_std + RATE) < actor_loss(MEAN, log_std)
    close(learner.actor.mean.detach(), MEAN + RATE)
    close(learner.actor.log_std.detach(), log_std + RATE)

    entropy = -sample(MEAN, STD, NOISE)[1]
    wanted = math.log(TARGET_STD * math.sqrt(2 * math.pi * math.e))
    assert entropy > wanted
    close(losses["temperature"], ALPHA * (entropy - wanted))
    close(learner.log_alpha.detach(), math.log(ALPHA) - RATE)


def test_the_critics_and_their_targets_step_as_worked_out(updated):
    learner, losses = updated
    # The actor and the temperature have already stepped.
    next_action, log_density = sample(MEAN + RATE, STD * math.exp(RATE), NEXT_NOISE)
    alpha = ALPHA * math.exp(-RATE)
    target = [0.0, 0.0, 0.0]
    for atom, probability in zip((-1, 0, 1), probabilities(1, next_action), strict=True):
        value = REWARD + DISCOUNT * (atom - alpha * log_density)
        for index, neighbour in enumerate((-1, 0, 1)):
            target[index] += probability * max(0, 1 - abs(value - neighbour))
    target, predicted = (
        torch.tensor(target),
        torch.tensor([probabilities(c, ACTION) for c in (0, 1)]),
    )
    close(losses["critic"], -(target * predicted.log()).sum() / 2)

    step = RATE * (target - predicted).sign()
    close(learner.critics.bias.detach(), torch.tensor(BIASES) + step)
    close(learner.target_critics.bias, torch.tensor(BIASES) + TAU * step)


@pytest.mark.slow
def test_flash_sac_learns_to_pay_now_for_a_later_reward():
    """Only a critic that bootstraps can find this policy: the immediate reward opposes it."""
    summary = train("delayed", run_dir="run")
    # Following the cue costs 0.25 in each of 10 steps, and earns 1 in the 9 that have a next.
    best = 9 - 10 * 0.25
    assert abs(summary["untrained"]["mean_return"]) < 0.5 * best
    assert evaluate("run")["mean_return"] > 0.8 * best


@pytest.fixture(scope="module")
def oracle(data):
    with np.load(data / "flashsac_updates.npz") as arrays:
        return {name: torch.tensor(values) for name, values in arrays.items()}


def by_official_name(learner):
    """Each member of each tensor: its name in the file, the tensor, and the member's index."""
    networks = {"actor": learner.actor, "critic": learner.critics, "target": learner.target_critics}
    for owner, network in networks.items():
        for name, tensor in network.state_dict(keep_vars=True).items():
            path = re.sub(r"blocks\.(\d)", r"block\1", name.removeprefix("trunk.")).replace(
                ".", "/"
            )
            for member in range(len(tensor)):
                yield f"{owner}{'' if owner == 'actor' else member}/{path}", tensor, member


def start(oracle):
    learner = Learner(
        FlashSacCfg.parse(CFG), Sizes(7, 7, 3), 4, torch.device("cpu"), torch.Generator()
    )
    for name, tensor, member in by_official_name(learner):
        tensor.data[member] = oracle.get(f"start/{name}", tensor.data[member])
    learner.log_alpha.data.copy_(oracle["start/log_alpha"].reshape(()))
    return learner


def inputs(oracle, index):
    given = {
        key.partition("/")[2]: v for key, v in oracle.items() if key.startswith(f"update{index}/")
    }
    obs = torch.cat([given["obs"], given["next_obs"]])
    batch = Batch(obs, obs, given["action"], given["reward"], 0.99 * (1 - given["terminated"]))
    noise = torch.stack([given.get("actor_noise", given["next_noise"]), given["next_noise"]])
    return batch, noise, given


def test_four_updates_give_the_official_losses_and_weights(oracle):
    learner, targets = start(oracle), []
    critic_target = learner.critic_target
    learner.critic_target = lambda *given: targets.append(critic_target(*given)) or targets[-1]
    for index in range(4):
        batch, noise, expected = inputs(oracle, index)
        losses = learner.update(batch, index, noise)
        close(targets[-1][1].T, expected["target_probs"], 2e-5)
        close(losses["critic"], expected["critic_loss"], 2e-5)
        close(learner.log_alpha.detach().exp(), expected["alpha"], 1e-7)
        assert ("actor" in losses) == (index % 2 == 0)
        if "actor" in losses:
            close(losses["actor"], expected["actor_loss"], 2e-5)
            close(losses["temperature"], expected["alpha_loss"], 2e-5)
            close(losses["entropy"], expected["entropy"], 1e-4)
    for name, tensor, member in by_official_name(learner):
        if not re.match("target.*running", name):
            close(tensor.data[member], oracle[f"end/{name}"], 2e-5)


def test_the_first_update_has_the_official_gradients(oracle):
    learner, (batch, noise, expected) = start(oracle), inputs(oracle, 0)
    learner.update(batch, 0, noise)
    ours = {
        name: t.grad[member] for name, t, member in by_official_name(learner) if t.requires_grad
    }
    assert len(ours) > 50
    for name, gradient in ours.items():
        close(gradient, expected[f"grad/{name}"], 2e-5)


def test_smoothness_charges_the_change_of_the_mean_except_across_a_termination():
    def loss(smoothness):
        cfg = FlashSacCfg.parse({"critic": {"name": "mlp", "width": 4}, "smoothness": smoothness})
        torch.manual_seed(0)
        learner = Learner(cfg, Sizes(1, 1, 1), 10, torch.device("cpu"), torch.Generator())
        learner.actor = lambda obs: (obs, 0 * obs)
        obs = torch.tensor([[0.0], [0], [0.5], [7]])
        batch = Batch(obs, obs, torch.zeros(2, 1), torch.zeros(2), torch.tensor([0.9, 0]))
        return learner.actor_loss(batch, torch.zeros(2, 1))[0].item()

    close(loss(2) - loss(0), 2 * 0.5**2 / 2)
