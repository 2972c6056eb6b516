"""A perceptron over normalised observations, with an optional memory."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from unilab_core import UserError
from unilab_core.errors import unknown
from unilab_core.masks import select
from unilab_rl.algorithms.perceptron.config import PerceptronCfg
from unilab_rl.algorithms.perceptron.normalizer import Normalizer
from unilab_rl.contracts import TaskShape
from unilab_rl.networks import PolicyNetwork


class Layers(nn.Module):
    """Hidden layers with ELUs, and a linear `head` that starts by giving zero."""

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


class Perceptron(PolicyNetwork):
    """Its layers see the observation beside a memory: a GRU's, or the observations before it."""

    def __init__(self, cfg: PerceptronCfg, shape: TaskShape, usual_group: str = "actor") -> None:
        super().__init__()
        self.group = cfg.group or usual_group
        if self.group not in shape.observation_sizes:
            groups = list(shape.observation_sizes)
            raise UserError(f"algo.actor.group: {unknown('observation group', self.group, groups)}")
        size = shape.observation_sizes[self.group]
        self.state_size = cfg.memory_size if cfg.recurrent else (cfg.history - 1) * size
        self.normalizer = Normalizer(size)
        self.gru = nn.GRUCell(size, cfg.memory_size) if cfg.recurrent else None
        self.layers = Layers(self.state_size + size, cfg.hidden, shape.action_size)

    def forward(self, obs: Tensor, state: Tensor | None = None) -> Tensor | tuple[Tensor, Tensor]:
        if state is None:
            return self.layers(self.normalizer(obs)).clamp(-1, 1)
        mean, state = self.step(obs, state)
        return mean.clamp(-1, 1), state

    def step(self, obs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """The unclamped action, and the next state. Without a memory the state has no columns."""
        features, state = self._remember(self.normalizer(obs), state)
        return self.layers(features), state

    def unroll(self, obs: Tensor, first_state: Tensor, ended: Tensor) -> Tensor:
        """The unclamped actions for `obs`, (steps, batch, size), forgetting after each `ended`."""
        obs, state = self.normalizer(obs), first_state
        if not self.state_size:
            return self.layers(obs)
        features = []
        for seen, was_last in zip(obs, ended, strict=True):
            remembered, state = self._remember(seen, state)
            features.append(remembered)
            state = select(was_last, 0, state)
        return self.layers(torch.stack(features))

    def history_after(self, obs: Tensor, ended: Tensor) -> Tensor:
        """The state that these last steps leave, (steps, batch, size), for a policy with no GRU."""
        state = obs.new_zeros(obs.shape[1], self.state_size)
        for seen, was_last in zip(self.normalizer(obs), ended, strict=True):
            state = select(was_last, 0, self._remember(seen, state)[1])
        return state

    def _remember(self, seen: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """What the layers take, and the next state."""
        if self.gru is not None:
            state = self.gru(seen, state)
            return torch.cat([state, seen], 1), state
        oldest_first = torch.cat([state, seen], 1)
        return oldest_first, oldest_first[:, seen.shape[1] :]
