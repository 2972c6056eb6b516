"""A run's TensorBoard events."""

import time
from collections.abc import Mapping
from pathlib import Path

from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from unilab_core.runs import atomic_write


def forget_after(folder: Path, environment_steps: int) -> None:
    """Remove what a run logged after the checkpoint that it resumes, so no step is drawn twice."""
    for path in folder.glob("events.out.tfevents.*"):
        records = list(RawEventFileLoader(str(path)).Load())
        kept = [record for record in records if Event.FromString(record).step <= environment_steps]
        if len(kept) < len(records):
            with atomic_write(path) as stream:
                writer = RecordWriter(stream)
                for record in kept:
                    writer.write(record)


class EventFile:
    """Scalars against environment steps. Writes are synchronous, so a failure is seen at once."""

    def __init__(self, folder: Path) -> None:
        self._writer = RecordWriter((folder / f"events.out.tfevents.{time.time_ns()}").open("wb"))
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
