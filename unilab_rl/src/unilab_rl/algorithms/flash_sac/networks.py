"""FlashSAC's networks: tanh-Gaussian actors, and a pair of categorical critics."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from unilab_core import UserError, plugins
from unilab_core.hookspecs import ActorSpec
from unilab_rl.algorithms.flash_sac.config import ActorCfg, CriticCfg
from unilab_rl.algorithms.flash_sac.layers import Head, Trunk, project_weights

_INITIAL_STD = 0.15
_LOG_STD_RANGE = (-5.0, 1.0)


class GaussianActor(nn.Module):
    """The paper's actor, which returns a mean and a log standard deviation in (−10, 2)."""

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


class DeterministicActor(nn.Module):
    """An actor's deterministic policy, tanh(μ)."""

    def __init__(self, actor: nn.Module) -> None:
        super().__init__()
        self.actor = actor
        self.eval()

    def forward(self, obs: Tensor) -> Tensor:
        mean, _ = self.actor(obs)
        return mean.tanh()


def actor_spec(cfg: ActorCfg, observation_size: int, action_size: int) -> ActorSpec:
    return ActorSpec(observation_size, action_size, cfg.width, cfg.blocks, cfg.options or {})


def build_actor(cfg: ActorCfg, observation_size: int, action_size: int) -> nn.Module:
    """Return a new actor from the `unilab_actors` hook, projected and in eval mode."""
    factory = plugins.resolve("unilab_actors", cfg.name)
    actor = factory(actor_spec(cfg, observation_size, action_size))
    project_weights(actor)
    return actor.eval()


def sample_tanh_gaussian(mean: Tensor, log_std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Return the action a = tanh(μ + σ·noise), (batch, actions), and log π(a), (batch,)."""
    log_std = log_std.float()
    pre_tanh = torch.addcmul(mean.float(), log_std.exp(), noise)
    gaussian_log_prob = -0.5 * (noise * noise + math.log(2 * math.pi)) - log_std
    log_jacobian = 2 * (math.log(2) - pre_tanh - functional.softplus(-2 * pre_tanh))
    return pre_tanh.tanh(), (gaussian_log_prob - log_jacobian).sum(-1)


class ZeroInitActor(nn.Module):
    """The `calm` actor: an MLP that starts at the zero action, with a state-independent noise.

    The paper's actor starts with large, erratic actions, and its weights of fixed norm take
    thousands of updates to settle. A legged robot spends those updates falling.
    """

    def __init__(self, spec: ActorSpec) -> None:
        super().__init__()
        if spec.options:
            raise UserError(f"The calm actor takes no options, not {', '.join(spec.options)}.")
        layers: list[nn.Module] = [
            nn.BatchNorm1d(spec.observation_size, momentum=0.01, affine=False)
        ]
        sizes = [spec.observation_size, *[spec.width] * (spec.blocks + 1)]
        for inputs, outputs in pairwise(sizes):
            layers += [nn.Linear(inputs, outputs), nn.ELU()]
        self.trunk = nn.Sequential(*layers)
        self.mean_head = nn.Linear(spec.width, spec.action_size)
        nn.init.zeros_(self.mean_head.weight)
        nn.init.zeros_(self.mean_head.bias)
        self.log_std = nn.Parameter(torch.full((spec.action_size,), math.log(_INITIAL_STD)))

    def forward(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        mean = self.mean_head(self.trunk(obs))
        return mean, self.log_std.clamp(*_LOG_STD_RANGE).expand_as(mean)


class Critics(nn.Module):
    """Two independent categorical critics. A subclass supplies their networks."""

    atoms: Tensor
    """The support z of the return distribution, (atoms, 1)."""

    def __init__(self, cfg: CriticCfg) -> None:
        super().__init__()
        self._bound = cfg.value_bound
        atoms = torch.linspace(-cfg.value_bound, cfg.value_bound, cfg.atoms)
        self.register_buffer("atoms", atoms.unsqueeze(-1), persistent=False)

    def forward(self, inputs: Tensor, rows: slice = slice(None)) -> Tensor:
        """Return the logits, (2, atoms, rows), for inputs of (batch, observation + action)."""
        raise NotImplementedError

    def q_values(self, probabilities: Tensor) -> Tensor:
        """Return Q = Σ p·z, (2, batch), for probabilities of (2, atoms, batch)."""
        return (probabilities * self.atoms).sum(1)

    def categorical_projection(self, returns: Tensor, probabilities: Tensor) -> Tensor:
        """Split each return's probability between the two nearest atoms. All are (atoms, batch)."""
        last = len(self.atoms) - 1
        position = ((returns + self._bound) * (last / (2 * self._bound))).clamp(0, last)
        lower = position.floor()
        upper_mass = probabilities * (position - lower)
        index = lower.long().clamp(0, last)  # NaN must reach the loss, not an index
        target = torch.zeros_like(probabilities).scatter_add_(0, index, probabilities - upper_mass)
        return target.scatter_add_(0, (index + 1).clamp_max(last), upper_mass)


class ResidualCritics(Critics):
    """The paper's critics, evaluated as one ensemble."""

    def __init__(self, cfg: CriticCfg, input_size: int) -> None:
        super().__init__(cfg)
        self.trunk = Trunk(input_size, cfg.width, cfg.blocks, members=2)
        self.head = Head(cfg.width, cfg.atoms, members=2)
        project_weights(self)

    def forward(self, inputs: Tensor, rows: slice = slice(None)) -> Tensor:
        return self.head(self.trunk(inputs, rows)).float()


class MlpCritics(Critics):
    """The `mlp` critics, whose hidden layers have layer norm in place of batch norm.

    So they skip the rows that only feed the batch statistics, which are half of all.
    """

    def __init__(self, cfg: CriticCfg, input_size: int) -> None:
        super().__init__(cfg)
        self.input_norm = nn.BatchNorm1d(input_size, momentum=0.01, affine=False)
        self.members = nn.ModuleList(self._member(cfg, input_size) for _ in range(2))

    @staticmethod
    def _member(cfg: CriticCfg, input_size: int) -> nn.Module:
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise([input_size, *[cfg.width] * (cfg.blocks + 1)]):
            norm = nn.LayerNorm(outputs, elementwise_affine=False)
            layers += [nn.Linear(inputs, outputs), norm, nn.SiLU()]
        return nn.Sequential(*layers, nn.Linear(cfg.width, cfg.atoms))

    def forward(self, inputs: Tensor, rows: slice = slice(None)) -> Tensor:
        normalized = self.input_norm(inputs)[rows]
        return torch.stack([member(normalized).float().T for member in self.members])


def build_critics(cfg: CriticCfg, input_size: int) -> Critics:
    return (MlpCritics if cfg.name == "mlp" else ResidualCritics)(cfg, input_size)
