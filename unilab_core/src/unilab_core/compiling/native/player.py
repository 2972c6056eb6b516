"""Runs of loops, with the calls that stay in Python between them."""

import ctypes
from collections import defaultdict
from collections.abc import Collection, Mapping
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unilab_core.compiling.calls import allocated, make_call
from unilab_core.compiling.native.draws import with_draws_merged
from unilab_core.compiling.native.library import Loop, load_library
from unilab_core.compiling.native.loops import LoopWriter
from unilab_core.compiling.native.lowering import lower
from unilab_core.compiling.tape import Call, Tape, View

_CPU = torch.device("cpu")
_CACHE_LINE = 64


class _Loops(NamedTuple):
    table: np.ndarray
    address: int
    length: int


class NativePlayer:
    def __init__(self, tape: Tape) -> None:
        library = load_library()
        self._run_loops = library.run_loops
        writer = LoopWriter(tape, library.kernels)
        work: list[Loop | Call] = []
        for call in with_draws_merged(tape):
            loops = lower(call, writer)
            work += [call] if loops is None else loops
        calls = [each for each in work if isinstance(each, Call)]

        self._steps: list[Call | _Loops] = []
        for is_call, run in groupby(work, lambda each: isinstance(each, Call)):
            if is_call:
                self._steps += run  # type: ignore[arg-type]
            else:
                table = library.table(list(run))  # type: ignore[arg-type]
                self._steps.append(_Loops(table, table.ctypes.data, len(table)))

        # A buffer that Python never sees is scratch. Each of the others has a tensor.
        from_outside = {*tape.given, *(view.buffer for call in calls for view in call.made)}
        outputs = {view.buffer for view in tape.outputs} - from_outside
        arguments = {view.buffer for call in calls for view in call.operands}
        arguments -= from_outside | outputs
        self._outputs = [tape.buffers[buffer] for buffer in outputs]
        with torch.inference_mode(False):
            self._tensors = tape.given | {at: allocated(tape.buffers[at], _CPU) for at in arguments}
        self._addresses = (ctypes.c_void_p * len(tape.buffers))()
        for buffer, tensor in self._tensors.items():
            self._addresses[buffer] = tensor.data_ptr()
        offsets, size = _share_memory(tape, work, from_outside | outputs | arguments)
        self._scratch = torch.empty(size, dtype=torch.uint8)
        for buffer, offset in offsets.items():
            self._addresses[buffer] = self._scratch.data_ptr() + offset

    def __call__(self, inputs: Mapping[int, Tensor]) -> Mapping[int, Tensor]:
        tensors, addresses = self._tensors, self._addresses
        outputs = ((whole.buffer, allocated(whole, _CPU)) for whole in self._outputs)
        for buffer, tensor in chain(inputs.items(), outputs):
            tensors[buffer], addresses[buffer] = tensor, tensor.data_ptr()
        for step in self._steps:
            if isinstance(step, Call):
                make_call(step, tensors)
                for whole in step.made:
                    addresses[whole.buffer] = tensors[whole.buffer].data_ptr()
            elif not self._run_loops(step.address, step.length, addresses):
                raise IndexError(
                    "An index is out of range in a compiled step. env.compile=false shows where."
                )
        return tensors


def _share_memory(
    tape: Tape, work: list[Loop | Call], placed: Collection[int]
) -> tuple[dict[int, int], int]:
    """Each scratch buffer's offset, and the bytes in all. Reusing memory keeps it in the cache."""
    loops = [each[1] for each in work if not isinstance(each, Call)]
    last_uses = {view.buffer: index for index, views in enumerate(loops) for view in views}
    offsets: dict[int, int] = {}
    free: defaultdict[int, list[int]] = defaultdict(list)
    end = 0
    for index, views in enumerate(loops):
        sizes = {v.buffer: _size(tape.buffers[v.buffer]) for v in views if v.buffer not in placed}
        for buffer, size in sizes.items():
            if buffer not in offsets:
                offsets[buffer], end = (free[size].pop(), end) if free[size] else (end, end + size)
        for buffer, size in sizes.items():
            if last_uses[buffer] == index:
                free[size].append(offsets[buffer])
    return offsets, end


def _size(whole: View) -> int:
    """In bytes, rounded up to a power of two so that more buffers fit each other's places."""
    last = sum((size - 1) * stride for size, stride in zip(whole.shape, whole.strides, strict=True))
    return max(1 << ((last + 1) * whole.dtype.itemsize - 1).bit_length(), _CACHE_LINE)
