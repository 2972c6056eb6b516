"""Replays a function as a CUDA graph, which spares the host its hundreds of small launches."""

from collections.abc import Callable

import torch
from torch import Tensor

_WARM_UP_CALLS = 3


class Graphed:
    """`function` must take tensors of fixed shapes, and neither branch on them nor read them."""

    def __init__(self, function: Callable[..., dict[str, Tensor]]) -> None:
        self._function, self._calls = function, 0
        self._stream, self._graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def __call__(self, *inputs: Tensor) -> dict[str, Tensor]:
        """The results are overwritten by the next call."""
        self._calls += 1
        if self._calls <= _WARM_UP_CALLS:
            # These calls allocate the optimizers' state and compile, which a capture cannot.
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                outputs = self._function(*inputs)
            torch.cuda.current_stream().wait_stream(self._stream)
            return outputs
        if self._calls == _WARM_UP_CALLS + 1:
            self._inputs = [tensor.clone() for tensor in inputs]
            with torch.cuda.graph(self._graph, stream=self._stream):
                self._outputs = self._function(*self._inputs)
        for static, tensor in zip(self._inputs, inputs, strict=True):
            static.copy_(tensor)
        self._graph.replay()
        return self._outputs
