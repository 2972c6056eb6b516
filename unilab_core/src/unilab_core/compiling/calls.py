"""Makes one of a tape's calls, on whatever device its tensors are."""

from typing import Any

import torch
from torch import Tensor

from unilab_core.compiling.tape import Call, View
from unilab_core.compiling.trees import mapped, tensors_in


def make_call(call: Call, tensors: dict[int, Tensor]) -> None:
    """`tensors` has the whole of each buffer that it reads, and gains those that it makes."""

    def resolved(leaf: Any) -> Any:
        return leaf.of(tensors[leaf.buffer]) if isinstance(leaf, View) else leaf

    args, kwargs = call.args, call.kwargs
    if call.operands:
        args, kwargs = mapped(args, resolved), mapped(kwargs, resolved)
    result = call.function(*args, **kwargs)
    if call.made:
        for whole, tensor in zip(call.made, tensors_in(result), strict=True):
            tensors[whole.buffer] = _as_recorded(call, whole, tensor)


def _as_recorded(call: Call, whole: View, tensor: Tensor) -> Tensor:
    if tensor.shape != whole.shape or tensor.dtype != whole.dtype:
        raise RuntimeError(
            f"{call.function.__qualname__} returned {tensor.dtype} {tuple(tensor.shape)} in a "
            f"compiled step, which was recorded with {whole.dtype} {whole.shape}."
        )
    if tensor.stride() == whole.strides:
        return tensor
    return allocated(whole, tensor.device).copy_(tensor)


def allocated(whole: View, device: torch.device) -> Tensor:
    return torch.empty_strided(whole.shape, whole.strides, dtype=whole.dtype, device=device)
