"""Acting in training, with noise that is held for a random number of steps."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn


class HeldNoise:
    """Each world has its own noise; one hold length L, with P(L) ∝ L⁻², serves them all."""

    def __init__(self, shape: tuple[int, int], max_hold: int) -> None:
        self._shape = shape
        self._odds = torch.arange(1.0, max_hold + 1) ** -2
        self._holds: list[int] = []
        self._noise = torch.empty(0)
        self._steps_left = 0

    def next(self, rng: torch.Generator) -> Tensor:
        if self._steps_left == 0:
            if not self._holds:
                # Drawn many at a time, since the host needs them and a GPU would have to wait.
                odds = self._odds.to(rng.device)
                self._holds = (odds.multinomial(1024, True, generator=rng) + 1).tolist()
            self._steps_left = self._holds.pop()
            self._noise = torch.randn(self._shape, generator=rng, device=rng.device)
        self._steps_left -= 1
        return self._noise


class NoisyExplorer:
    """Samples the actor's squashed Gaussian, after a warm-up that may be uniform."""

    def __init__(self, actor: nn.Module, setup: Any, action_size: int) -> None:
        self.network = actor
        train = setup.train
        self._uniform_until = train.warmup_steps if train.warmup_actions == "uniform" else 0
        self._shape = (setup.env.num_envs, action_size)
        self._noise = HeldNoise(self._shape, setup.algo.max_noise_hold)

    def act(
        self, obs: Mapping[str, Tensor], rng: torch.Generator, environment_steps: int
    ) -> Tensor:
        if environment_steps < self._uniform_until:
            return 2 * torch.rand(self._shape, generator=rng, device=rng.device) - 1
        network_device = next(self.network.parameters()).device
        mean, log_std = self.network(obs["actor"].to(network_device))
        mean, std = mean.to(rng.device), log_std.to(rng.device).exp()
        return torch.addcmul(mean, std, self._noise.next(rng)).tanh()
