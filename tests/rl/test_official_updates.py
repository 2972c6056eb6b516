"""The learner against four updates recorded from FlashSAC's official code."""

import re

import numpy as np
import pytest
import torch

from support import close
from unilab_rl.algorithms.flash_sac.config import FlashSacCfg
from unilab_rl.algorithms.flash_sac.learner import Batch, Learner, Sizes

CFG = {"actor": {"width": 8}, "critic": {"width": 16}, "batch_size": 32, "final_lr_ratio": 1}


@pytest.fixture(scope="module")
def oracle(data):
    with np.load(data / "flashsac_updates.npz") as arrays:
        return {name: torch.tensor(values) for name, values in arrays.items()}


def by_official_name(learner):
    """Each member of each tensor: its name in the file, the tensor, and the member's index."""
    networks = {"actor": learner.actor, "critic": learner.critics, "target": learner.targets}
    for owner, network in networks.items():
        for name, tensor in network.state_dict(keep_vars=True).items():
            path = re.sub(r"blocks\.(\d)", r"block\1", name.removeprefix("trunk.")).replace(
                ".", "/"
            )
            for member in range(len(tensor)):
                yield f"{owner}{'' if owner == 'actor' else member}/{path}", tensor, member


def start(oracle):
    learner = Learner(FlashSacCfg.parse(CFG), Sizes(7, 7, 3), 4, torch.device("cpu"), 0)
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
    bootstrap = learner.bootstrap
    learner.bootstrap = lambda *given: targets.append(bootstrap(*given)) or targets[-1]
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
