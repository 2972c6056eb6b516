"""One way through a function: its tape, when that holds, and what it leaves behind."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from unilab_core.compiling.guard import Guard
from unilab_core.compiling.recorder import Recorder
from unilab_core.compiling.state import Snapshot, holds_state
from unilab_core.compiling.tape import Tape, View
from unilab_core.compiling.trees import instance_of, mapped

Player = Callable[[Mapping[int, Tensor]], Mapping[int, Tensor]]
"""Plays one tape: from the given buffers that are other tensors by now, to all the outputs'."""


@dataclass(eq=False)
class Invocation:
    function: Callable[..., Any]
    args: tuple[Any, ...] = ()


@dataclass(eq=False)
class _NewObject:
    """One that the function makes, such as a view that an entity keeps."""

    cls: type
    attributes: dict[str, Any]


class Recording:
    """Making one changes nothing. `play` then does all that the function would have done."""

    def __init__(
        self, invocation: Invocation, opaque: tuple[type, ...], player_of: Callable[[Tape], Player]
    ) -> None:
        snapshot, recorder = Snapshot(invocation, opaque), Recorder()
        outputs: dict[int, View] = {}

        def noted(leaf: Any) -> Any:
            if isinstance(leaf, Tensor):
                return outputs.setdefault(id(leaf), recorder.view_of(leaf))
            if id(leaf) not in snapshot.owners and holds_state(type(leaf), opaque):
                return _NewObject(type(leaf), mapped(vars(leaf), noted))
            return leaf

        try:
            with recorder.recording():
                result = invocation.function(*invocation.args)
            self._places = [(vars(owner), name) for owner, name in snapshot.changes()]
            values = [attributes[name] for attributes, name in self._places]
            self._result, *self._values = mapped([result, *values], noted)
        finally:
            snapshot.restore()
        tape = recorder.tape
        self._outputs = tape.outputs = list(dict.fromkeys(outputs.values()))
        self.guard = Guard(snapshot, {id(tensor): at for at, tensor in tape.given.items()})
        self._player = player_of(tape)

    def play(self, inputs: Mapping[int, Tensor]) -> Any:
        buffers = self._player(inputs)
        tensors = {view: view.of(buffers[view.buffer]) for view in self._outputs}

        def resolved(leaf: Any) -> Any:
            if isinstance(leaf, _NewObject):
                return instance_of(leaf.cls, mapped(leaf.attributes, resolved))
            return tensors[leaf] if isinstance(leaf, View) else leaf

        for (attributes, name), value in zip(self._places, self._values, strict=True):
            attributes[name] = tensors[value] if type(value) is View else mapped(value, resolved)
        return mapped(self._result, resolved)
