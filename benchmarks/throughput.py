"""Benchmarks of throughput and start-up time."""

import subprocess
import time
from collections.abc import Callable

import torch

from benchmarks.measure import command, report, seconds_of, train
from unilab_core import make
from unilab_viz.gui import open_server
from unilab_viz.player import Player
from unilab_viz.viewer import Viewer

_FIRST_STEP = """
import torch, unilab_core
env = unilab_core.make("chord_bimanual", ["task.plan=false"])
env.reset()
env.step(torch.zeros(64, 56))
"""
_STEPS_AND_MEMORY = """
import sys, psutil, torch, unilab_core
from benchmarks.measure import rate
torch.set_num_threads(1)
env = unilab_core.make("chord_bimanual", {"env.num_envs": int(sys.argv[1]), "task.plan": False})
env.reset()
steps = rate(lambda: env.step(0.1 * torch.randn(env.num_envs, 56)), 5)
print(steps * env.num_envs, psutil.Process().memory_info().rss / 1e9)
"""


def start_up(repeats: int) -> None:
    report("unilab-tasks", (seconds_of("unilab-tasks") for _ in range(repeats)), "s")
    report(
        "unilab-train --help", (seconds_of("unilab-train", "--help") for _ in range(repeats)), "s"
    )
    report(
        "first CHORD step", (seconds_of("python", "-c", _FIRST_STEP) for _ in range(repeats)), "s"
    )


def scaling(repeats: int) -> None:
    for num_envs in (64, 640):
        line = command("python", "-c", _STEPS_AND_MEMORY, num_envs)
        samples = [subprocess.check_output(line).split() for _ in range(repeats)]
        report(f"{num_envs} envs", (float(steps) for steps, _ in samples), "steps/s")
        report("memory", (float(memory) for _, memory in samples), "GB")


def collector(repeats: int) -> None:
    """Time steps 8,000 to 16,000 of the default run, with evaluations cut to one step."""
    short = [
        "--task",
        "chord_bimanual",
        "task.plan=false",
        "train.total_steps=16000",
        "eval.every=8000",
        "eval.max_steps=1",
    ]
    rates = []
    for kind, threads in (("inline", 1), ("inline", 2), ("process", 1)):
        runs = (
            train(*short, f"train.collector={kind}", f"train.threads={threads}")
            for _ in range(repeats)
        )
        ends = ([scores["wall_seconds"] for scores in run["evaluations"]] for run in runs)
        rates.append(
            report(
                f"{kind}, {threads} torch thread(s)",
                (8000 / (c - b) for _, b, c in ends),
                "steps/s",
            )
        )
    print(f"  ratio {rates[2] / max(rates[:2]):.2f}")


def viewer(repeats: int) -> None:
    """Time stepping and drawing 16 envs with their overlays, with no browser attached."""
    torch.set_num_threads(1)
    env = make("chord_bimanual", {"env": {"num_envs": 16, "mode": "play"}, "task.plan": False})
    player = Player(env, policy=None, pause_on_done=False)
    view = Viewer(player, open_server("127.0.0.1", 0), grid=True)
    frames = [[_seconds(player.step), _seconds(view.draw)] for _ in range(40 * repeats)]
    view.server.stop()
    report("drawing", (1 / draw for _, draw in frames), "frames/s")
    report("with physics", (1 / (step + draw) for step, draw in frames), "frames/s")


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


BENCHMARKS = {each.__name__: each for each in (start_up, scaling, collector, viewer)}
