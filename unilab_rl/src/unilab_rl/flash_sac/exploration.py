"""Exploration noise that is held for a random number of steps."""

import torch
from torch import Tensor


class HeldNoise:
    """Each world has its own noise; one hold length L, with P(L) ∝ L⁻², serves them all."""

    def __init__(self, shape: tuple[int, int], max_hold: int, rng: torch.Generator) -> None:
        self._shape, self._rng = shape, rng
        self._odds = torch.arange(1.0, max_hold + 1) ** -2
        self._holds: list[int] = []
        self._noise = torch.empty(0)
        self._steps_left = 0

    def next(self) -> Tensor:
        if self._steps_left == 0:
            if not self._holds:
                # Drawn many at a time, since the host needs them and a GPU would have to wait.
                odds = self._odds.to(self._rng.device)
                self._holds = (odds.multinomial(1024, True, generator=self._rng) + 1).tolist()
            self._steps_left = self._holds.pop()
            self._noise = torch.randn(self._shape, generator=self._rng, device=self._rng.device)
        self._steps_left -= 1
        return self._noise
