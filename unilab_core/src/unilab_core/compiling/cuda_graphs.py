"""Plays a tape as CUDA graphs, between which the backend launches its own.

Newton's graphs are not taken into ours. Its solver's loop ends a capture and begins another, and
torch would then no longer know which memory is the graph's.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import groupby, product

import torch
from torch import Tensor

from unilab_core.compiling.calls import allocated, make_call
from unilab_core.compiling.marks import NotRecordableError
from unilab_core.compiling.tape import Call, Tape, generator_in

Launch = Callable[[], None]


class GraphPlayer:
    """A graph reads and writes fixed addresses, while a step makes new tensors.

    So those that move are copied in before the launches, and the outputs are copied out after.
    """

    def __init__(self, tape: Tape, device: torch.device) -> None:
        self._tape, self._device = tape, device
        self._outputs = {view.buffer for view in tape.outputs} - tape.given.keys()
        uses = ((view, call) for call in tape.calls for view in (*call.made, *call.operands))
        self._last_uses = {view.buffer: call for view, call in uses}
        passed = (view for call in tape.calls if not call.is_operation for view in call.operands)
        self._kept = {*tape.given, *self._outputs, *(view.buffer for view in passed)}
        self._is_warm = False
        self._moving: set[int] = set()
        self._fixed: dict[int, Tensor] = {}
        self._launches: list[Launch] = []

    def __call__(self, inputs: Mapping[int, Tensor]) -> Mapping[int, Tensor]:
        tape = self._tape
        if not self._is_warm:
            # Many recordings are played once, to fill caches from the host. That is not captured.
            self._is_warm, self._fixed = True, {**tape.given, **inputs}
            self._make(tape.calls)
            return self._fixed
        if not self._launches or self._moving != set(inputs):
            self._check(inputs)
            try:
                with torch.inference_mode(False):  # or they could be written to only in that mode
                    self._launches, self._moving = self._capture(inputs), set(inputs)
            except RuntimeError as error:
                raise NotRecordableError(f"capturing it raised {error!r}") from error
        _copy_all({buffer: self._fixed[buffer] for buffer in inputs}, inputs)
        for launch in self._launches:
            launch()
        _copy_all({buffer: inputs[buffer] for buffer in tape.written & self._moving}, self._fixed)
        outputs = {buffer: self._like(buffer) for buffer in self._outputs}
        _copy_all(outputs, self._fixed)
        return {**tape.given, **inputs, **outputs}

    def _check(self, inputs: Mapping[int, Tensor]) -> None:
        if self._tape.devices - {self._device}:
            raise NotRecordableError(f"it has tensors that are not on {self._device}")
        given = {**self._tape.given, **inputs}
        memory = {buffer: tensor.untyped_storage().data_ptr() for buffer, tensor in given.items()}
        for written, other in product(self._tape.written, given):
            is_copied = written in inputs or other in inputs
            if is_copied and written != other and memory[written] == memory[other] != 0:
                raise NotRecordableError("an attribute is set to a view of a tensor that it writes")

    def _capture(self, inputs: Mapping[int, Tensor]) -> list[Launch]:
        """Nothing runs yet."""
        self._fixed = self._tape.given | {buffer: self._like(buffer) for buffer in inputs}
        launches, graphs = [], Graphs(self._device)
        for are_operations, run in groupby(self._tape.calls, lambda call: call.is_operation):
            calls = list(run)
            if are_operations:
                launches.append(graphs.capture(partial(self._make, calls), _generators(calls)))
                continue
            for call in calls:
                results = {whole.buffer: self._like(whole.buffer) for whole in call.made}
                self._fixed |= results
                launches.append(partial(self._make_outside, call, results))
        return launches

    def _make(self, calls: Sequence[Call]) -> None:
        for call in calls:
            make_call(call, self._fixed)
            # So that later operations reuse the memory.
            for buffer in {view.buffer for view in (*call.made, *call.operands)} - self._kept:
                if self._last_uses[buffer] is call:
                    del self._fixed[buffer]

    def _make_outside(self, call: Call, results: Mapping[int, Tensor]) -> None:
        tensors = {view.buffer: self._fixed[view.buffer] for view in call.operands}
        make_call(call, tensors)
        _copy_all(results, tensors)

    def _like(self, buffer: int) -> Tensor:
        return allocated(self._tape.buffers[buffer], self._device)


class Graphs:
    """Graphs that share memory, and so must be launched in the order of their capture."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._stream = device, torch.cuda.Stream(device)
        self._pool = torch.cuda.graph_pool_handle()

    def capture(self, work: Launch, generators: Sequence[torch.Generator]) -> Launch:
        """Each launch draws from the generators as they then are."""
        with torch.cuda.device(self._device):
            graph = torch.cuda.CUDAGraph()
            for generator in generators:
                graph.register_generator_state(generator)
            with torch.cuda.graph(graph, self._pool, self._stream, "thread_local"):
                work()
        return graph.replay


def _generators(calls: Sequence[Call]) -> list[torch.Generator]:
    return list(filter(None, {generator_in(call.args, call.kwargs) for call in calls}))


def _copy_all(destinations: Mapping[int, Tensor], sources: Mapping[int, Tensor]) -> None:
    """Torch copies a list of one type in one launch."""
    for dtype in {tensor.dtype for tensor in destinations.values()}:
        chosen = [at for at, tensor in destinations.items() if tensor.dtype == dtype]
        torch._foreach_copy_(
            [_stored(destinations[at]) for at in chosen], [_stored(sources[at]) for at in chosen]
        )


def _stored(tensor: Tensor) -> Tensor:
    """Without the repeats of an expanded tensor, which cannot be written to."""
    if 0 not in tensor.stride():
        return tensor
    return tensor[tuple(slice(None if step else 1) for step in tensor.stride())]
