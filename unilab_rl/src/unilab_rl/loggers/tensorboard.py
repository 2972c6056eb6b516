"""Scalars for TensorBoard, in the run's folder."""

from collections.abc import Mapping

from unilab_core.runs import Folder
from unilab_rl.contracts import Logger, LoggerSpec
from unilab_rl.runs.events import EventFile, set_aside_after


class TensorBoardLogger(Logger):
    def __init__(self, spec: LoggerSpec) -> None:
        files = Folder(spec.folder)
        set_aside_after(files, -1 if spec.resumed_at is None else spec.resumed_at)
        self._events = EventFile(files)

    def log(self, scalars: Mapping[str, float], environment_steps: int) -> None:
        self._events.add(scalars, environment_steps)

    def close(self) -> None:
        self._events.close()
