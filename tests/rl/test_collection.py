"""What acts in training, and what is made of its steps."""

import math
from contextlib import closing

import pytest
import torch
from torch import nn

from rl.test_trainer import NEVER_LEARN, trained
from support import close
from unilab_core.tasks import configure
from unilab_rl.algorithms.flash_sac.exploration import NoisyExplorer
from unilab_rl.collection.choosing import open_collector
from unilab_rl.collection.collector import Collector
from unilab_rl.config import TrainSetup
from unilab_rl.machine.ranks import ALONE
from unilab_rl.training.state import TrainingState


def test_exploration_has_the_actors_mean_and_deviation_before_the_squash():
    class Gaussian(nn.Linear):
        def forward(self, obs):
            return torch.full_like(obs, 0.3), torch.full_like(obs, math.log(0.2))

    setup = configure(TrainSetup, "toy", overrides={"env.num_envs": 10_000})
    obs, rng = {"actor": torch.zeros(10_000, 1)}, torch.Generator().manual_seed(0)
    unsquashed = NoisyExplorer(Gaussian(1, 1), setup, 1).act(obs, rng, 40).atanh()
    close([unsquashed.mean(), unsquashed.std()], [0.3, 0.2], 0.01)


@pytest.mark.parametrize(
    ("collector", "lag"), [("inline", 0), pytest.param("process", 1, marks=pytest.mark.slow)]
)
def test_a_step_holds_what_was_acted_on_and_follows_the_latest_weights(collector, lag):
    overrides = {"train.collector": collector, "train.warmup_actions": "policy"}
    setup = configure(TrainSetup, "toy", overrides=overrides)
    with closing(open_collector(setup, ALONE)) as worlds:
        algorithm = TrainingState(setup, worlds).algorithm
        actor, steps = algorithm.explorer.network, []
        worlds.begin(0)
        for index in range(7):
            actor.mean_head.bias.data.fill_(1e3 if index < 3 else -1e3)
            steps.append(worlds.collect(4 * index, algorithm))
    assert [step.action[0, 0] for step in steps] == [1] * (3 + lag) + [-1] * (4 - lag)
    # The toy observes the steps into its episode, which ends after five.
    assert [step.obs["actor"][0, 1] for step in steps] == [0, 1, 2, 3, 4, 0, 1]
    assert [step.final_obs["actor"][0, 1] for step in steps] == [1, 2, 3, 4, 5, 1, 2]
    assert [step.next_obs["actor"][0, 1] for step in steps] == [1, 2, 3, 4, 0, 1, 2]


@pytest.mark.parametrize("on_gpu", ["train.device=cuda", "train.device=auto", "env.backend=newton"])
def test_a_run_that_uses_a_gpu_collects_inline_and_says_so(on_gpu, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (10**10, 10**10))
    setup = configure(TrainSetup, "toy", overrides=["train.collector=process", on_gpu])
    with closing(open_collector(setup, ALONE)) as worlds:
        assert isinstance(worlds, Collector)
    assert "uses a GPU acts only inline" in capsys.readouterr().err


def test_a_logged_return_is_of_one_episode():
    logged = trained(15, NEVER_LEARN).flush_log()
    # Three whole episodes of five steps, each worth 0.5 × (1 + 2 × aim).
    assert logged["Episode/length"] == 5
    close(logged["Episode/return"], 5 * 0.5 * (1 + 2 * logged["RewardTerm/aim"]))
