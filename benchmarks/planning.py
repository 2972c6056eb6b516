"""How fast real clips are planned. `--repeats` is how many of the twelve drawn clips are timed."""

import json
import math
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass, field
from io import StringIO
from pathlib import Path
from unittest.mock import patch

import numpy as np
from mujoco.batch import Batch

from benchmarks import clips
from benchmarks.clips import Clip
from benchmarks.measure import command, report
from unilab_chord import write_reference
from unilab_chord.planning import cache
from unilab_chord.planning.search import Search
from unilab_core import make
from unilab_core.cores import usable_cores

_ENOUGH = 0.8
_SOURCES = ("unilab_core/src", "unilab_rl/src", "plugins_example/chord/src")


@dataclass
class _Clock:
    """Of one search."""

    seconds: float = 0.0
    steps: list[tuple[float, float]] = field(default_factory=list)
    """When each call to MuJoCo's batch step began and ended."""
    bare_seconds: float = 0.0
    """The CPU time that the calling threads spent in those."""

    @property
    def stepping_seconds(self) -> float:
        """How long at least one call was under way."""
        total, reached = 0.0, -math.inf
        for start, end in sorted(self.steps):
            total += max(end - max(start, reached), 0)
            reached = max(reached, end)
        return total


def planning(repeats: int) -> None:
    """The search against its bare physics, in two ways.

    The first is the share of its wall time in which MuJoCo's batch step runs, on any core. Python
    on the other core is hidden in that. The second hides nothing: the same search's steps, timed
    on one thread and divided evenly among the cores, over its wall time on all.
    """
    if not (chosen := _chosen(repeats)):
        return
    cores, rows = usable_cores(), []
    for clip in chosen:
        with tempfile.TemporaryDirectory() as folder:
            reference = write_reference(
                Path(folder, "reference.npz"),
                dict(np.load(clip.arrays)),
                fps=clip.fps,
                objects=clip.mesh,
                mass=clip.mass,
                table_height=clip.table_height,
            )
            alone, together = (_timed_search(reference, threads) for threads in (1, cores))
        seconds = together.seconds
        rows.append((together.stepping_seconds / seconds, alone.bare_seconds / cores / seconds))
        print(f"  {clip.name}: {seconds:.1f} s, {rows[-1][0]:.2f}, {rows[-1][1]:.2f}", flush=True)
    report("share of the search in which physics runs", (row[0] for row in rows))
    report(f"its bare physics on {cores} cores, over the search", (row[1] for row in rows))


def to_success(repeats: int) -> None:
    """From arrays to a plan that has scored 0.8 at `task.disturbance=1`, with empty caches.

    That is the wall time of `unilab-chord import` and `plan`. A clip whose plan scores less counts
    as never. `UNILAB_BASELINE` may name a checkout of another version, to be timed in turn.
    """
    if not (chosen := _chosen(repeats)):
        return
    versions: dict[str, dict[str, str]] = {"this version": {}}
    if baseline := os.environ.get("UNILAB_BASELINE"):
        sources = (str(Path(baseline, source).absolute()) for source in _SOURCES)
        versions["baseline"] = {"PYTHONPATH": os.pathsep.join(sources)}
    results: dict[str, list[tuple[float, float]]] = {name: [] for name in versions}
    for clip in chosen:
        for name, env in versions.items():
            results[name].append(_imported_and_planned(clip, env))
        cells = (f"{name} {rows[-1][0]:.1f} s, {rows[-1][1]:.2f}" for name, rows in results.items())
        print(f"  {clip.name}:", "; ".join(cells), flush=True)
    for name, rows in results.items():
        waits = [seconds if success >= _ENOUGH else math.inf for seconds, success in rows]
        print(f"  {name}: {waits.count(math.inf)} of {len(rows)} never reach {_ENOUGH}")
        print(f"    with those as endless, the median is {statistics.median(waits):.1f} s")
        report("  import and plan, whatever the score", (seconds for seconds, _ in rows), "s")
    if baseline:
        pairs = zip(*results.values(), strict=True)
        ratios = [ours[0] / old[0] for ours, old in pairs if min(ours[1], old[1]) >= _ENOUGH]
        report("time over the baseline's, where both reach it", ratios or [math.nan])


def _chosen(count: int) -> Sequence[Clip]:
    if not os.environ.get("UNILAB_TEST_DATA"):
        print("  Skipped: UNILAB_TEST_DATA is not set.")
        return []
    return clips.drawn([*clips.dexycb(), *clips.myodm(tuning=False)])[:count]


def _timed_search(reference: Path, threads: int) -> _Clock:
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.object(cache, "user_cache_path", lambda name: Path(folder)),
        redirect_stderr(StringIO()),
        _clocking() as clock,
    ):
        keys = {"task.reference": str(reference), "env.threads": threads, "env.num_envs": 1}
        make("chord_bimanual", keys).close()
    return clock


@contextmanager
def _clocking() -> Iterator[_Clock]:
    clock, run, step = _Clock(), Search.run, Batch.step

    def timed_step(*arguments: object) -> None:
        start, used = time.perf_counter(), time.thread_time()
        step(*arguments)
        clock.bare_seconds += time.thread_time() - used
        clock.steps.append((start, time.perf_counter()))

    def timed_run(*arguments: object) -> object:
        with patch.object(Batch, "step", timed_step):
            start, best = time.perf_counter(), run(*arguments)
            clock.seconds = time.perf_counter() - start
        return best

    with patch.object(Search, "run", timed_run):
        yield clock


def _imported_and_planned(clip: Clip, env: dict[str, str]) -> tuple[float, float]:
    """Seconds, and the plan's disturbed success."""
    with tempfile.TemporaryDirectory() as folder:
        reference, env = (
            Path(folder, "reference.npz"),
            os.environ | env | {"XDG_CACHE_HOME": folder},
        )
        start = time.perf_counter()
        for arguments in (
            ("import", clip.arrays, reference, *clip.import_flags),
            ("plan", reference, "--json", "task.disturbance=1"),
        ):
            line = command("unilab-chord", *arguments)
            done = subprocess.run(line, env=env, capture_output=True, text=True)
            if done.returncode:
                raise SystemExit(f"{clip.name}: {done.stderr}")
        return time.perf_counter() - start, json.loads(done.stdout)["plan"]["success_rate"]


BENCHMARKS = {"planning": planning, "to_success": to_success}
