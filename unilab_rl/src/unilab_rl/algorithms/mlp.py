"""The MLP policy that PPO and distillation share, so that either can start from the other."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from unilab_core import Config, UserError
from unilab_core.errors import unknown
from unilab_core.masks import select
from unilab_rl.contracts import Ranks, TaskShape
from unilab_rl.policies import PolicyNetwork

Widths = Annotated[tuple[Annotated[int, Field(ge=1, le=8192)], ...], Field(max_length=64)]

# A feature that has been constant so far must not swamp the others when it first moves.
_MIN_SCALE, _MAX_STDS = 0.01, 10.0


class MlpPolicyCfg(Config):
    """The `algo.actor` section of PPO and of distillation."""

    group: str | None = None
    """The policy's observation group. None means `actor`, or `student` if a student has that."""
    hidden: Widths = (128, 128)
    """The widths of the policy's hidden layers."""
    history: int = Field(default=1, ge=1, le=256)
    """The number of recent observations that are stacked as the policy's input."""
    recurrent: bool = False
    """Whether the policy is recurrent, with a GRU before its MLP."""
    memory_size: int = Field(default=64, ge=1, le=8192)
    """The size of the GRU's hidden state."""
    sequence_steps: int = Field(default=24, ge=1, le=4096)
    """The length of the GRU's training sequences, for truncated backpropagation through time."""

    @model_validator(mode="after")
    def _not_history_and_recurrent(self) -> Self:
        if self.recurrent and self.history > 1:
            raise ValueError("choose a history or a recurrent network; history=1 is none")
        return self

    @property
    def sequence_length(self) -> int:
        """The number of consecutive steps in one sample of a batch."""
        return self.sequence_steps if self.recurrent else 1


def mean_and_variance(rows: Tensor, ranks: Ranks) -> tuple[Tensor, Tensor]:
    """Return the mean and variance along the first axis, over all ranks' equally many rows."""
    mean = rows.mean(0)
    ranks.average([mean])
    variance = (rows - mean).square().mean(0)
    ranks.average([variance])
    return mean, variance


class Normalizer(nn.Module):
    """Standardises values by their running mean and standard deviation, at first 0 and 1."""

    mean: Tensor
    variance: Tensor
    scale: Tensor
    count: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("variance", torch.ones(size))
        self.register_buffer("scale", torch.ones(size))
        self.register_buffer("count", torch.tensor(0))

    def forward(self, values: Tensor) -> Tensor:
        return ((values - self.mean) / self.scale).clamp(-_MAX_STDS, _MAX_STDS)

    def update(self, values: Tensor, ranks: Ranks) -> None:
        """Add `values`, (..., size), to the running statistics."""
        rows = values.flatten(0, -2)
        mean, variance = mean_and_variance(rows, ranks)
        added = len(rows) * ranks.count
        self.count += added
        weight, delta = added / self.count, mean - self.mean
        self.variance.lerp_(variance, weight).add_(weight * (1 - weight) * delta.square())
        self.mean.lerp_(mean, weight)
        self.scale.copy_(self.variance.sqrt() + _MIN_SCALE)


class Mlp(nn.Module):
    """Hidden layers with ELU activations, and a linear `head` that is initialised to zero."""

    def __init__(self, inputs: int, hidden: Sequence[int], outputs: int) -> None:
        super().__init__()
        widths = [inputs, *hidden]
        self.hidden = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths))
        self.head = nn.Linear(widths[-1], outputs)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, features: Tensor) -> Tensor:
        for layer in self.hidden:
            features = nn.functional.elu(layer(features), inplace=True)
        return self.head(features)


class MlpPolicy(PolicyNetwork):
    """An MLP over the normalised observation and a state: a GRU's, or the observation history."""

    def __init__(self, cfg: MlpPolicyCfg, shape: TaskShape, default_group: str = "actor") -> None:
        super().__init__()
        self.group = cfg.group or default_group
        if self.group not in shape.observation_sizes:
            groups = list(shape.observation_sizes)
            raise UserError(f"algo.actor.group: {unknown('observation group', self.group, groups)}")
        size = shape.observation_sizes[self.group]
        self.state_size = cfg.memory_size if cfg.recurrent else (cfg.history - 1) * size
        self.normalizer = Normalizer(size)
        self.gru = nn.GRUCell(size, cfg.memory_size) if cfg.recurrent else None
        self.layers = Mlp(self.state_size + size, cfg.hidden, shape.action_size)

    def forward(self, obs: Tensor, state: Tensor | None = None) -> Tensor | tuple[Tensor, Tensor]:
        if state is None:
            return self.layers(self.normalizer(obs)).clamp(-1, 1)
        mean, state = self.step(obs, state)
        return mean.clamp(-1, 1), state

    def step(self, obs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Return the unclamped action and the next state, which may have no columns."""
        features, state = self._advance(self.normalizer(obs), state)
        return self.layers(features), state

    def unroll(self, obs: Tensor, first_state: Tensor, done: Tensor) -> Tensor:
        """Return the unclamped actions for sequences `obs`, (steps, batch, size).

        The state is reset after each step that is `done`, (steps, batch).
        """
        obs, state = self.normalizer(obs), first_state
        if not self.state_size:
            return self.layers(obs)
        features = []
        for normalized, step_done in zip(obs, done, strict=True):
            step_features, state = self._advance(normalized, state)
            features.append(step_features)
            state = select(step_done, 0, state)
        return self.layers(torch.stack(features))

    def history_after(self, obs: Tensor, done: Tensor) -> Tensor:
        """Return the observation history that the steps `obs`, (steps, batch, size), leave."""
        state = obs.new_zeros(obs.shape[1], self.state_size)
        for normalized, step_done in zip(self.normalizer(obs), done, strict=True):
            state = select(step_done, 0, self._advance(normalized, state)[1])
        return state

    def _advance(self, normalized: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Return the MLP's input and the next state."""
        if self.gru is not None:
            state = self.gru(normalized, state)
            return torch.cat([state, normalized], 1), state
        oldest_first = torch.cat([state, normalized], 1)
        return oldest_first, oldest_first[:, normalized.shape[1] :]
