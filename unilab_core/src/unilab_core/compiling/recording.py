"""One way through a function: its tape, when that holds, and what it leaves behind."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from unilab_core.compiling.guard import Guard
from unilab_core.compiling.marks import NotRecordableError
from unilab_core.compiling.recorder import Recorder
from unilab_core.compiling.state import Attribute, Snapshot, contents, holds_state, refill, same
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


@dataclass(eq=False)
class _OldContainer:
    """One that is there before each call, and that others may hold too."""

    attribute: Attribute
    index: int

    def now(self) -> Any:
        return self.attribute.containers_now()[self.index]


class Recording:
    """Making one changes nothing. `play` then does all that the function would have done."""

    def __init__(
        self, invocation: Invocation, opaque: tuple[type, ...], player_of: Callable[[Tape], Player]
    ) -> None:
        snapshot, recorder = Snapshot(invocation, opaque), Recorder()
        try:
            with recorder.recording():
                result = invocation.function(*invocation.args)
            self._note_effects(result, snapshot, recorder)
        except NotRecordableError:
            raise
        except Exception as error:  # which may come of the stale values alone
            raise NotRecordableError(f"recording it raised {error!r}") from error
        finally:
            snapshot.restore()
        self.guard = Guard(snapshot, recorder.tape.given)
        self._player = player_of(recorder.tape)

    def play(self, inputs: Mapping[int, Tensor]) -> Any:
        with torch.no_grad():
            buffers = self._player(inputs)
            tensors = {view: view.of(buffers[view.buffer]) for view in self._outputs}

        def resolved(leaf: Any) -> Any:
            if isinstance(leaf, View):
                return tensors[leaf]
            if isinstance(leaf, _NewObject):
                return instance_of(leaf.cls, mapped(leaf.attributes, resolved))
            return leaf.now() if isinstance(leaf, _OldContainer) else leaf

        result, values, refills = mapped(self._effects, resolved, {})
        for (attributes, name), value in zip(self._rebound, values, strict=True):
            attributes[name] = value
        for container, items in refills:
            refill(container, items)
        return result

    def _note_effects(self, result: Any, snapshot: Snapshot, recorder: Recorder) -> None:
        """The result, the attributes' new values and the containers' new contents, as templates."""
        outputs: dict[int, View] = {}
        old, refills = {}, []
        for attribute in snapshot.attributes:
            for index, (container, held) in enumerate(attribute.containers):
                if id(container) not in old and not same(items := contents(container), held):
                    refills.append((container, items))
                old[id(container)] = _OldContainer(attribute, index)

        def template_of(leaf: Any) -> Any:
            if isinstance(leaf, Tensor):
                return outputs.setdefault(id(leaf), recorder.view_of(leaf))
            if id(leaf) not in snapshot.owners and holds_state(type(leaf), snapshot.opaque):
                return _NewObject(type(leaf), mapped(vars(leaf), template_of, old))
            return leaf

        self._rebound = [(vars(owner), name) for owner, name in snapshot.rebound()]
        effects = result, [attributes[name] for attributes, name in self._rebound], refills
        self._effects = mapped(effects, template_of, old)
        self._outputs = recorder.tape.outputs = list(dict.fromkeys(outputs.values()))
