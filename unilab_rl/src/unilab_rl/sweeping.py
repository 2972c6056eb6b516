"""Trains many variants of a config on Ray, each in its own run folder."""

import csv
import hashlib
import json
import os
import re
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any

from unilab_core import UserError
from unilab_core.tasks import configure, load_task
from unilab_rl.config import TrainSetup

_FINISHED = ("train.total_steps", "train.max_minutes")
_RETRIES_AFTER_A_DEATH = 3


@dataclass(frozen=True)
class Job:
    choice: dict[str, str]
    setup: dict[str, Any]
    folder: Path

    def result(self) -> dict[str, Any] | None:
        """The trained policy's scores, once the run has finished."""
        path = self.folder / "summary.json"
        summary = json.loads(path.read_bytes()) if path.exists() else {}
        return summary["trained"] if summary.get("stopped_by") in _FINISHED else None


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
        values = [listed] if os.path.exists(listed) else [v.strip() for v in listed.split(",")]  # noqa: PTH110
        if key.startswith("task."):
            expand = load_task(task).config.expand
            values = [each for value in values for each in expand(key.removeprefix("task."), value)]
        if not (listed and values):
            raise UserError(f"--over {item} gives no values. Write --over KEY=VALUE,VALUE.")
        axes[key] = list(dict.fromkeys([*axes.get(key, []), *values]))
    jobs = []
    for combination in product(*axes.values()):
        choice = dict(zip(axes, combination, strict=True))
        typed = [f"{key}={value}" for key, value in choice.items()]
        setup = configure(TrainSetup, task, preset, config, [*overrides, *typed])
        name = _folder_name(combination, setup)
        jobs.append(Job(choice, setup.model_dump(mode="json"), folder.absolute() / name))
    return jobs


def _folder_name(values: Sequence[str], setup: TrainSetup[Any]) -> str:
    """Readable, and the same for the same config however the sweep around it changes."""
    label = "-".join(Path(value).stem if os.sep in value else value for value in values)
    digest = hashlib.sha256(setup.model_dump_json(exclude_defaults=True).encode()).hexdigest()
    return re.sub(r"[^\w.]+", "-", label)[:40] + f"_{digest[:8]}"


def run_jobs(
    jobs: Sequence[Job], address: str | None, cpus: int, gpus: float
) -> Iterator[tuple[Job, str]]:
    """Each unfinished job as it ends, with its error if it failed."""
    if not (waiting := [job for job in jobs if job.result() is None]):
        return
    if find_spec("ray") is None:
        raise UserError("unilab-sweep needs Ray: `pip install ray`.")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if address is None:
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # keeps Ray on loopback
    import ray

    local = {} if address else {"include_dashboard": False, "object_store_memory": 100 * 2**20}
    try:
        ray.init(address or "local", log_to_driver=False, logging_level="error", **local)
    except (ConnectionError, ValueError) as error:
        raise UserError(f"Cannot reach Ray at {address}: {error}") from error
    try:
        offered = ray.cluster_resources()
        if address is None and (cpus > offered["CPU"] or gpus > offered.get("GPU", 0)):
            raise UserError(f"This machine lacks the {cpus} CPUs and {gpus:g} GPUs of one run.")
        options = {"num_cpus": cpus, "num_gpus": gpus, "max_retries": _RETRIES_AFTER_A_DEATH}
        remote = ray.remote(max_calls=1, **options)(_train)
        running = {remote.remote(job, Path.cwd()): job for job in waiting}
        while running:
            (ended,), _ = ray.wait(list(running))
            try:
                problem = ray.get(ended)
            except ray.exceptions.RayError as error:
                problem = str(error)
            yield running.pop(ended), problem
    finally:
        ray.shutdown()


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


def _train(job: Job, working_folder: Path) -> str:
    from unilab_rl.training.launch import resume, train

    log_path = job.folder.with_name(f"{job.folder.name}.log")
    with log_path.open("a", encoding="utf-8") as log, redirect_stdout(log), redirect_stderr(log):
        try:
            os.chdir(working_folder)
            if (job.folder / "config.yaml").exists():
                resume(job.folder)
            else:
                train(job.setup["task"]["name"], job.setup, run_dir=job.folder)
        except Exception as error:
            traceback.print_exc()
            return str(error) or repr(error)
    return "" if job.result() else "It was stopped early."
