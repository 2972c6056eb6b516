"""Turns a sweep's axes into jobs."""

import hashlib
import math
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

from unilab_core import UserError
from unilab_core.paths import user_path
from unilab_core.runs import Run
from unilab_core.tasks import configure, load_task
from unilab_rl.config import TrainSetup
from unilab_rl.runs.weights import values_to_inherit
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
    for combination in product(*axes.values()):
        choice = dict(zip(axes, combination, strict=True))
        typed = [f"{key}={value}" for key, value in choice.items()]
        setup = configure(TrainSetup, task, preset, config, [*overrides, *typed])
        label = _label(combination)
        name = _run_of(setup, begun.get(label, [])) or f"{label}_{_digest(setup)}"
        jobs.append(Job(choice, setup.model_dump(mode="json"), folder.absolute() / name))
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


def _digest(setup: TrainSetup[Any]) -> str:
    """Defaults count too, since a later release may have others."""
    return hashlib.sha256(setup.model_dump_json().encode()).hexdigest()[:8]


def _runs_by_label(sweep: Path) -> dict[str, list[Path]]:
    runs: dict[str, list[Path]] = {}
    for config in sorted(sweep.glob("*/config.yaml")):
        runs.setdefault(config.parent.name.rpartition("_")[0], []).append(config.parent)
    return runs


def _run_of(setup: TrainSetup[Any], runs: Sequence[Path]) -> str | None:
    """The name of the one that has this config, in whichever release's keys it is written."""
    asked = setup.model_dump()
    inherited = values_to_inherit(setup, asked) if runs else {}
    task = asked["task"] | {key.removeprefix("task."): value for key, value in inherited.items()}
    for run in runs:
        with suppress(UserError):
            if Run(run).written_setup(TrainSetup).model_dump() == asked | {"task": task}:
                return run.name
    return None
