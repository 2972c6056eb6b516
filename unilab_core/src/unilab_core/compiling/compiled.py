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
# A recording costs about as much as a hundred replays save.
_FREE_RECORDINGS, _CALLS_PER_RECORDING = 12, 100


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
        found = self._recording_for(args) if self._is_on else None
        result: Result = found[0].play(found[1]) if found else self._invocation.function(*args)
        return result

    def _recording_for(self, args: tuple[Any, ...]) -> tuple[Recording, dict[int, Tensor]] | None:
        """One that holds, and its inputs, or None if there can be none."""
        self._invocation.args = args
        self._calls += 1
        for recording in self._recordings:
            if (inputs := recording.guard.inputs()) is not None:
                self._recordings.sort(key=lambda each: each is not recording)
                return recording, inputs
        try:
            self._record()
        except NotRecordableError as reason:
            self._give_up(reason)
            return None
        return self._recordings[0], {}

    def _record(self) -> None:
        self._recorded += 1
        if self._recordings and (
            self._recorded > _FREE_RECORDINGS + self._calls / _CALLS_PER_RECORDING
        ):
            raise NotRecordableError(f"{self._recordings[0].guard.difference} keeps changing")
        newest = Recording(self._invocation, self._opaque, self._player_of)
        self._recordings = [newest, *self._recordings][:_KEPT_RECORDINGS]

    def _give_up(self, reason: NotRecordableError) -> None:
        message = f"The step cannot be compiled, because {reason}."
        if self._is_required:
            raise UserError(f"{message} Set env.compile=false.") from reason
        notify_once(f"{message} It runs as it is written, which is slower.")
        self._is_on, self._recordings = False, []
