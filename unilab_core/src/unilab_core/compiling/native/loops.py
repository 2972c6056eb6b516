"""Writes loops over views, with the casts, broadcasts and constants that they need."""

import math
from collections.abc import Container, Sequence
from typing import Any

import torch

from unilab_core.compiling.native.library import MOST_DIMS, Loop
from unilab_core.compiling.tape import Tape, View

_TYPES = {torch.float32: "f32", torch.int64: "i64", torch.int32: "i32", torch.bool: "b8"}


class LeftToTorchError(Exception):
    """There is no loop for this, or torch's own is faster."""


class LoopWriter:
    def __init__(self, tape: Tape, kernels: Container[str]) -> None:
        self.loops: list[Loop] = []
        self._tape, self._kernels = tape, kernels
        self._constants: dict[tuple[str, torch.dtype], View] = {}

    def emit(self, kernel: str, dtype: torch.dtype, *operands: View) -> None:
        """The operands broadcast to the first one's shape."""
        name, shape = f"{kernel}_{_TYPES.get(dtype)}", operands[0].shape
        if name not in self._kernels or len(shape) > MOST_DIMS:
            raise LeftToTorchError
        if 0 not in shape:
            self.loops.append((name, [view.expand(shape) for view in operands]))

    def map(self, kernel: str, out: View, *inputs: Any, dtype: torch.dtype | None = None) -> None:
        """Views and numbers go in as `dtype`, which is by default that of `out`."""
        dtype = dtype or out.dtype
        self.emit(kernel, dtype, out, *(self.cast(value, dtype) for value in inputs))

    def computed(self, kernel: str, like: View, *inputs: Any) -> View:
        self.map(kernel, out := self.temporary(like.shape, like.dtype), *inputs)
        return out

    def copy(self, out: View, source: Any) -> None:
        view = source if isinstance(source, View) else self.cast(source, out.dtype)
        self.emit(f"from_{_TYPES.get(view.dtype)}", out.dtype, out, view)

    def cast(self, value: Any, dtype: torch.dtype) -> View:
        if not isinstance(value, View):
            key = repr(value), dtype  # since 0.0 equals -0.0
            if key not in self._constants:
                exact = torch.float64 if isinstance(value, float) else None
                self._constants[key] = self.constant(torch.tensor(value, dtype=exact).to(dtype))
            return self._constants[key]
        if value.dtype != dtype:
            self.copy(converted := self.temporary(value.shape, dtype), value)
            return converted
        return value

    def constant(self, tensor: torch.Tensor) -> View:
        return self._tape.give(tensor)

    def temporary(self, shape: Sequence[int], dtype: torch.dtype) -> View:
        strides = [math.prod(shape[dim + 1 :]) for dim in range(len(shape))]
        return self._tape.new_buffer(shape, strides, dtype)
