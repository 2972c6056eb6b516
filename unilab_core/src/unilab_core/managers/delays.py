"""Lags, in control steps, that may differ between worlds and between episodes."""

from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from unilab_core.errors import UserError
from unilab_core.managers.context import TermContext
from unilab_core.masks import assign

Delay = int | tuple[int, int]


def delay_range(delay: Any) -> tuple[int, int]:
    """The least and the most steps, both included."""
    ends = delay if isinstance(delay, tuple | list) else (delay, delay)
    whole = len(ends) == 2 and all(isinstance(end, Integral) for end in ends)
    if not (whole and 0 <= ends[0] <= ends[1]):
        raise UserError(
            "delay must be one whole number, 0 or more, or a range (low, high) of them, "
            f"not {delay!r}."
        )
    return int(ends[0]), int(ends[1])


def describe_delay(delay: Delay) -> int | list[int]:
    return list(delay_range(delay)) if isinstance(delay, tuple | list) else delay


class Lags:
    """Each world's lag for each range. Terms that are given the same range share it."""

    def __init__(self, runtime: TermContext) -> None:
        self._runtime = runtime
        self._drawn: dict[tuple[int, int], Tensor] = {}

    def within(self, low: int, high: int) -> Tensor:
        """(num_envs,), changed in place by `redraw`."""
        lags = torch.full((self._runtime.num_envs,), low, device=self._runtime.device)
        return lags if low == high else self._drawn.setdefault((low, high), lags)

    def redraw(self, mask: Tensor) -> None:
        for (low, high), lags in self._drawn.items():
            assign(lags, mask, self._runtime.uniform(low, high + 1).long().clamp(max=high))


def lagged(past: Tensor, lags: Tensor, count: int) -> Tensor:
    """The `count` samples that end `lags` before the last of `past`, (num_envs, depth, size)."""
    depth = past.shape[1]
    steps = torch.arange(depth - count, depth, device=past.device) - lags[:, None]
    return past.take_along_dim(steps[..., None], 1)


class DelayLine:
    """Gives back what it was given some steps ago, and what it was reset with until then."""

    def __init__(self, lags: Tensor, longest: int, size: int) -> None:
        self._lags = lags
        self._past = torch.zeros(len(lags), longest + 1, size, device=lags.device)

    def pass_on(self, value: Tensor) -> Tensor:
        self._past = torch.cat([self._past[:, 1:], value.unsqueeze(1)], 1)
        return lagged(self._past, self._lags, 1)[:, 0]

    def reset(self, mask: Tensor, value: Tensor | float) -> None:
        assign(self._past, mask, value.unsqueeze(-2) if isinstance(value, Tensor) else value)
