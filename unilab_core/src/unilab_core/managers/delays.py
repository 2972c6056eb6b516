"""Latency of actions and observations, in control steps, sampled for each env and episode."""

from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from unilab_core.errors import UserError
from unilab_core.managers.context import TermContext
from unilab_core.masks import assign

Delay = int | tuple[int, int]


def delay_range(delay: Any) -> tuple[int, int]:
    """Validate a `delay`, and return its minimum and maximum, both included."""
    ends = delay if isinstance(delay, tuple | list) else (delay, delay)
    are_integers = len(ends) == 2 and all(isinstance(end, Integral) for end in ends)
    if not (are_integers and 0 <= ends[0] <= ends[1]):
        raise UserError(
            "delay must be one whole number, 0 or more, or a range (low, high) of them, "
            f"not {delay!r}."
        )
    return int(ends[0]), int(ends[1])


def describe_delay(delay: Delay) -> int | list[int]:
    return list(delay_range(delay)) if isinstance(delay, tuple | list) else delay


class DelaySampler:
    """Each env's delay for each range. Terms that have the same range share it."""

    def __init__(self, runtime: TermContext) -> None:
        self._runtime = runtime
        self._delays: dict[tuple[int, int], Tensor] = {}

    def delays_for(self, low: int, high: int) -> Tensor:
        """Return the delays for a range, (num_envs,). `resample` changes them in place."""
        delays = torch.full((self._runtime.num_envs,), low, device=self._runtime.device)
        return delays if low == high else self._delays.setdefault((low, high), delays)

    def resample(self, mask: Tensor) -> None:
        for (low, high), delays in self._delays.items():
            assign(delays, mask, self._runtime.uniform(low, high + 1).long().clamp(max=high))


def delayed(history: Tensor, delays: Tensor, count: int) -> Tensor:
    """Return the `count` samples that end `delays` before the last of `history`.

    `history` is (num_envs, depth, size), and the result is (num_envs, count, size).
    """
    depth = history.shape[1]
    steps = torch.arange(depth - count, depth, device=history.device) - delays[:, None]
    return history.take_along_dim(steps[..., None], 1)


class DelayLine:
    """Returns what it was given some steps ago, or until then the value that it was reset with."""

    def __init__(self, delays: Tensor, max_delay: int, size: int) -> None:
        self._delays = delays
        self._history = torch.zeros(len(delays), max_delay + 1, size, device=delays.device)

    def push(self, value: Tensor) -> Tensor:
        self._history = torch.cat([self._history[:, 1:], value.unsqueeze(1)], 1)
        return delayed(self._history, self._delays, 1)[:, 0]

    def reset(self, mask: Tensor, value: Tensor | float) -> None:
        assign(self._history, mask, value.unsqueeze(-2) if isinstance(value, Tensor) else value)
