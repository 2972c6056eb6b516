"""A recorded step: calls that read and write views of numbered buffers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor


@dataclass(slots=True, eq=False)
class View:
    """Where a tensor's elements are. `offset` and `strides` count elements."""

    buffer: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    is_whole: bool = False
    """It is the buffer's own tensor."""

    def of(self, whole: Tensor) -> Tensor:
        if self.is_whole:
            return whole
        return whole.as_strided(self.shape, self.strides, whole.storage_offset() + self.offset)

    def laid_out(self, shape: Any, strides: Any, skip: int = 0) -> "View":
        return View(self.buffer, self.offset + skip, tuple(shape), tuple(strides), self.dtype)

    def expand(self, shape: tuple[int, ...]) -> "View":
        if shape == self.shape:
            return self
        own = [
            0 if size == 1 else step for size, step in zip(self.shape, self.strides, strict=True)
        ]
        return self.laid_out(shape, [0] * (len(shape) - len(own)) + own)

    def narrow(self, dim: int, start: int, length: int) -> "View":
        shape = list(self.shape)
        shape[dim] = length
        return self.laid_out(shape, self.strides, start * self.strides[dim])

    def unsqueeze(self, dim: int) -> "View":
        dim %= len(self.shape) + 1
        shape, strides = list(self.shape), list(self.strides)
        shape.insert(dim, 1)
        strides.insert(dim, 0)
        return self.laid_out(shape, strides)


@dataclass(slots=True)
class Call:
    """A torch operation, or a function that is kept whole. Views stand in for its tensors."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    operands: list[View]
    """Every view in the arguments."""
    made: list[View]
    """The buffers that it returns, in order. It is empty if the call works in place."""
    is_operation: bool = True


def generator_in(args: Any, kwargs: Any) -> torch.Generator | None:
    return next(
        (each for each in (*args, *kwargs.values()) if isinstance(each, torch.Generator)), None
    )


@dataclass
class Tape:
    buffers: list[View] = field(default_factory=list)
    """The whole of each."""
    given: dict[int, Tensor] = field(default_factory=dict)
    """The tensors that existed before the step, by buffer."""
    written: set[int] = field(default_factory=set)
    """Those of them that it changes in place."""
    devices: set[torch.device] = field(default_factory=set)
    calls: list[Call] = field(default_factory=list)
    outputs: list[View] = field(default_factory=list)
    """What the step returns, or leaves in attributes."""

    def new_buffer(self, shape: Any, strides: Any, dtype: torch.dtype) -> View:
        whole = View(len(self.buffers), 0, tuple(shape), tuple(strides), dtype, is_whole=True)
        self.buffers.append(whole)
        return whole

    def give(self, tensor: Tensor) -> View:
        whole = self.new_buffer(tensor.shape, tensor.stride(), tensor.dtype)
        self.given[whole.buffer] = tensor
        return whole
