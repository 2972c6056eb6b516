"""SOAP, against torch's Adam and the eigenvectors of known matrices."""

import torch
from torch import nn

from rl.test_flash_sac import batch, learner
from support import close
from unilab_core.hookspecs import ParamGroup
from unilab_rl.algorithms.optimizers import GroupedAdam
from unilab_rl.algorithms.soap import Eigenbasis
from unilab_rl.distributed import SINGLE_PROCESS

UNSCALED = torch.amp.GradScaler("cpu", enabled=False)


def rotation(size, seed):
    return torch.linalg.qr(torch.randn(size, size, generator=torch.manual_seed(seed))).Q


def optimizer_of(*parameters, soap, rate=0.01):
    optimizer = GroupedAdam([ParamGroup("all", parameters)], SINGLE_PROCESS, soap)
    optimizer.set_learning_rate(rate)
    return optimizer


def test_the_bases_reach_the_singular_vectors_and_the_mean_gradient_turns_with_them():
    left, right, values = rotation(3, 0), rotation(4, 1), torch.tensor([9.0, 3, 1])
    gradient = left * values @ right[:, :3].T
    basis = Eigenbasis(torch.zeros(3, 4), gradient)
    moments = {"exp_avg": gradient.clone(), "exp_avg_sq": gradient.square()}
    for step in range(200):
        basis.adapt(step, moments)
    basis.rotate_gradient()
    close(basis.change.grad.abs(), torch.eye(3, 4) * values[:, None], 1e-3)
    close(moments["exp_avg"], basis.change.grad, 1e-3)
    close(moments["exp_avg_sq"].sum(), 81 + 9 + 1, 1e-2)


def test_a_vector_and_a_matrix_whose_bases_never_turn_follow_torchs_adam():
    ours = nn.Linear(4, 3)
    theirs = nn.Linear(4, 3)
    theirs.load_state_dict(ours.state_dict())
    soap, adam = (
        optimizer_of(*ours.parameters(), soap=True),
        torch.optim.Adam(theirs.parameters(), 0.01),
    )
    for inputs in torch.randn(5, 8, 4, generator=torch.manual_seed(0)):
        soap.minimize(ours(inputs).square().mean(), UNSCALED)
        adam.zero_grad()
        theirs(inputs).square().mean().backward()
        adam.step()
    for found, expected in zip(ours.parameters(), theirs.parameters(), strict=True):
        close(found.detach(), expected.detach(), 1e-6)


def test_correlated_inputs_are_fitted_sooner_than_by_adam():
    def error(soap):
        inputs = torch.logspace(0, -1, 8)[:, None] * rotation(8, 0)
        weight, wanted = nn.Parameter(torch.zeros(4, 8)), rotation(8, 1)[:4]
        optimizer = optimizer_of(weight, soap=soap)
        for step in range(600):
            optimizer.minimize(((weight - wanted) @ inputs.T).square().sum(), UNSCALED)
            optimizer.adapt_bases(step)
        return (weight - wanted).norm()

    assert error(soap=True) < 0.1 * error(soap=False)


def test_a_restored_learner_goes_on_exactly():
    first, second = learner(optimizer="soap"), learner(optimizer="soap")
    for index in range(45):
        if index == 22:
            second.load_state_dict(first.state_dict())
        losses = first.update(batch(index), index)
        if index >= 22:
            assert second.update(batch(index), index) == losses


def test_an_overflow_in_fp16_leaves_the_bases_finite():
    basis = Eigenbasis(torch.zeros(3, 3), torch.full((3, 3), torch.inf))
    basis.adapt(0, {"exp_avg": torch.zeros(3, 3), "exp_avg_sq": torch.zeros(3, 3)})
    assert all(tensor.isfinite().all() for tensor in basis.tensors())
