"""The rules for reading and writing by index. Every index is checked as the loops run."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from unilab_core.compiling.native.loops import LeftToTorchError, LoopWriter
from unilab_core.compiling.tape import View

_Indices = Sequence[View | None]


def _offsets(writer: LoopWriter, table: View, dim: int, index: View) -> View:
    """In bytes from the start of `table`."""
    if index.dtype == torch.bool or not table.shape:
        raise LeftToTorchError
    offsets = writer.temporary(index.shape, torch.int64)
    stride = table.strides[dim] * table.dtype.itemsize
    writer.map("offset", offsets, index, table.shape[dim], stride)
    return offsets


def _picking(writer: LoopWriter, table: View, indices: _Indices) -> tuple[View, View]:
    """`table` where every index is 0, and offsets from there, both shaped as `table[indices]`."""
    by_dim = {
        dim: _offsets(writer, table, dim, index)
        for dim, index in enumerate(indices)
        if index is not None
    }
    offsets, *others = by_dim.values()
    for other in others:
        total = writer.temporary(np.broadcast_shapes(offsets.shape, other.shape), torch.int64)
        writer.map("add", total, offsets, other)
        offsets = total
    # The indices' dimensions take the place of those that they index, unless those lie apart.
    place = min(by_dim) if max(by_dim) - min(by_dim) < len(by_dim) else 0
    shape, strides = (
        [value for dim, value in enumerate(values) if dim not in by_dim]
        for values in (table.shape, table.strides)
    )
    offset_strides = [0] * len(shape)
    shape[place:place] = offsets.shape
    strides[place:place] = [0] * len(offsets.shape)
    offset_strides[place:place] = offsets.strides
    return table.laid_out(shape, strides), offsets.laid_out(shape, offset_strides)


def _index(writer: LoopWriter, out: View, table: View, indices: _Indices) -> None:
    writer.emit("take", out.dtype, out, *_picking(writer, table, indices))


def _index_select(writer: LoopWriter, out: View, table: View, dim: int, index: View) -> None:
    if not (index.shape and table.shape):
        raise LeftToTorchError
    _index(writer, out, table, [*[None] * (dim % len(table.shape)), index])


def _gather(writer: LoopWriter, out: View, table: View, dim: int, index: View, **_: bool) -> None:
    offsets, strides = _offsets(writer, table, dim, index), list(table.strides)
    strides[dim] = 0
    writer.emit("take", out.dtype, out, table.laid_out(out.shape, strides), offsets)


def _index_put(
    writer: LoopWriter,
    out: View,
    table: View,
    indices: _Indices,
    values: View,
    accumulate: bool = False,
) -> None:
    if out is not table:
        writer.copy(out, table)
    places, offsets = _picking(writer, out, indices)
    if len(values.shape) > len(places.shape):
        raise LeftToTorchError
    kernel = "put_add" if accumulate else "put"
    writer.emit(kernel, out.dtype, places, writer.cast(values, out.dtype), offsets)


def _index_add(
    writer: LoopWriter,
    out: View,
    table: View,
    dim: int,
    index: View,
    values: View,
    alpha: float = 1,
) -> None:
    if alpha != 1 or not (index.shape and table.shape):
        raise LeftToTorchError
    indices = [*[None] * (dim % len(table.shape)), index]
    _index_put(writer, out, table, indices, values, accumulate=True)


RULES: dict[str, Callable[..., None]] = {
    "index": _index,
    "index_select": _index_select,
    "gather": _gather,
    "index_put": _index_put,
    "index_add": _index_add,
}
