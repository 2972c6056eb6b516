"""A run's TensorBoard events."""

import re
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from unilab_core.runs import Folder

_PREFIX = "events.out.tfevents."


def event_files(run: Folder) -> list[Path]:
    """Ours end in nanoseconds. Other writers' names go on, with a host's."""
    return [p for p in run.matching(rf"{re.escape(_PREFIX)}[0-9]{{19}}") if not p.is_symlink()]


def last_logged_step(run: Folder) -> int:
    return max((step for path in event_files(run) for step, _ in _records(path)), default=0)


def set_aside_after(run: Folder, environment_steps: int) -> None:
    """Move what was logged after a checkpoint out of TensorBoard's sight, to draw no step twice."""
    for path in event_files(run):
        records = _records(path)
        if later := [record for step, record in records if step > environment_steps]:
            _write_records(run, f"superseded_events.{time.time_ns()}", later)
            earlier = [record for step, record in records if step <= environment_steps]
            _write_records(run, path.name, earlier)


def _records(path: Path) -> list[tuple[int, bytes]]:
    records = RawEventFileLoader(str(path)).Load()
    return [(Event.FromString(record).step, record) for record in records]


def _write_records(run: Folder, name: str, records: Iterable[bytes]) -> None:
    with run.write(name) as stream:
        writer = RecordWriter(stream)
        for record in records:
            writer.write(record)


class EventFile:
    """Scalars against environment steps. Writes are synchronous, so a failure is seen at once."""

    def __init__(self, run: Folder) -> None:
        self._writer = RecordWriter(run.append(f"{_PREFIX}{time.time_ns():019d}"))
        self._write(Event(file_version="brain.Event:2"))

    def add(self, scalars: Mapping[str, float], environment_steps: int) -> None:
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        self._write(Event(step=environment_steps, summary=Summary(value=values)))

    def close(self) -> None:
        self._writer.close()

    def _write(self, event: Event) -> None:
        event.wall_time = time.time()
        self._writer.write(event.SerializeToString())
        self._writer.flush()
