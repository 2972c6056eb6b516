"""The stock actor, and the squashed Gaussian that every actor parametrises."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from unilab_core import UserError, plugins
from unilab_core.hookspecs import ActorSpec
from unilab_rl.algorithms.flash_sac.config import ActorCfg
from unilab_rl.algorithms.flash_sac.layers import Head, Trunk, project
from unilab_rl.contracts import TaskShape


class GaussianActor(nn.Module):
    def __init__(self, spec: ActorSpec) -> None:
        super().__init__()
        if spec.options:
            raise UserError(
                f"The flash_sac actor takes no options, and was given {', '.join(spec.options)}. "
                "Set algo.actor.options=null."
            )
        self.trunk = Trunk(spec.observation_size, spec.width, spec.blocks)
        self.mean_head = Head(spec.width, spec.action_size)
        self.log_std_head = Head(spec.width, spec.action_size)

    def forward(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        features = self.trunk(obs)
        # A head gives (members, actions, batch), and an actor has one member.
        mean = self.mean_head(features)[0].T
        unbounded_log_std = self.log_std_head(features)[0].T
        return mean, -4 + 6 * unbounded_log_std.tanh()


class MeanAction(nn.Module):
    """An actor's deterministic policy."""

    def __init__(self, actor: nn.Module) -> None:
        super().__init__()
        self.actor = actor
        self.eval()

    def forward(self, obs: Tensor) -> Tensor:
        mean, _ = self.actor(obs)
        return mean.tanh()


def actor_spec(cfg: ActorCfg, observation_size: int, action_size: int) -> ActorSpec:
    return ActorSpec(observation_size, action_size, cfg.width, cfg.blocks, cfg.options or {})


def build_actor(name: str, spec: ActorSpec) -> nn.Module:
    """A new actor from the `unilab_actors` hook, projected and in evaluation mode."""
    actor = plugins.resolve("unilab_actors", name)(spec)
    project(actor)
    return actor.eval()


def new_actor(cfg: ActorCfg, shape: TaskShape) -> nn.Module:
    spec = actor_spec(cfg, shape.observation_sizes["actor"], shape.action_size)
    return build_actor(cfg.name, spec)


def squashed_sample(mean: Tensor, log_std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """tanh(mean + std·noise), (batch, actions), and its log density, (batch,)."""
    log_std = log_std.float()
    unsquashed = torch.addcmul(mean.float(), log_std.exp(), noise)
    gaussian = -0.5 * (noise * noise + math.log(2 * math.pi)) - log_std
    stretch = 2 * (math.log(2) - unsquashed - functional.softplus(-2 * unsquashed))
    return unsquashed.tanh(), (gaussian - stretch).sum(-1)
