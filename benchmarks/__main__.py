"""python -m benchmarks [NAME ...] [--repeats N], on an otherwise idle machine."""

import argparse
import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

import torch

from benchmarks import (
    cold_start,
    demos,
    environments,
    humanoid,
    kills,
    lab,
    learners,
    learning,
    loading,
    planning,
    recordings,
    robustness,
    solving,
    throughput,
    updates,
)

BENCHMARKS = throughput.BENCHMARKS | loading.BENCHMARKS | learning.BENCHMARKS | kills.BENCHMARKS
BENCHMARKS |= recordings.BENCHMARKS | learners.BENCHMARKS | lab.BENCHMARKS | updates.BENCHMARKS
BENCHMARKS |= (
    environments.BENCHMARKS | humanoid.BENCHMARKS | solving.BENCHMARKS | planning.BENCHMARKS
)
BENCHMARKS |= cold_start.BENCHMARKS | robustness.BENCHMARKS | demos.BENCHMARKS


def machine() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    cpu = f"{os.cpu_count()} × {named[1] if named else platform.processor()}"
    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "mujoco-core"))
    return f"{cpu} ({torch.backends.cpu.get_cpu_capability()}), {gpu}, {versions}"


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(BENCHMARKS)}"
)
parser.add_argument("--repeats", type=int, default=5, help="seeds or timings (default: 5)")
args = parser.parse_args()
for name in set(args.names) - BENCHMARKS.keys():
    parser.error(f"{name} is not one of {', '.join(BENCHMARKS)}")
print(machine())
for name in args.names or BENCHMARKS:
    print(f"\n{name}", flush=True)
    BENCHMARKS[name](args.repeats)
