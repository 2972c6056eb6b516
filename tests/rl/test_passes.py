"""Our own gradients and Adam, against torch's."""

import copy
import subprocess
import sys

import pytest
import torch
from torch.nn import functional

from support import close
from unilab_rl.algorithms.adam import Adam
from unilab_rl.algorithms.flash_sac.layers import Block, write_gradients_in_place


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
    ours = Block(4, members=2)
    for parameter in ours.parameters():
        parameter.data.normal_()  # so that some gains are negative
    theirs, features = copy.deepcopy(ours), 3 + torch.randn(2, 4, 16)
    if in_place:
        write_gradients_in_place(ours)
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
    block = Block(4, members=1)
    write_gradients_in_place(block)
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


@pytest.mark.slow
def test_training_does_not_import_torchs_compiler():
    script = (
        "import sys, unilab_rl\n"
        "keys = ['train.total_steps=256', 'train.warmup_steps=64', 'eval.max_steps=1']\n"
        "assert unilab_rl.train('cartpole', keys)['updates']\n"
        "assert 'torch._dynamo' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
