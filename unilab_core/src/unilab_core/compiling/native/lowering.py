"""Each torch operation as loops. A rule takes the view to write, and then torch's arguments."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from unilab_core.compiling.native import indexing
from unilab_core.compiling.native.library import Loop
from unilab_core.compiling.native.loops import LeftToTorchError, LoopWriter
from unilab_core.compiling.tape import Call, View

# Beyond these, torch's vectorised functions and matrix products make up for the cost of a call.
_MOST_FUNCTION_VALUES, _MOST_PRODUCTS = 4_000, 40_000
_Dims = int | Sequence[int] | None


def lower(call: Call, writer: LoopWriter) -> list[Loop] | None:
    """The loops that do `call`, or None if it is left to torch."""
    operation: Any = call.function
    rule = call.is_operation and _RULES.get(operation.overloadpacket.__name__.removesuffix("_"))
    if not rule or len(call.made) > 1:
        return None
    out = call.made[0] if call.made else call.args[0]
    writer.loops = []
    try:
        if rule is _constant:  # which needs the operation itself
            _constant(writer, out, call)
        else:
            rule(writer, out, *call.args, **call.kwargs)
    except LeftToTorchError:
        return None
    return writer.loops


def _elementwise(kernel: str, writer: LoopWriter, out: View, *inputs: Any, **options: Any) -> None:
    """Options are such as a rounding mode."""
    if any(value is not None for value in options.values()):
        raise LeftToTorchError
    writer.map(kernel, out, *inputs)


def _function(kernel: str, writer: LoopWriter, out: View, *inputs: Any) -> None:
    if math.prod(out.shape) > _MOST_FUNCTION_VALUES:
        raise LeftToTorchError
    writer.map(kernel, out, *inputs)


def _scaled(kernel: str, writer: LoopWriter, out: View, a: Any, b: Any, alpha: float = 1) -> None:
    if alpha == 1:
        writer.map(kernel, out, a, b)
    else:
        writer.map(f"{kernel}_product", out, a, b, alpha)


def _compare(kernel: str, writer: LoopWriter, out: View, a: Any, b: Any) -> None:
    if out.dtype != torch.bool:
        raise LeftToTorchError
    types = {x.dtype if isinstance(x, View) else type(x) for x in (a, b)}
    if types <= {torch.bool, bool} and kernel in ("eq", "ne"):
        dtype = torch.bool
    else:
        dtype = torch.float32 if types & {torch.float32, float} else torch.int64
    writer.map(kernel, out, a, b, dtype=dtype)


def _logical(kernel: str, writer: LoopWriter, out: View, *inputs: Any) -> None:
    if out.dtype != torch.bool:
        raise LeftToTorchError
    writer.map(kernel, out, *inputs)


def _clamp(writer: LoopWriter, out: View, x: View, min: Any = None, max: Any = None) -> None:
    if min is None or max is None:
        writer.map("maximum" if max is None else "minimum", out, x, min if max is None else max)
    else:
        writer.map("clamp", out, x, min, max)


def _where(writer: LoopWriter, out: View, condition: View, a: View, b: View) -> None:
    values = writer.cast(a, out.dtype), writer.cast(b, out.dtype)
    writer.emit("where", out.dtype, out, writer.cast(condition, torch.bool), *values)


def _pow(writer: LoopWriter, out: View, x: Any, exponent: Any) -> None:
    if isinstance(exponent, View) or exponent != 2:
        raise LeftToTorchError
    writer.map("mul", out, x, x)


def _remainder(writer: LoopWriter, out: View, x: Any, divisor: Any) -> None:
    if not out.dtype.is_floating_point and (isinstance(divisor, View) or divisor < 1):
        raise LeftToTorchError  # which reports a division by zero
    writer.map("remainder", out, x, divisor)


def _addcmul(writer: LoopWriter, out: View, x: View, a: View, b: View, value: float = 1) -> None:
    writer.map("add_product", out, x, a if value == 1 else writer.computed("mul", out, a, value), b)


def _lerp(writer: LoopWriter, out: View, start: View, end: View, weight: Any) -> None:
    writer.map("lerp", out, start, end, weight)


def _nan_to_num(
    writer: LoopWriter, out: View, x: View, nan: Any = None, posinf: Any = None, neginf: Any = None
) -> None:
    if posinf != (None if neginf is None else -neginf):  # the kernel has one value for both
        raise LeftToTorchError
    large = torch.finfo(torch.float32).max if posinf is None else posinf
    writer.map("nan_to_num", out, x, nan or 0, large)


def _cross(writer: LoopWriter, out: View, a: View, b: View, dim: int = -1) -> None:
    out_, a_, b_ = ([view.narrow(dim, axis, 1) for axis in range(3)] for view in (out, a, b))
    for x, y, z in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
        writer.map("mul", out_[x], a_[y], b_[z])
        writer.map("sub_product", out_[x], out_[x], a_[z], b_[y])


def _matrix_product(writer: LoopWriter, out: View, a: View, b: View) -> None:
    shape = (*a.shape, b.shape[-1])
    if math.prod(shape) > _MOST_PRODUCTS:
        raise LeftToTorchError
    total = out.unsqueeze(-2).expand(shape)
    writer.copy(out, 0)
    writer.map("add_product", total, total, a.unsqueeze(-1), b.unsqueeze(-3))


def _reduce(
    kernel: str,
    writer: LoopWriter,
    out: View,
    x: View,
    dim: _Dims = None,
    keepdim: bool = False,
    dtype: torch.dtype | None = None,
) -> None:
    if not x.shape or 0 in x.shape or (isinstance(dim, Sequence) and not dim and kernel != "add"):
        raise LeftToTorchError
    chosen = [dim] if isinstance(dim, int) else dim or range(len(x.shape))
    first = x
    for axis in sorted(axis % len(x.shape) for axis in chosen):
        first = first.narrow(axis, 0, 1)
        out = out if keepdim else out.unsqueeze(axis)
    writer.copy(out, 0 if kernel == "add" else first)
    writer.map(kernel, out.expand(x.shape), out, x)


def _mean(writer: LoopWriter, out: View, x: View, *args: Any, **options: Any) -> None:
    _reduce("add", writer, out, x, *args, **options)
    writer.map("div", out, out, math.prod(x.shape) // max(math.prod(out.shape), 1))


def _norm(
    writer: LoopWriter, out: View, x: View, ord: float = 2, *args: Any, **options: Any
) -> None:
    if ord != 2:
        raise LeftToTorchError
    _reduce("add", writer, out, writer.computed("mul", x, x, x), *args, **options)
    writer.map("sqrt", out, out)


def _cat(writer: LoopWriter, out: View, parts: Sequence[View], dim: int = 0) -> None:
    start = 0
    for part in (part for part in parts if 0 not in part.shape):
        writer.copy(out.narrow(dim, start, part.shape[dim]), part)
        start += part.shape[dim]


def _stack(writer: LoopWriter, out: View, parts: Sequence[View], dim: int = 0) -> None:
    _cat(writer, out, [part.unsqueeze(dim) for part in parts], dim)


def _flip(writer: LoopWriter, out: View, x: View, dims: Sequence[int]) -> None:
    if not x.shape:
        raise LeftToTorchError
    strides, skip = list(x.strides), 0
    for dim in dims:
        skip += (x.shape[dim] - 1) * strides[dim]
        strides[dim] *= -1
    writer.copy(out, x.laid_out(x.shape, strides, skip))


def _copy(writer: LoopWriter, out: View, _: View, source: Any, *options: Any) -> None:
    """`source` may have more dimensions than `out`, each of length 1."""
    if isinstance(source, View) and len(source.shape) > len(out.shape):
        raise LeftToTorchError
    writer.copy(out, source)


def _constant(writer: LoopWriter, out: View, call: Call) -> None:
    writer.copy(out, writer.constant(call.function(*call.args, **call.kwargs)))


def _each(rule: Callable[..., None], *same: str, **renamed: str) -> dict[str, Callable[..., None]]:
    """The rule for each operation, with the kernel of its own name or of the one given."""
    kernels = dict(zip(same, same, strict=True)) | renamed
    return {name: partial(rule, kernel) for name, kernel in kernels.items()}


_RULES: dict[str, Callable[..., None]] = {
    **_each(_elementwise, "mul", "div", "neg", "abs", "sqrt", "floor", "frac", "round"),
    **_each(_elementwise, "minimum", "maximum", "copysign"),
    **_each(_elementwise, clamp_min="maximum", clamp_max="minimum"),
    **_each(_function, "exp", "log", "tanh", "sin", "cos", "atan2"),
    **_each(_scaled, "add", "sub"),
    **_each(_compare, "eq", "ne", "lt", "le"),
    **_each(_logical, bitwise_and="minimum", logical_and="minimum"),
    **_each(_logical, bitwise_or="maximum", logical_or="maximum"),
    **_each(_reduce, sum="add", amin="minimum", amax="maximum", all="minimum", any="maximum"),
    **dict.fromkeys(["eye", "arange", "zeros", "ones", "full", "scalar_tensor"], _constant),
    **dict.fromkeys(["clone", "_to_copy"], lambda w, out, x, **_: w.copy(out, x)),
    **dict.fromkeys(["zeros_like", "new_zeros", "zero"], lambda w, out, *_, **__: w.copy(out, 0)),
    **dict.fromkeys(["ones_like", "new_ones"], lambda w, out, *_, **__: w.copy(out, 1)),
    **dict.fromkeys(["copy", "fill"], _copy),
    **dict.fromkeys(["mm", "bmm"], _matrix_product),
    **indexing.RULES,
    "full_like": lambda w, out, _, value, **__: w.copy(out, value),
    "gt": lambda w, out, a, b: _compare("lt", w, out, b, a),
    "ge": lambda w, out, a, b: _compare("le", w, out, b, a),
    "isnan": lambda w, out, x: _compare("ne", w, out, x, x),
    "bitwise_not": lambda w, out, x: _logical("eq", w, out, x, False),
    "logical_not": lambda w, out, x: _logical("eq", w, out, x, False),
    "rsub": lambda w, out, a, b, alpha=1: _scaled("sub", w, out, b, a, alpha),
    "reciprocal": lambda w, out, x: w.map("div", out, 1, x),
    "clamp": _clamp,
    "where": _where,
    "pow": _pow,
    "remainder": _remainder,
    "addcmul": _addcmul,
    "lerp": _lerp,
    "nan_to_num": _nan_to_num,
    "linalg_cross": _cross,
    "mean": _mean,
    "linalg_vector_norm": _norm,
    "cat": _cat,
    "stack": _stack,
    "flip": _flip,
}
