"""Scalars as a table, in the run's folder."""

import time
from collections.abc import Mapping

from unilab_core import UserError
from unilab_core.files import csv_bytes, read_csv_rows
from unilab_core.runs import Folder
from unilab_rl.contracts import Logger, LoggerSpec

_NAME = "scalars.csv"
_HEADER = ["environment_steps", "tag", "value"]


class CsvLogger(Logger):
    """A row for each value, since the tags vary from one step to another."""

    def __init__(self, spec: LoggerSpec) -> None:
        files = Folder(spec.folder)
        _continue_after(files, -1 if spec.resumed_at is None else spec.resumed_at)
        self._file = files.append(_NAME)

    def log(self, scalars: Mapping[str, float], environment_steps: int) -> None:
        rows = ((environment_steps, tag, float(value)) for tag, value in scalars.items())
        self._file.write(csv_bytes(rows))
        self._file.flush()

    def close(self) -> None:
        self._file.close()


def _continue_after(files: Folder, environment_steps: int) -> None:
    """Leave a table of the rows up to a checkpoint. Later ones go to a file of their own."""
    path = files.path(_NAME)
    text = path.read_text(encoding="utf-8-sig") if path.exists() else ""
    header, *rows = read_csv_rows(text) or [_HEADER]
    if header != _HEADER:
        raise UserError(f"{path} has other columns than this logger's, so it is left as it is.")
    torn = [rows.pop()] if rows and not text.endswith("\n") else []  # by a kill
    kept = [row for row in rows if row and int(row[0]) <= environment_steps]
    if later := [row for row in rows if row and int(row[0]) > environment_steps] + torn:
        with files.write(f"superseded_scalars.{time.time_ns()}.csv") as stream:
            stream.write(csv_bytes([_HEADER, *later]))
    with files.write(_NAME) as stream:
        stream.write(csv_bytes([_HEADER, *kept]))
