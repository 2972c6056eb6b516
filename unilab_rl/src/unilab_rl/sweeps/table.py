"""A sweep's `results.csv`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from unilab_core import UserError
from unilab_core.files import csv_bytes, read_csv_rows
from unilab_core.runs import Folder
from unilab_rl.sweeps.job import RUN_NAME, Job


def earlier_rows(path: Path) -> dict[str, dict[str, Any]]:
    """Those of other sweeps in this folder, by their runs. Someone else's table is refused."""
    if not os.path.lexists(path):
        return {}
    sweep = Folder(path.parent)
    text = sweep.path(path.name).read_text(encoding="utf-8-sig", errors="replace")
    header, *cells = read_csv_rows(text) or [[]]
    rows = [dict(zip(header, row, strict=False)) for row in cells]
    runs = {row.get("run", ""): row for row in rows}
    are_runs = len(runs) == len(rows) and all(map(RUN_NAME.fullmatch, runs))
    is_whole = all(len(row) == len(set(header)) for row in cells) and "\ufffd" not in text
    if not (rows and are_runs and is_whole and "error" in header):
        raise UserError(f"{path} is not a sweep's table. Move it, or choose another --sweep-dir.")
    return runs


def write_table(
    jobs: Sequence[Job], problems: Mapping[Path, str], path: Path
) -> list[dict[str, Any]]:
    """Returns the rows of these jobs. The file keeps any others, and columns that a user added."""
    rows = [
        {
            **job.choice,
            "run": job.folder.name,
            **(job.result() or {}),
            "error": problems.get(job.folder, ""),
        }
        for job in jobs
    ]
    table = earlier_rows(path)
    table |= {row["run"]: table.get(row["run"], {}) | row for row in rows}
    fullest_first = sorted(table.values(), key=len, reverse=True)
    columns = list(dict.fromkeys(name for row in fullest_first for name in row))
    cells = ([row.get(name) for name in columns] for row in table.values())
    with Folder(path.parent).write(path.name) as stream:
        stream.write(csv_bytes([columns, *cells]))
    return rows
