"""Runs a step for its operations alone. No tensor that existed before it is changed."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from unilab_core.compiling.marks import Kind, NotRecordableError, is_recording, listener
from unilab_core.compiling.state import holds_state
from unilab_core.compiling.tape import Call, Tape, View, generator_in
from unilab_core.compiling.trees import mapped, tensors_in

_aten = torch.ops.aten
_READING_VALUES = {
    **dict.fromkeys(["numpy", "__array__", "__dlpack__", "data_ptr"], "NumPy or another library"),
    **dict.fromkeys(["item", "__float__", "__int__", "__index__"], "a conversion to a number"),
    **dict.fromkeys(["tolist", "__deepcopy__", "__reduce_ex__"], "a copy made in Python"),
    "__bool__": "a condition",
}
_MOVING_MEMORY = {"set_", "resize_", "resize_as_"}
_NOT_THE_CAUSE = Path(torch.__file__).parent, Path(__file__).parent


class Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.tape = Tape()
        # By `id`. The tensor is held too, so that no other can take its `id`.
        self._buffer_of: dict[int, tuple[int, Tensor]] = {}
        self._first_offsets: dict[int, int] = {}
        self._generators: dict[int, torch.Generator] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch imports its compiler, which takes seconds

    @contextmanager
    def recording(self) -> Iterator[None]:
        token = listener.set(self)
        try:
            with torch.no_grad(), _HostReadsRefused(), self:
                yield
        finally:
            listener.reset(token)

    def view_of(self, tensor: Tensor) -> View:
        if id(tensor) not in self._buffer_of:
            self._adopt(tensor, self.tape.give(tensor))
        buffer, _ = self._buffer_of[id(tensor)]
        whole, shape, strides = self.tape.buffers[buffer], tuple(tensor.shape), tensor.stride()
        offset = int(tensor.storage_offset()) - self._first_offsets[buffer]
        if (offset, shape, strides) == (0, whole.shape, whole.strides):
            return whole
        return View(buffer, offset, shape, strides, tensor.dtype)

    def note_call(self, function: Callable[..., Any], args: Any, kwargs: Any, kind: Kind) -> Any:
        if kind == "eager":
            mapped((args, kwargs), _refuse_objects)
        call, token = self._call(function, args, kwargs), listener.set(None)
        call.is_operation = False
        try:
            result = mapped(function(*args, **kwargs), _own_copy) if kind == "eager" else None
        finally:
            listener.reset(token)
        self._append(call, result)
        return result

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, op.overloadpacket.__name__
        if not is_recording():
            return op(*args, **kwargs)
        if op._can_decompose():  # these arrive whole only in inference mode
            with self:
                return op.decompose(*args, **kwargs)
        if name in _MOVING_MEMORY:
            raise _refusal(f"{name} moves a tensor's memory")
        if op is _aten.lift_fresh.default:  # a literal, which each step must get anew
            op = _aten.clone.default
        if op.is_view or op is _aten._unsafe_view.default or torch.Tag.inplace_view in op.tags:
            return self._note_view(op, args, kwargs)
        if _reads_values(op, args):
            raise _reading("an operation" if name.startswith("_") else name)
        call = self._call(op, args, kwargs)
        if op._schema.is_mutable:
            return self._note_write(call, op, args, kwargs)
        result = _without_drawing(op, args, kwargs)
        self._append(call, result)
        return result

    def _note_view(self, op: Any, args: Any, kwargs: Any) -> Any:
        base = self.view_of(args[0])
        if op._schema.is_mutable and base.buffer in self.tape.given:
            raise _refusal(f"{op.overloadpacket.__name__} reshapes a tensor in place")
        result = op(*args, **kwargs)
        for view in [result] if isinstance(result, Tensor) else result:
            shares_memory = view.untyped_storage()._cdata == args[0].untyped_storage()._cdata
            if view.dtype != base.dtype or not shares_memory:
                raise _refusal(f"{op.overloadpacket.__name__} gives no plain view")
            self._buffer_of[id(view)] = base.buffer, view
        return result

    def _note_write(self, call: Call, op: Any, args: Any, kwargs: Any) -> Any:
        """The operation is tried on a copy, so that it raises what it would raise."""
        if not _writes_only_its_first(op):
            raise _refusal(f"{op} writes to more than its first argument")
        target = call.args[0].buffer
        if target in self.tape.given:
            self.tape.written.add(target)
        written = args[0].clone() if target in self.tape.given else args[0]
        _without_drawing(op, (written, *args[1:]), kwargs)
        self.tape.calls.append(call)
        return args[0]

    def _call(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Call:
        operands: list[View] = []

        def seen(leaf: Any) -> Any:
            if isinstance(leaf, torch.Generator):  # each operation gets another wrapper of it
                return self._generators.setdefault(leaf._cdata, leaf)  # type: ignore[attr-defined]
            if not isinstance(leaf, Tensor):
                return leaf
            operands.append(self.view_of(leaf))
            return operands[-1]

        return Call(function, mapped(args, seen), mapped(kwargs, seen), operands, [])

    def _append(self, call: Call, result: Any) -> None:
        for tensor in tensors_in(result):
            call.made.append(self.tape.new_buffer(tensor.shape, tensor.stride(), tensor.dtype))
            self._adopt(tensor, call.made[-1])
        self.tape.calls.append(call)

    def _adopt(self, tensor: Tensor, whole: View) -> None:
        self._buffer_of[id(tensor)] = whole.buffer, tensor
        self.tape.devices.add(tensor.device)
        self._first_offsets[whole.buffer] = int(tensor.storage_offset())


class _HostReadsRefused(TorchFunctionMode):
    """These read memory without dispatching an operation."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if is_recording():
            if name in _READING_VALUES:
                raise _reading(_READING_VALUES[name])
            if _takes_tensors_as_numbers(name, args):
                raise _reading("an argument that is meant for numbers")
            if name == "__set__" and func.__self__.__name__ == "data":
                raise _refusal("setting `data` moves a tensor's memory")
        return func(*args, **kwargs or {})


def _takes_tensors_as_numbers(name: str, args: tuple[Any, ...]) -> bool:
    if name in ("tensor", "as_tensor", "asarray", "new_tensor"):
        numbers = [value for value in args if not isinstance(value, Tensor)]
    elif name in ("__getitem__", "__setitem__"):
        indices = args[1] if isinstance(args[1], tuple) else [args[1]]
        numbers = [index for index in indices if not isinstance(index, Tensor)]
    else:
        numbers = list(args[1:]) if name == "tensor_split" else []
    return bool(tensors_in(numbers))


def _refuse_objects(leaf: Any) -> None:
    if not isinstance(leaf, Tensor) and holds_state(type(leaf), ()):
        raise _refusal(f"an eager function takes a {type(leaf).__name__}, and not its tensors")


def _own_copy(leaf: Any) -> Tensor:
    if not isinstance(leaf, Tensor):
        raise _refusal(f"an eager function returns a {type(leaf).__name__}")
    return leaf.clone(memory_format=torch.contiguous_format)


def _reads_values(op: Any, args: Any) -> bool:
    if op is _aten.index.Tensor:
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    return torch.Tag.data_dependent_output in op.tags or torch.Tag.dynamic_output_shape in op.tags


@cache
def _writes_only_its_first(op: Any) -> bool:
    first, *others = op._schema.arguments
    is_one_tensor = isinstance(first.type, torch.TensorType)
    return is_one_tensor and not any(other.is_write for other in others)


def _without_drawing(op: Any, args: Any, kwargs: Any) -> Any:
    """Run the operation, and put back any random numbers that it takes."""
    if torch.Tag.nondeterministic_seeded not in op.tags:
        return op(*args, **kwargs)
    generator = generator_in(args, kwargs) or torch.default_generator
    state = generator.get_state()
    try:
        return op(*args, **kwargs)
    finally:
        generator.set_state(state)


def _reading(what: str) -> NotRecordableError:
    return _refusal(f"{what} reads a tensor's values outside an `eager` function")


def _refusal(what: str) -> NotRecordableError:
    cause = next(
        frame
        for frame in reversed(traceback.extract_stack())
        if not any(Path(frame.filename).is_relative_to(folder) for folder in _NOT_THE_CAUSE)
    )
    return NotRecordableError(f"{what}, in {cause.name} ({cause.filename}:{cause.lineno})")
