"""Timing, running commands and reporting."""

import json
import math
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

HERE = Path(__file__).parent


def report(label: str, samples: Iterable[float], unit: str = "") -> float:
    """Print the median and the range, and return the median."""
    values = sorted(samples)
    low, median, high = (
        f"{v:,.0f}" if v >= 100 else f"{v:.3g}"
        for v in (values[0], statistics.median(values), values[-1])
    )
    print(f"  {label:<50} {median} {unit} ({low}–{high}, n={len(values)})", flush=True)
    return statistics.median(values)


def rate(work: Callable[[], object], seconds: float = 2.0) -> float:
    """Calls per second."""
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        work()
        calls += 1
    return calls / elapsed


def command(name: str, *arguments: object) -> list[str]:
    return [str(Path(sys.executable).with_name(name)), *map(str, arguments)]


def seconds_of(name: str, *arguments: object) -> float:
    start = time.perf_counter()
    subprocess.run(command(name, *arguments), check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def train(*arguments: object, env: Mapping[str, str] | None = None) -> dict[str, Any]:
    """The run's summary, `folder`, `seconds` as a user waits them, and `memory` samples in GB."""
    folder = Path("runs", "benchmarks", str(time.time_ns()))
    start, memory = time.perf_counter(), []
    process = psutil.Popen(
        command("unilab-train", "--run-dir", folder, *arguments), stdout=subprocess.DEVNULL, env=env
    )
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            memory.append(sum(p.memory_info().rss for p in (process, *process.children())) / 1e9)
        time.sleep(0.2)
    if process.returncode:
        raise SystemExit(f"The run in {folder} failed.")
    for replay in folder.glob("checkpoints/replay_*"):
        replay.unlink()
    summary = json.loads((folder / "summary.json").read_bytes())
    return summary | {"seconds": time.perf_counter() - start, "memory": memory, "folder": folder}


def seconds_to_steady(
    summary: dict[str, Any], most_cm: float = math.inf, in_a_row: int = 3
) -> float:
    """When the last of the first `in_a_row` good evaluations ended."""
    streak = 0
    for scores in summary["evaluations"]:
        good = scores["success_rate"] >= 0.9 and scores.get("mppe_cm", 0) <= most_cm
        if (streak := good * (streak + 1)) == in_a_row:
            return scores["wall_seconds"]
    return math.inf


def peer(script: str, *arguments: object, home: str = ".venv-peers") -> float:
    """The number that one of the scripts in `peers/` prints last."""
    if not (python := HERE.parent / home / "bin/python").exists():
        print("  The peers are not installed; `make benchmark` installs them.")
        return math.nan
    line = [python, HERE / "peers" / script, *map(str, arguments)]
    return float(subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout.split()[-1])
