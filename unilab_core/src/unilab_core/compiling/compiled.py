"""A method that is recorded whenever it has to be, and otherwise replayed."""

from collections.abc import Callable
from functools import partial
from typing import Any, Generic, Literal, TypeVar

import torch
from torch import Tensor

from unilab_core.compiling.cuda_graphs import GraphPlayer
from unilab_core.compiling.marks import NotRecordableError
from unilab_core.compiling.native.player import NativePlayer
from unilab_core.compiling.recording import Invocation, Recording
from unilab_core.errors import UserError
from unilab_core.terminal import notify_once

Result = TypeVar("Result")

_KEPT_RECORDINGS = 4
# A recording costs as much as a few dozen replays save.
_FREE_RECORDINGS, _CALLS_PER_RECORDING = 12, 500


class Compiled(Generic[Result]):
    """Calls give the same results, and leave the same attributes, as the method's own would.

    `opaque` are the classes whose attributes the method leaves to its side effects.
    """

    def __init__(
        self,
        method: Callable[..., Result],
        device: torch.device,
        setting: bool | Literal["auto"],
        opaque: tuple[type, ...],
    ) -> None:
        on_cpu = device.type == "cpu"
        self._is_on = setting is True or (setting == "auto" and on_cpu)
        self._is_required = setting is True
        self._player_of = NativePlayer if on_cpu else partial(GraphPlayer, device=device)
        self._invocation, self._opaque = Invocation(method), (*opaque, Compiled)
        self._recordings: list[Recording] = []
        self._calls = self._recorded = 0

    def __call__(self, *args: Any) -> Result:
        result: Result
        if self._is_on:
            self._invocation.args = args
            self._calls += 1
            try:
                if found := self._holding() or self._record():
                    result = found[0].play(found[1])
                    return result
            except NotRecordableError as reason:  # which is raised before anything has changed
                self._is_on, self._recordings = self._is_required, []
                self._report(reason)
        result = self._invocation.function(*args)
        return result

    def _holding(self) -> tuple[Recording, dict[int, Tensor]] | None:
        """A recording that holds, and its inputs."""
        for recording in self._recordings:
            if (inputs := recording.guard.inputs()) is not None:
                self._recordings.sort(key=lambda each: each is not recording)
                return recording, inputs
        return None

    def _record(self) -> tuple[Recording, dict[int, Tensor]] | None:
        """None while recordings are outdated too soon to pay, as under a smooth curriculum."""
        allowed = _FREE_RECORDINGS + self._calls / _CALLS_PER_RECORDING
        if self._recordings and self._recorded >= allowed:
            del self._recordings[1:]
            difference = self._recordings[0].guard.difference
            self._report(NotRecordableError(f"{difference} keeps changing"))
            return None
        self._recorded += 1
        newest = Recording(self._invocation, self._opaque, self._player_of)
        self._recordings = [newest, *self._recordings][:_KEPT_RECORDINGS]
        return newest, {}

    def _report(self, reason: NotRecordableError) -> None:
        message = f"The step cannot be compiled, because {reason}."
        if self._is_required:
            raise UserError(f"{message} Set env.compile=false.") from reason
        notify_once(f"{message} It runs as it is written, which is slower.")
