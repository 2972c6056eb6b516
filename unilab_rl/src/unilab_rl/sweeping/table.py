"""A sweep's `results.csv`."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from unilab_rl.sweeping.job import Job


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
    with path.open("w", newline="", encoding="utf-8") as stream:
        fullest = max(rows, key=len)
        writer = csv.DictWriter(stream, list(fullest), extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
    return rows
