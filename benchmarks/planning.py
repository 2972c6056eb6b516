"""Where planning's time goes, and how it grows. `UNILAB_CLIPS` chooses other clips.

These time `make_plan` in this process, so without start-up, import and scoring. Nothing is kept.
"""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from io import StringIO
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from mujoco.batch import Batch

from benchmarks import clips
from benchmarks.arctic import arctic, kind_of
from benchmarks.clips import Clip
from benchmarks.measure import report
from unilab_chord import write_reference
from unilab_chord.cli.plan_report import configure_task
from unilab_chord.control.plan import Plan
from unilab_chord.planning.optimizer import TrajectoryOptimizer
from unilab_chord.planning.planner import make_plan
from unilab_chord.recordings.clips import ReferenceClip
from unilab_core.sim import usable_cores

_ONE_HANDED = 3
_LONGER = 10


@dataclass
class _Clock:
    """Of one planning."""

    seconds: float = 0.0
    optimizer_seconds: float = 0.0
    physics_seconds: float = 0.0
    """The CPU time in MuJoCo's batch step. It is whole only where there is one thread."""


def planning(repeats: int) -> None:
    """Physics' share of all cores, on a `tune` clip of each kind and three one-handed ones.

    It is the CPU time of the batch steps on one thread, over the cores times the wall time of the
    same planning on all of them. So a thread that waits for another never counts as physics.
    """
    tune, single = arctic("tune"), clips.one_handed()
    first_of_each_kind = {kind_of(clip.name): clip for clip in reversed(tune)}
    few = [*first_of_each_kind.values(), *(clips.drawn(single)[:_ONE_HANDED] if single else [])]
    cores, shares = usable_cores(), {}
    for clip in clips.chosen([*tune, *single], few):
        loaded = _imported(clip)
        # One thread goes first, so what a process pays for once is not in the wall time.
        (plan, alone), (again, together) = (_timed(loaded, count) for count in (1, cores))
        if not np.array_equal(plan.drive, again.drive):
            raise SystemExit(f"{clip.name}: the plan depends on the threads, so no share follows.")
        shares[clip] = alone.physics_seconds / (cores * together.seconds)
        print(
            f"  {clip.name}: {shares[clip]:.2f}, from {alone.physics_seconds:.1f} s of physics; "
            f"{alone.seconds:.1f} s on one core and {together.seconds:.1f} s on {cores}, "
            f"{together.optimizer_seconds:.1f} s of that in the optimiser",
            flush=True,
        )
    for title, members in {"ARCTIC": tune, "one-handed": single}.items():
        if measured := [shares[clip] for clip in members if clip in shares]:
            report(f"physics' share of {cores} cores, {title}", measured)


def plan_length(repeats: int) -> None:
    """A `tune` carry played forwards and backwards to ten times its frames, against it once."""
    carries = [clip for clip in arctic("tune") if kind_of(clip.name) == "carry"]
    cores, ratios = usable_cores(), []
    for clip in clips.chosen(carries, carries[:1]):
        with tempfile.TemporaryDirectory() as folder:
            references = _imported(clip), _imported(clips.lengthened(clip, _LONGER, Path(folder)))
        if not ratios:  # what a process pays for once would flatter the ratio
            _timed(references[0], cores)
        seconds = []
        for loaded in references:
            plan, clock = _timed(loaded, cores)
            seconds.append(clock.seconds)
            steps, verdict = len(loaded.reference.motion), plan.failure_reason or "It holds."
            print(f"  {clip.name}, {steps} steps: {clock.seconds:.1f} s. {verdict}", flush=True)
        ratios.append(seconds[1] / seconds[0])
    if ratios:
        report(f"planning time for {_LONGER} times the length", ratios, "times")


def _imported(clip: Clip) -> ReferenceClip:
    with tempfile.TemporaryDirectory() as folder, redirect_stderr(StringIO()):
        reference = write_reference(
            Path(folder, "reference.npz"),
            dict(np.load(clip.arrays)),
            fps=clip.fps,
            objects=clip.mesh,
            mass=clip.mass,
            table_height=clip.table_height,
        )
        return ReferenceClip.load(configure_task(str(reference), []))


@contextmanager
def _one_torch_thread() -> Iterator[None]:
    """As the task's preset gives the command. Torch's idle threads spin, and slow the physics."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@_one_torch_thread()
def _timed(loaded: ReferenceClip, threads: int) -> tuple[Plan, _Clock]:
    clock, step, run = _Clock(), Batch.step, TrajectoryOptimizer.run

    def timed_step(*arguments: Any, **options: Any) -> None:
        start = time.thread_time()
        step(*arguments, **options)
        clock.physics_seconds += time.thread_time() - start

    def timed_run(*arguments: Any, **options: Any) -> object:
        start, best = time.perf_counter(), run(*arguments, **options)
        clock.optimizer_seconds += time.perf_counter() - start
        return best

    with (
        patch.object(Batch, "step", timed_step),
        patch.object(TrajectoryOptimizer, "run", timed_run),
    ):
        start = time.perf_counter()
        plan = make_plan(loaded, "", threads, lambda share: None)
        clock.seconds = time.perf_counter() - start
    return plan, clock


BENCHMARKS = {"planning": planning, "plan_length": plan_length}
