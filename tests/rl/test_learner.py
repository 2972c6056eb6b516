import copy
import math

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from support import close
from unilab_core import UserError, hookimpl, plugins
from unilab_core.hookspecs import ParamGroup
from unilab_rl.algorithms.flash_sac.config import FlashSacCfg
from unilab_rl.algorithms.flash_sac.learner import Batch, Learner, Sizes
from unilab_rl.algorithms.flash_sac.reward_scale import RewardScale

CPU = torch.device("cpu")


def learner(precision="fp32", compiled=False, **changes):
    cfg = {"actor": {"width": 8, "blocks": 1}, "critic": {"width": 16, "blocks": 1}, **changes}
    return Learner(FlashSacCfg.parse(cfg), Sizes(5, 6, 2), 10, CPU, 0, precision, compiled)


def batch(seed=0, reward=None, discount=0.9):
    rng = torch.Generator().manual_seed(seed)
    obs, action = torch.randn(64, 6, generator=rng), torch.rand(32, 2, generator=rng)
    reward = action.sum(1) if reward is None else torch.full((32,), reward)
    return Batch(obs[:, :5], obs, action, reward, torch.full((32,), discount))


class TwoBiases(nn.Module):
    def __init__(self, spec):
        super().__init__()
        self.fast, self.slow = nn.Parameter(torch.zeros(2)), nn.Parameter(torch.zeros(2))

    def forward(self, obs):
        return (self.fast + self.slow).expand(len(obs), -1), obs.new_zeros(len(obs), 2)


class GroupedActor:
    def __init__(self, groups):
        self.groups = groups

    @hookimpl
    def unilab_actors(self):
        return {"biases": TwoBiases}

    @hookimpl
    def unilab_param_groups(self):
        return {"biases": lambda actor, spec: self.groups(actor)}


def grouped(groups, **changes):
    with plugins.registered(GroupedActor(groups)):
        return learner(actor={"name": "biases"}, **changes)


def fast_and_slow(actor):
    return [ParamGroup("fast", [actor.fast]), ParamGroup("slow", [actor.slow], 0.1)]


def test_a_multiplier_is_a_learning_rate_all_through_the_schedule():
    # Adam ignores a gradient's scale, so only a true learning rate keeps the ratio.
    ours = grouped(fast_and_slow, learning_rate=0.01, actor_every=1)
    ours.update(batch(), 0)
    close(ours.actor.fast.detach().abs(), 0.01)
    for index in range(1, 11):
        ours.update(batch(index), index)
        close(ours.actor.slow.detach(), 0.1 * ours.actor.fast.detach(), 1e-7)
        rate = 0.01 * (0.75 + 0.25 * math.cos(math.pi * index / 10))
        assert ours.optimizers["actor"].learning_rates == pytest.approx(
            {"fast": rate, "slow": rate / 10}
        )


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (lambda actor: [ParamGroup("a", [actor.fast])], "slow is in no group"),
        (lambda actor: [*fast_and_slow(actor), ParamGroup("b", [actor.slow])], "groups slow and b"),
    ],
)
def test_a_parameter_must_be_in_exactly_one_group(groups, message):
    with pytest.raises(UserError, match=message):
        grouped(groups)


def test_the_mean_penalty_adds_the_means_squared_length():
    plain, penalised = (grouped(fast_and_slow, mean_penalty=weight) for weight in (0, 0.5))
    losses = []
    for each in (plain, penalised):
        each.actor.fast.data = torch.tensor([0.3, -0.4])
        losses.append(each.actor_loss(batch(), torch.zeros(32, 2))[0].item())
    assert losses[1] - losses[0] == pytest.approx(0.5 * 0.25, abs=1e-5)


@pytest.mark.parametrize("discount", [0.0, 0.9**2, 0.9**3])
def test_the_target_is_the_reward_plus_the_rows_own_discount_times_the_value(discount):
    ours = learner(initial_temperature=1e-12)
    ours.targets.head.bias.data[:, 70] = 100  # all of the probability on the atom at 2
    _, target = ours.bootstrap(batch(reward=0.37, discount=discount), torch.zeros(32, 2))
    close((target * ours.critics.atoms).sum(0), 0.37 + discount * 2)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_next_update_is_the_same_after_saving_and_loading(precision):
    original, loaded = learner(precision), learner(precision)
    for index in range(4):
        original.update(batch(index), index)
    loaded.load_state_dict(copy.deepcopy(original.state_dict()))
    assert original.update(batch(), 4) == loaded.update(batch(), 4)
    torch.testing.assert_close(original.state_dict(), loaded.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("precision", "compiled"),
    [("bf16", False), ("fp16", False), pytest.param("bf16", True, marks=pytest.mark.slow)],
)
def test_mixed_precision_follows_eager_and_reuses_its_gradient_buffers(precision, compiled):
    eager, mixed = learner(), learner(precision, compiled)
    trainable = [*mixed.actor.parameters(), *mixed.critics.parameters()]
    addresses = [parameter.grad.data_ptr() for parameter in trainable]
    for index in range(40):
        expected, losses = (each.update(batch(index), index) for each in (eager, mixed))
        assert [parameter.grad.data_ptr() for parameter in trainable] == addresses
        close(losses["critic"], expected["critic"], 0.05)
    start = learner().critics.head.bias.detach()
    moves = [(each.critics.head.bias.detach() - start).flatten() for each in (eager, mixed)]
    assert torch.cosine_similarity(*moves, 0) > 0.95


def test_the_reward_scale_follows_discounted_returns_in_the_order_collected():
    scale = RewardScale(num_envs=2, gamma=0.5, value_bound=5)
    for reward, done in (([1, 2], [0, 0]), ([1, 2], [0, 1]), ([4, 0], [0, 0])):
        scale.observe(torch.tensor(reward), torch.tensor(done).bool())
    returns = torch.tensor([1, 2, 1.5, 2, 4.75, 1])
    close(scale.divisor, returns.std(correction=0), 1e-3)
    tight = RewardScale(num_envs=1, gamma=0, value_bound=5)
    for reward in (20.0, 21.0):
        tight.observe(torch.tensor([reward]), torch.tensor([False]))
    close(tight.divisor, 21 / 5)


def test_the_policy_is_a_running_average_of_the_actor():
    ours = grouped(fast_and_slow, policy_tau=0.25, actor_every=1)
    expected = torch.zeros(2)
    for index in range(3):
        ours.update(batch(index), index)
        expected = 0.75 * expected + 0.25 * ours.actor.fast.detach()
    close(ours.policy.fast.detach(), expected, 1e-9)


def test_an_update_reads_no_tensor_on_the_host():
    class NoReads(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), options=None):
            assert operation is not torch.ops.aten._local_scalar_dense.default  # noqa: SLF001
            return operation(*arguments, **options or {})

    ours, given = learner("bf16", policy_tau=0.5), batch()
    with NoReads():
        losses = ours.update(given, 0)
    assert losses["critic"].isfinite()
