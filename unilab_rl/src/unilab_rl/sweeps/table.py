"""A sweep's `results.csv`."""

import csv
import io
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from unilab_core import UserError
from unilab_core.runs import Folder
from unilab_rl.sweeps.job import Job


def require_own_table(path: Path) -> None:
    """Refuse to start a sweep that would end by replacing someone else's file."""
    if os.path.lexists(path):
        with Folder(path.parent).path(path.name).open("rb") as stream:
            header = stream.readline(2**16).rstrip().split(b",")
        if not {b"run", b"error"} <= set(header):
            raise UserError(
                f"{path} is not a sweep's table. Move it, or choose another --sweep-dir."
            )


def write_table(
    jobs: Sequence[Job], problems: Mapping[Path, str], path: Path
) -> list[dict[str, Any]]:
    rows = [
        {
            **job.choice,
            "run": job.folder.name,
            **(job.result() or {}),
            "error": problems.get(job.folder, ""),
        }
        for job in jobs
    ]
    text, fullest = io.StringIO(), max(rows, key=len)
    writer = csv.DictWriter(text, list(fullest), extrasaction="ignore")
    writer.writeheader()
    writer.writerows(rows)
    with Folder(path.parent).write(path.name) as stream:
        stream.write(text.getvalue().encode())
    return rows
