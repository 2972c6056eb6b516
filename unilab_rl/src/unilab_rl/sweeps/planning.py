"""Turning a sweep's axes into jobs, and keeping their scores in `results.csv`."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

from unilab_core import TaskCfg, UserError
from unilab_core.files import csv_bytes, digest_of, read_csv_rows, user_path
from unilab_core.runs import Folder, Run
from unilab_core.tasks import load_task
from unilab_rl.config import TrainSetup
from unilab_rl.migrations import inputs_predate_run
from unilab_rl.sweeps.jobs import Job
from unilab_rl.training.warm_start import configure_training

_MAX_RUNS = 10_000
_RUN_NAME = re.compile(r".*_[0-9a-f]{8}")


def plan(
    task: str,
    preset: str,
    config: Path | None,
    overrides: Sequence[str],
    over: Sequence[str],
    folder: Path,
) -> list[Job]:
    """Return a job for each combination of `over`, whose items are `KEY=VALUE,VALUE,...`."""
    axes: dict[str, list[str]] = {}
    for item in over:
        key, _, listed = item.partition("=")
        values = [listed] if os.path.exists(user_path(listed)) else _split(listed)  # noqa: PTH110
        if key.startswith("task."):
            expand = load_task(task).config.expand
            values = [each for value in values for each in expand(key.removeprefix("task."), value)]
        if not (listed and values):
            raise UserError(f"--over {item} gives no values. Write --over KEY=VALUE,VALUE.")
        axes[key] = list(dict.fromkeys([*axes.get(key, []), *values]))
    if (runs := math.prod(map(len, axes.values()))) > _MAX_RUNS:
        raise UserError(f"--over gives {runs:,} combinations; a sweep has at most {_MAX_RUNS:,}.")
    jobs, existing = [], _runs_by_label(folder)
    digests: dict[str, str] = {}
    for combination in product(*axes.values()):
        choice = dict(zip(axes, combination, strict=True))
        typed = [f"{key}={value}" for key, value in choice.items()]
        setup = configure_training(task, preset, config, [*overrides, *typed])
        label, settings = _label(combination), setup.model_dump(mode="json")
        files = _named_files(setup)
        if (reads := repr((settings["task"], files))) not in digests:
            digests[reads] = digest_of([_task_digest(setup.task), files])
        inputs = digests[reads]
        name = _find_run(setup, inputs, existing.get(label, []))
        # Defaults count too, since a later release may have others.
        name = name or f"{label}_{digest_of([settings, inputs])[:8]}"
        jobs.append(Job(choice, settings, folder.absolute() / name, inputs))
    return jobs


def _split(listed: str) -> list[str]:
    """Split at the commas, except those within a list, a mapping or a quoted value."""
    values: list[str] = []
    for part in listed.split(","):
        if values and _is_unfinished(values[-1].strip()):
            values[-1] += f",{part}"
        else:
            values.append(part)
    return [value.strip() for value in values]


def _is_unfinished(value: str) -> bool:
    if value.startswith(("'", '"')):
        return value.count(value[0]) == 1
    opened, closed = (sum(map(value.count, brackets)) for brackets in ("[{", "]}"))
    return value.startswith(("[", "{")) and opened > closed


def _label(values: Sequence[str]) -> str:
    label = "-".join(Path(value).stem if os.sep in value else value for value in values)
    return re.sub(r"[^\w.]+", "-", label)[:40]


def _task_digest(task: TaskCfg) -> str | None:
    """Return the digest of the task's files, or None on an error, which its run will report."""
    try:
        return task.digest_of_files()
    except (UserError, OSError):
        return None


def _named_files(setup: TrainSetup[Any]) -> list[Path]:
    """Return the files that the task's keys name, and the checkpoints that the run learns from."""
    values = (value for key, value in setup.task if key != "name")
    listed = (item for v in values for item in (v if isinstance(v, list | tuple) else [v]))
    paths = [user_path(item) for item in listed if isinstance(item, str | Path)]
    for source in filter(None, (setup.train.init_from, *setup.algo.teachers())):
        with suppress(UserError):
            paths.append(Run.open(source).checkpoint)
    return list(filter(os.path.isfile, paths))


def _runs_by_label(sweep: Path) -> dict[str, list[Path]]:
    runs: dict[str, list[Path]] = {}
    for config in sorted(sweep.glob("*/config.yaml")):
        runs.setdefault(config.parent.name.rpartition("_")[0], []).append(config.parent)
    return runs


def _find_run(setup: TrainSetup[Any], inputs: str, runs: Sequence[Path]) -> str | None:
    """Return the name of the run that has these inputs and this config, in any release's keys."""
    for run in runs:
        with suppress(UserError, OSError):
            is_same_config = Run(run).written_setup(TrainSetup).model_dump() == setup.model_dump()
            if is_same_config and _has_same_inputs(run, inputs, _named_files(setup)):
                return run.name
    return None


def _has_same_inputs(run: Path, inputs: str, files: Sequence[Path]) -> bool:
    record = run.with_name(f"{run.name}.inputs")
    if record.is_file():
        return record.read_bytes() == inputs.encode()
    return inputs_predate_run(run, files)


def read_results(path: Path) -> dict[str, dict[str, Any]]:
    """Return the rows of an existing results file by run, and refuse any other file."""
    if not os.path.lexists(path):
        return {}
    sweep = Folder(path.parent)
    text = sweep.path(path.name).read_text(encoding="utf-8-sig", errors="replace")
    header, *cells = read_csv_rows(text) or [[]]
    rows = [dict(zip(header, row, strict=False)) for row in cells]
    runs = {row.get("run", ""): row for row in rows}
    are_runs = len(runs) == len(rows) and all(map(_RUN_NAME.fullmatch, runs))
    is_whole = all(len(row) == len(set(header)) for row in cells) and "\ufffd" not in text
    if not (rows and are_runs and is_whole and "error" in header):
        raise UserError(f"{path} is not a sweep's table. Move it, or choose another --sweep-dir.")
    return runs


def write_results(
    jobs: Sequence[Job], errors: Mapping[Path, str], path: Path
) -> list[dict[str, Any]]:
    """Write and return these jobs' rows. The file keeps other rows, and a user's own columns."""
    rows = [
        {
            **job.choice,
            "run": job.folder.name,
            **(job.result() or {}),
            "error": errors.get(job.folder, ""),
        }
        for job in jobs
    ]
    table = read_results(path)
    table |= {row["run"]: table.get(row["run"], {}) | row for row in rows}
    fullest_first = sorted(table.values(), key=len, reverse=True)
    columns = list(dict.fromkeys(name for row in fullest_first for name in row))
    cells = ([row.get(name) for name in columns] for row in table.values())
    with Folder(path.parent).write(path.name) as stream:
        stream.write(csv_bytes([columns, *cells]))
    return rows
