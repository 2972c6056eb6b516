"""Turns a sweep's axes into jobs."""

import math
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

from unilab_core import TaskCfg, UserError
from unilab_core.files import digest_of, user_path
from unilab_core.runs import Run
from unilab_core.tasks import load_task
from unilab_rl.config import TrainSetup
from unilab_rl.runs.weights import configure_training
from unilab_rl.sweeps.job import Job

_MOST_RUNS = 10_000


def plan(
    task: str,
    preset: str,
    config: Path | None,
    overrides: Sequence[str],
    over: Sequence[str],
    folder: Path,
) -> list[Job]:
    """One job for each combination of `over`, whose items are `KEY=VALUE,VALUE,...`."""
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
    if (runs := math.prod(map(len, axes.values()))) > _MOST_RUNS:
        raise UserError(f"--over gives {runs:,} combinations; a sweep has at most {_MOST_RUNS:,}.")
    jobs, begun = [], _runs_by_label(folder)
    digests: dict[str, str] = {}
    for combination in product(*axes.values()):
        choice = dict(zip(axes, combination, strict=True))
        typed = [f"{key}={value}" for key, value in choice.items()]
        setup = configure_training(task, preset, config, [*overrides, *typed])
        label, settings = _label(combination), setup.model_dump(mode="json")
        files = _named_files(setup)
        if (reads := repr((settings["task"], files))) not in digests:
            digests[reads] = digest_of([_contents(setup.task), files])
        inputs = digests[reads]
        name = _run_of(setup, inputs, begun.get(label, []))
        # Defaults count too, since a later release may have others.
        name = name or f"{label}_{digest_of([settings, inputs])[:8]}"
        jobs.append(Job(choice, settings, folder.absolute() / name, inputs))
    return jobs


def _split(listed: str) -> list[str]:
    """At the commas, but for those within a value that is a list, a mapping or quoted."""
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


def _contents(task: TaskCfg) -> str | None:
    """None if its files cannot be read, which its own run then reports."""
    try:
        return task.digest_of_files()
    except (UserError, OSError):
        return None


def _named_files(setup: TrainSetup[Any]) -> list[Path]:
    """The files that the task's keys name, and the checkpoints that the run would learn from."""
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


def _run_of(setup: TrainSetup[Any], inputs: str, runs: Sequence[Path]) -> str | None:
    """The name of the one that has these files and this config, in whichever release's keys."""
    for run in runs:
        with suppress(UserError, OSError):
            is_the_same = Run(run).written_setup(TrainSetup).model_dump() == setup.model_dump()
            if is_the_same and _has_read(run, inputs, _named_files(setup)):
                return run.name
    return None


def _has_read(run: Path, inputs: str, files: Sequence[Path]) -> bool:
    record = run.with_name(f"{run.name}.inputs")
    if record.is_file():
        return record.read_bytes() == inputs.encode()
    # With no record, a file is the same if nothing has been done to it since the run began.
    began = (run / Run.MANIFEST).stat().st_mtime
    return all(max(file.stat().st_mtime, file.stat().st_ctime) <= began for file in files)
