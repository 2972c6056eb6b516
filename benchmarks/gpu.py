"""python -m benchmarks.gpu: the GPU's tests and benchmarks, as one table within ten minutes.

Each row has a process and a share of the time to itself, so one that hangs costs no other.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import pytest
import torch

from benchmarks.measure import HERE, rate, train
from benchmarks.updates import updater
from unilab_core import make

LOGS = Path("runs", "benchmarks", "gpu")
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
WORLDS = 4096 if DEVICE.type == "cuda" else 4
_TESTS = HERE.parent / "tests/rl/test_gpu.py"
_NEWTON = ["task.plan=false", "env.backend=newton", f"env.num_envs={WORLDS}"]


def stepping() -> str:
    start = time.perf_counter()
    env = make("chord_bimanual", _NEWTON)
    print(f"Built after {time.perf_counter() - start:.0f} s", flush=True)
    env.reset()

    def ten_steps() -> None:
        for _ in range(10):
            env.step(0.1 * torch.randn(WORLDS, env.action_size, device=env.device))
        env.state.reward.sum().item()

    ten_steps()
    ready = time.perf_counter() - start
    return f"{10 * WORLDS * rate(ten_steps, 5):,.0f} steps/s, ready after {ready:.0f} s"


def training() -> str:
    """The second half of a brief run of the preset, with evaluations cut to one step."""
    half = 20 * WORLDS
    keys = [f"train.total_steps={2 * half}", f"train.warmup_steps={5 * WORLDS}"]
    keys += [f"train.device={DEVICE}", f"replay.capacity={2 * half}", "train.save_replay=false"]
    keys += [f"eval.every={half}", "eval.max_steps=1"]
    run = train("--task", "chord_bimanual", "--preset", "workstation", *_NEWTON, *keys)
    _, middle, end = (scores["wall_seconds"] for scores in run["evaluations"])
    return f"{half / (end - middle):,.0f} steps/s"


def learning(precision: str, compiled: bool) -> str:
    torch.set_num_threads(1)
    return f"{2 * rate(updater(DEVICE, precision, compiled), 3):,.1f} updates/s"


def tests() -> str:
    if pytest.main(["-q", "-m", "gpu", str(_TESTS)]):
        raise SystemExit(1)
    return "passed" if DEVICE.type == "cuda" else "skipped"


# With each row's seconds. Stepping comes first, as it compiles the kernels that the next rows use.
ROWS: dict[str, tuple[Callable[[], str], int]] = {
    "stepping": (stepping, 250),
    "training": (training, 100),
    "tests": (tests, 110),
    "learner_fp32": (partial(learning, "fp32", False), 25),
    "learner_bf16": (partial(learning, "bf16", False), 25),
    "learner_compiled": (partial(learning, "bf16", True), 80),
}


def _result_of(row: str, seconds: float) -> str:
    log = LOGS / f"{row}.log"
    with log.open("wb") as output:
        line = [sys.executable, "-u", "-m", "benchmarks.gpu", "--here", row]
        process = psutil.Popen(line, stdout=output, stderr=subprocess.STDOUT)
    try:
        failed = process.wait(seconds)
    except psutil.TimeoutExpired:
        for member in (*process.children(recursive=True), process):
            with suppress(psutil.NoSuchProcess):
                member.kill()
        return f"not done in {seconds:.0f} s: see {log}"
    return f"failed: see {log}" if failed else log.read_text(encoding="utf-8").splitlines()[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--here", choices=ROWS, help="run one row in this process, with no limit")
    if row := parser.parse_args().here:
        print(ROWS[row][0]())
        return
    LOGS.mkdir(parents=True, exist_ok=True)
    card = torch.cuda.get_device_name() if DEVICE.type == "cuda" else "No GPU, so only a rehearsal"
    print(f"{card}; CHORD on Newton with {WORLDS:,} worlds")
    results = []
    for row, (_, seconds) in ROWS.items():
        results.append(_result_of(row, seconds))
        print(f"  {row:<20}{results[-1]}", flush=True)
    raise SystemExit(any(result.startswith(("failed", "not done")) for result in results))


if __name__ == "__main__":
    main()
