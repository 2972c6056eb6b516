"""FlashSAC's learner, layers and optimizer, against hand arithmetic and torch's own."""

import copy
import math

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from support import close
from unilab_core import UserError, hookimpl, plugins
from unilab_core.hookspecs import ParamGroup
from unilab_rl import train
from unilab_rl.algorithms.flash_sac.config import FlashSacCfg
from unilab_rl.algorithms.flash_sac.layers import ResidualBlock, accumulate_gradients_in_place
from unilab_rl.algorithms.flash_sac.learner import Batch, Learner, Sizes
from unilab_rl.algorithms.flash_sac.replay import ObservationLayout
from unilab_rl.algorithms.flash_sac.rewards import RewardScale
from unilab_rl.algorithms.optimizers import Adam

CPU = torch.device("cpu")


def learner(precision="fp32", compiled=False, **changes):
    cfg = {"actor": {"width": 8, "blocks": 1}, "critic": {"width": 16, "blocks": 1}, **changes}
    rng = torch.manual_seed(0).clone_state()
    return Learner(FlashSacCfg.parse(cfg), Sizes(5, 6, 2), 10, CPU, rng, precision, compiled)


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
    ours.target_critics.head.bias.data[:, 70] = 100  # all of the probability on the atom at 2
    _, target = ours.critic_target(batch(reward=0.37, discount=discount), torch.zeros(32, 2))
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
        scale.update(torch.tensor(reward), torch.tensor(done).bool())
    returns = torch.tensor([1, 2, 1.5, 2, 4.75, 1])
    close(scale.divisor, returns.std(correction=0), 1e-3)
    tight = RewardScale(num_envs=1, gamma=0, value_bound=5)
    for reward in (20.0, 21.0):
        tight.update(torch.tensor([reward]), torch.tensor([False]))
    close(tight.divisor, 21 / 5)


def test_the_policy_is_a_running_average_of_the_actor():
    ours = grouped(fast_and_slow, policy_tau=0.25, actor_every=1)
    expected = torch.zeros(2)
    for index in range(3):
        ours.update(batch(index), index)
        expected = 0.75 * expected + 0.25 * ours.actor.fast.detach()
    close(ours.ema_actor.fast.detach(), expected, 1e-9)


def test_an_update_reads_no_tensor_on_the_host():
    class NoReads(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), options=None):
            assert operation is not torch.ops.aten._local_scalar_dense.default  # noqa: SLF001
            return operation(*arguments, **options or {})

    ours, given = learner("bf16", policy_tau=0.5), batch()
    with NoReads():
        losses = ours.update(given, 0)
    assert losses["critic"].isfinite()


@pytest.mark.parametrize(("index", "weight"), [(0, 2.0), (20, 0.5)])
def test_guidance_adds_the_squared_distance_from_the_suggestion_and_halves(index, weight):
    given = batch()
    given.critic_obs[:32, -2:] = torch.tensor([0.3, -0.4])
    plain = grouped(fast_and_slow)
    guided = grouped(fast_and_slow, guidance=2, guidance_half_life=10)
    # Both actors' means are zero.
    extra = guided.update(given, index)["actor"] - plain.update(given, index)["actor"]
    close(extra, weight * 0.25)


@pytest.mark.parametrize("compact", [False, True])
def test_the_suggestion_is_stored_as_the_end_of_what_the_critic_sees(compact):
    obs = {"actor": [[1.0]], "critic": [[1.0, 2]], "suggestion": [[3.0]]}
    layout = ObservationLayout.of(
        {"actor": 1, "critic": 2, "suggestion": 1}, compact, ("suggestion",)
    )
    rows = layout.pack({group: torch.tensor(values) for group, values in obs.items()})
    assert rows.shape[1] == layout.width
    assert [part.tolist() for part in layout.unpack(rows)] == [[[1]], [[1, 2, 3]]]


def test_guidance_without_a_suggestion_is_refused():
    with pytest.raises(UserError, match="group named 'suggestion'"):
        train("toy", {"algo.guidance": 1})


def test_the_calm_actor_starts_at_the_zero_action():
    mean, log_std = learner(actor={"name": "calm"}).actor(batch().actor_obs)
    close(mean.detach(), 0)
    close(log_std.detach().exp(), 0.15)


def torchs_block(block, features):
    """With torch's own batch norm, on each member by itself."""

    def layer(linear, norm, inputs):
        return torch.stack(
            [
                functional.batch_norm(
                    (linear.weight[m] @ inputs[m]).T,
                    *(part[m] for part in (norm.running_mean, norm.running_var)),
                    *(part[m] for part in (norm.gain, norm.shift)),
                    training=True,
                    momentum=0.01,
                ).T.relu()
                for m in range(len(inputs))
            ]
        )

    wide = layer(block.expand, block.expand_norm, features)
    return features + layer(block.contract, block.contract_norm, wide)


@pytest.mark.parametrize("in_place", [False, True])
def test_a_block_that_is_used_twice_has_torchs_gradients_and_statistics(in_place):
    torch.manual_seed(0)
    ours = ResidualBlock(4, members=2)
    for parameter in ours.parameters():
        parameter.data.normal_()  # so that some gains are negative
    theirs, features = copy.deepcopy(ours), 3 + torch.randn(2, 4, 16)
    if in_place:
        accumulate_gradients_in_place(ours)
        for parameter in ours.parameters():
            parameter.grad = torch.zeros_like(parameter)
    ours(ours(features)).sin().mean().backward()
    plain = torchs_block(theirs, features)
    statistics = copy.deepcopy(dict(theirs.named_buffers()))
    for name, buffer in statistics.items():  # the first pass's backward checks that its own stand
        owner, _, attribute = name.rpartition(".")
        setattr(theirs.get_submodule(owner), attribute, buffer)
    torchs_block(theirs, plain).sin().mean().backward()
    for mine, expected in zip(ours.parameters(), theirs.parameters(), strict=True):
        close(mine.grad, expected.grad, 1e-5)
    for mine, expected in zip(ours.buffers(), theirs.buffers(), strict=True):
        close(mine, expected, 1e-5)


def test_autograd_is_given_no_gradient_to_copy_for_a_blocks_matrix():
    block = ResidualBlock(4, members=1)
    accumulate_gradients_in_place(block)
    matrices = [block.expand.weight, block.contract.weight]
    for matrix in matrices:
        matrix.grad = torch.zeros_like(matrix)
    loss = block(torch.randn(1, 4, 16)).sin().sum()
    assert torch.autograd.grad(loss, matrices, allow_unused=True) == (None, None)
    assert all(matrix.grad.any() for matrix in matrices)


def test_adams_first_step_is_the_rate_and_one_that_overflowed_is_not_counted():
    weight = torch.zeros(2, requires_grad=True)
    adam, scaler = Adam([[weight]], [0.1]), torch.amp.GradScaler("cpu")
    for slope, expected in (([torch.inf, 1], [0, 0]), ([3, -0.5], [-0.1, 0.1])):
        weight.grad = None
        scaler.scale(weight @ torch.tensor(slope)).backward()
        scaler.step(adam)
        scaler.update()
        close(weight.detach(), expected)
    assert adam.moments()[0]["step"] == 1
    close(adam.moments()[0]["exp_avg"], [0.3, -0.05])
