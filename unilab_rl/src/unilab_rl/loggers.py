"""The built-in loggers: the console, TensorBoard, CSV, and Weights & Biases."""

import os
import re
import shlex
import time
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from rich import progress
from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from unilab_core import UserError, plugins
from unilab_core.errors import notify
from unilab_core.files import csv_bytes, read_csv_rows
from unilab_core.runs import Folder
from unilab_rl.config import TrainSetup
from unilab_rl.contracts import Logger, LoggerSpec
from unilab_rl.tables import comparison_table, format_score, plain_console, score_table

_SECONDS_BETWEEN_LINES = 15

_EVENTS_PREFIX = "events.out.tfevents."

_CSV_FILE = "scalars.csv"
_CSV_HEADER = ["environment_steps", "tag", "value"]

_WANDB_RUN_FILE, _WANDB_STEP = "wandb_run.txt", "environment_steps"
_WANDB_RUN_PATH = re.compile(r"(?P<entity>[^/]*)/(?P<project>[^/]+)/(?P<id>[\w-]+)")


def find_loggers(setup: TrainSetup[Any]) -> dict[str, Callable[[LoggerSpec], Logger]]:
    """Return the factories of the console logger and of those in `train.loggers`."""
    names = ("console", *setup.train.loggers)
    return {name: plugins.resolve("unilab_loggers", name) for name in names}


class LoggerGroup(Logger):
    """All of a run's loggers as one. A logger that fails is dropped, and training goes on."""

    def __init__(self) -> None:
        self._loggers: dict[str, Logger] = {}

    def open(self, spec: LoggerSpec) -> None:
        for name, factory in find_loggers(spec.setup).items():
            try:
                self._loggers[name] = factory(spec)
            except Exception as error:
                _notify_of_failure(name, error)

    def log(self, scalars: Mapping[str, float], environment_steps: int) -> None:
        self._for_each(lambda logger: logger.log(dict(scalars), environment_steps))

    def log_evaluation(
        self, scores: Mapping[str, float], environment_steps: int, wall_seconds: float
    ) -> None:
        self._for_each(
            lambda logger: logger.log_evaluation(dict(scores), environment_steps, wall_seconds)
        )

    def say(self, message: str) -> None:
        self._for_each(lambda logger: logger.say(message))

    def finish(self, summary: Mapping[str, Any]) -> None:
        self._for_each(lambda logger: logger.finish(summary))

    def close(self) -> None:
        self._for_each(lambda logger: logger.close())
        self._loggers = {}

    def _for_each(self, call: Callable[[Logger], None]) -> None:
        for name, logger in list(self._loggers.items()):
            try:
                call(logger)
            except Exception as error:
                _notify_of_failure(name, error)
                with suppress(Exception):
                    self._loggers.pop(name).close()


def _notify_of_failure(name: str, error: Exception) -> None:
    notify(f"The logger {name!r} failed, and is disabled: {type(error).__name__}: {error}")


class ConsoleLogger(Logger):
    """Shows a progress bar on a terminal, and elsewhere prints a line every few seconds."""

    def __init__(self, spec: LoggerSpec) -> None:
        self._spec, self._console = spec, plain_console()
        self._total, self._last_line = spec.setup.train.total_steps, time.monotonic()
        self._return_text = ""
        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.description}", markup=False),
            console=self._console,
            refresh_per_second=2,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task("starting", total=self._total)
        self._bar.start()

    def log(self, scalars: Mapping[str, float], environment_steps: int) -> None:
        if "Throughput/steps_per_second" not in scalars:
            return
        if "Episode/return" in scalars:
            self._return_text = f"  return {scalars['Episode/return']:.4g}"
        text = f"{scalars['Throughput/steps_per_second']:,.0f} steps/s{self._return_text}"
        completed = min(environment_steps, self._total)
        self._bar.update(self._task, completed=completed, description=text)
        if self._bar.disable and time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            self.say(f"{environment_steps:,}/{self._total:,} steps  {text}")

    def log_evaluation(
        self, scores: Mapping[str, float], environment_steps: int, wall_seconds: float
    ) -> None:
        shown = (name for name in scores if name not in ("mean_length", "episodes"))
        figures = "  ".join(f"{name} {format_score(scores[name])}" for name in shown)
        self.say(f"Evaluation at {environment_steps:,} steps, {wall_seconds:.0f} s: {figures}")

    def say(self, message: str) -> None:
        self._console.print(message)

    def finish(self, summary: Mapping[str, Any]) -> None:
        self.close()
        self.say(
            f"Stopped by {summary['stopped_by']} after {summary['environment_steps']:,} steps, "
            f"{summary['updates']:,} updates and {summary['wall_seconds']:.0f} s."
        )
        if summary.get("table"):
            self._show_best_policy(summary)
        elif summary["untrained"] and summary["trained"]:
            self._show_before_and_after(summary)
        if divergence := summary.get("training_divergence"):
            sources = ", ".join(divergence["in"])
            self.say(f"In training, {divergence['rate']:.1%} of episodes diverged, in {sources}.")
        if summary["stopped_by"] == "train.early_stop":
            self.say("Its validation leaves nothing to gain. To train on, give train.total_steps.")
        finished = summary["stopped_by"] in ("train.total_steps", "train.early_stop")
        command = "unilab-eval" if finished else "unilab-train --resume"
        self.say(f"Next: {command} {shlex.quote(str(self._spec.folder))}")

    def close(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def _show_best_policy(self, summary: Mapping[str, Any]) -> None:
        self._console.print(
            comparison_table(summary["table"], self._spec.setup.task.selection_rule().shown)
        )
        if summary["kept_at"]:
            self.say(f"The run keeps the policy of step {summary['kept_at']:,}.")
        elif not summary["updates"]:
            self.say("The run keeps the untrained policy.")
        else:
            self.say("No trained policy was better than the untrained one, which the run keeps.")

    def _show_before_and_after(self, summary: Mapping[str, Any]) -> None:
        when = ("environment_steps", "wall_seconds")
        columns = {
            title: {name: value for name, value in summary[title].items() if name not in when}
            for title in ("untrained", "trained")
        }
        self._console.print(score_table(columns))


class TensorBoardLogger(Logger):
    """Writes an event file in the run's folder, synchronously, so a failure is seen at once."""

    def __init__(self, spec: LoggerSpec) -> None:
        files = Folder(spec.folder)
        _set_aside_events_after(files, -1 if spec.resumed_at is None else spec.resumed_at)
        self._writer = RecordWriter(files.append(f"{_EVENTS_PREFIX}{time.time_ns():019d}"))
        self._write(Event(file_version="brain.Event:2"))

    def log(self, scalars: Mapping[str, float], environment_steps: int) -> None:
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        self._write(Event(step=environment_steps, summary=Summary(value=values)))

    def close(self) -> None:
        self._writer.close()

    def _write(self, event: Event) -> None:
        event.wall_time = time.time()
        self._writer.write(event.SerializeToString())
        self._writer.flush()


def event_files(run: Folder) -> list[Path]:
    """Return the event files that `TensorBoardLogger` wrote. Others' names end with a host's."""
    return [
        p for p in run.matching(rf"{re.escape(_EVENTS_PREFIX)}[0-9]{{19}}") if not p.is_symlink()
    ]


def last_logged_step(run: Folder) -> int:
    return max((step for path in event_files(run) for step, _ in _read_events(path)), default=0)


def _set_aside_events_after(run: Folder, environment_steps: int) -> None:
    """Move later events to a file that TensorBoard ignores, so that no step is drawn twice."""
    for path in event_files(run):
        records = _read_events(path)
        if later := [record for step, record in records if step > environment_steps]:
            _write_events(run, f"superseded_events.{time.time_ns()}", later)
            earlier = [record for step, record in records if step <= environment_steps]
            _write_events(run, path.name, earlier)


def _read_events(path: Path) -> list[tuple[int, bytes]]:
    records = RawEventFileLoader(str(path)).Load()
    return [(Event.FromString(record).step, record) for record in records]


def _write_events(run: Folder, name: str, records: Iterable[bytes]) -> None:
    with run.write(name) as stream:
        writer = RecordWriter(stream)
        for record in records:
            writer.write(record)


class CsvLogger(Logger):
    """Writes `scalars.csv`, with a row for each value, since the tags vary from step to step."""

    def __init__(self, spec: LoggerSpec) -> None:
        files = Folder(spec.folder)
        _set_aside_rows_after(files, -1 if spec.resumed_at is None else spec.resumed_at)
        self._file = files.append(_CSV_FILE)

    def log(self, scalars: Mapping[str, float], environment_steps: int) -> None:
        rows = ((environment_steps, tag, float(value)) for tag, value in scalars.items())
        self._file.write(csv_bytes(rows))
        self._file.flush()

    def close(self) -> None:
        self._file.close()


def _set_aside_rows_after(files: Folder, environment_steps: int) -> None:
    """Leave a CSV file of the rows up to a checkpoint, and move the later ones to another file."""
    path = files.path(_CSV_FILE)
    text = path.read_text(encoding="utf-8-sig") if path.exists() else ""
    header, *rows = read_csv_rows(text) or [_CSV_HEADER]
    if header != _CSV_HEADER:
        raise UserError(f"{path} has other columns than this logger's, so it is left as it is.")
    partial = [rows.pop()] if rows and not text.endswith("\n") else []  # left by a killed run
    kept = [row for row in rows if row and int(row[0]) <= environment_steps]
    if later := [row for row in rows if row and int(row[0]) > environment_steps] + partial:
        with files.write(f"superseded_scalars.{time.time_ns()}.csv") as stream:
            stream.write(csv_bytes([_CSV_HEADER, *later]))
    with files.write(_CSV_FILE) as stream:
        stream.write(csv_bytes([_CSV_HEADER, *kept]))


class WandbLogger(Logger):
    """Logs to Weights & Biases, whose own `WANDB_*` variables choose the account and the mode."""

    def __init__(self, spec: LoggerSpec) -> None:
        try:
            import wandb
        except ImportError as error:
            raise UserError("It needs `pip install 'unilab-rl[wandb]'`.") from error
        files = Folder(spec.folder)
        files.path("wandb")  # W&B writes there, which must not lead out of the run
        new = {"project": os.environ.get("WANDB_PROJECT", "unilab"), "id": uuid.uuid4().hex}
        identity: dict[str, Any] = (
            _saved_wandb_run(files, is_resumed=spec.resumed_at is not None) or new
        )
        self._run = run = wandb.init(
            **identity,
            resume="allow",
            reinit="create_new",
            dir=spec.folder,
            name=os.environ.get("WANDB_NAME", f"{spec.setup.task.name}/{spec.folder.name}"),
            config=spec.setup.model_dump(mode="json"),
            allow_val_change=True,
            settings=wandb.Settings(console="off", symlink=False),
        )
        with files.write(_WANDB_RUN_FILE) as stream:
            stream.write(f"{run.entity or ''}/{run.project}/{run.id}\n".encode())
        # W&B's own step may never go back, as that of a resumed run does.
        self._run.define_metric("*", step_metric=_WANDB_STEP)
        self._exit_code = 1

    def log(self, scalars: Mapping[str, float], environment_steps: int) -> None:
        self._run.log({**scalars, _WANDB_STEP: environment_steps})

    def finish(self, summary: Mapping[str, Any]) -> None:
        self._run.summary.update({key: summary[key] for key in ("stopped_by", "wall_seconds")})
        self._exit_code = 0

    def close(self) -> None:
        self._run.finish(self._exit_code)


def _saved_wandb_run(files: Folder, is_resumed: bool) -> dict[str, Any] | None:
    """Return the `entity`, `project` and `id` of the W&B run to continue, if there is one."""
    path = files.path(_WANDB_RUN_FILE)
    if not path.exists():
        return None
    kept = _WANDB_RUN_PATH.fullmatch(path.read_text(encoding="utf-8-sig").strip())
    if kept is None:
        raise UserError(f"{path} does not name a W&B run, so it is left as it is.")
    if is_resumed:
        return {key: value or None for key, value in kept.groupdict().items()}
    files.set_aside(_WANDB_RUN_FILE)
    return None
