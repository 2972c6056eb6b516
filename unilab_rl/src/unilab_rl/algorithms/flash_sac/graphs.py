"""Replays a function as a CUDA graph, which spares the host its hundreds of small launches."""

from collections.abc import Callable

import torch
from torch import Tensor

_WARM_UP_CALLS = 3


class Graphed:
    """`function` must take tensors of fixed shapes, and neither branch on them nor read them."""

    def __init__(self, function: Callable[..., dict[str, Tensor]], device: torch.device) -> None:
        self._function, self._device, self._calls = function, device, 0
        self._stream, self._graph = torch.cuda.Stream(device), torch.cuda.CUDAGraph()

    def __call__(self, *inputs: Tensor) -> dict[str, Tensor]:
        """The results are overwritten by the next call."""
        self._calls += 1
        if self._calls == 1:
            # Warming up on the very buffers that are captured leaves nothing to compile again.
            self._inputs = [torch.empty_like(tensor) for tensor in inputs]
        for static, tensor in zip(self._inputs, inputs, strict=True):
            static.copy_(tensor)
        with torch.cuda.device(self._device):
            if self._calls <= _WARM_UP_CALLS:
                return self._warm_up()
            if self._calls == _WARM_UP_CALLS + 1:
                with torch.cuda.graph(self._graph, stream=self._stream):
                    self._outputs = self._function(*self._inputs)
            self._graph.replay()
        return self._outputs

    def _warm_up(self) -> dict[str, Tensor]:
        """This allocates the optimizers' state and compiles, which a capture cannot."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            outputs = self._function(*self._inputs)
        torch.cuda.current_stream().wait_stream(self._stream)
        return outputs
