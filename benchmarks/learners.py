"""FlashSAC, our PPO and rsl-rl-lib's, side by side; and a student beside its teacher."""

import json
import math
import os
import statistics
import subprocess
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.contestant import Result
from benchmarks.learning import DATA, GO1
from benchmarks.measure import report, train

OURS, THEIRS = "PPO", "rsl-rl-lib's PPO"
GUIDED, UNGUIDED = "FlashSAC", "FlashSAC, no suggested stride"
_PLOT = Path("runs", "benchmarks", "go1_learners.png")
# Theirs has no counterpart.
_SAME_SETTINGS = "algo.critic.normalize_returns=false"
Results = Mapping[str, Sequence[Result]]


def _side_by_side(entries: Sequence[tuple[str, Sequence[str]]]) -> Results:
    """A core each. An entry is a label and a contestant's arguments."""

    def compete(arguments: Sequence[str]) -> Result:
        line = [sys.executable, "-m", "benchmarks.contestant", *arguments]
        done = subprocess.run(line, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(done.stderr)
        return json.loads(done.stdout)

    results: dict[str, list[Result]] = {label: [] for label, _ in entries}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        finished = pool.map(compete, (arguments for _, arguments in entries))
        for (label, _), result in zip(entries, finished, strict=True):
            results[label].append(result)
    return results


def _both_ppos(repeats: int, *arguments: str) -> list[tuple[str, Sequence[str]]]:
    return [
        (label, [learner, *arguments, _SAME_SETTINGS, f"seed={seed}"])
        for seed in range(repeats)
        for label, learner in ((OURS, "ppo"), (THEIRS, "rsl_rl"))
    ]


def _report_runs(results: Results) -> None:
    updates = {}
    for label, runs in results.items():
        print(f"  {label}")
        report("untrained mean_return", (run["curve"][0]["mean_return"] for run in runs))
        ends = [run["curve"][-1] for run in runs]
        for name in ("mean_return", "success_rate", "lin_vel_error", "yaw_rate_error", "seconds"):
            if name in ends[0]:
                report(name, (end[name] for end in ends))
        report("whole training", (end["steps"] / end["seconds"] for end in ends), "steps/s")
        updates[label] = report(
            "learning", (run["updates_per_second"] for run in runs), "updates/s"
        )
    print(f"  ratio of the two PPOs' updates/s {updates[OURS] / updates[THEIRS]:.2f}")


def _seconds_to(run: Result, mean_return: float) -> float:
    """Interpolated between the scores on either side of its first crossing."""
    for before, after in zip(run["curve"], run["curve"][1:], strict=False):
        if before["mean_return"] < mean_return <= after["mean_return"]:
            rise = after["mean_return"] - before["mean_return"]
            share = (mean_return - before["mean_return"]) / rise
            return before["seconds"] + share * (after["seconds"] - before["seconds"])
    return math.inf


def draw(results: Results, file: Path) -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    scores = {"mean_return": "Return in 20 s", "lin_vel_error": "Velocity error, m/s"}
    for axes, (name, title) in zip(figure.subplots(1, 2), scores.items(), strict=True):
        for index, (label, runs) in enumerate(results.items()):
            for seed, run in enumerate(runs):
                minutes = [point["seconds"] / 60 for point in run["curve"]]
                values = [point[name] for point in run["curve"]]
                axes.plot(minutes, values, f"C{index}.-", label=None if seed else label)
        axes.set(xlabel="Minutes of training on one core", ylabel=title)
        axes.grid(alpha=0.3)
    figure.axes[0].legend()
    figure.savefig(file, dpi=100)


def ppo_cartpole(repeats: int) -> None:
    _report_runs(_side_by_side(_both_ppos(repeats, "cartpole")))


def go1_learners(repeats: int) -> None:
    """FlashSAC has one seed, whatever `repeats` is."""
    if not DATA:
        print("  Skipped: UNILAB_TEST_DATA is not set.")
        return
    go1 = "legged_velocity", *GO1
    flash_sac = [(GUIDED, ["flash_sac", *go1]), (UNGUIDED, ["flash_sac", *go1, "algo.guidance=0"])]
    results = _side_by_side([*flash_sac, *_both_ppos(repeats, *go1, "train.total_steps=1500000")])
    _PLOT.parent.mkdir(parents=True, exist_ok=True)
    _PLOT.with_suffix(".json").write_text(json.dumps(results), encoding="utf-8")
    draw(results, _PLOT)
    _report_runs(results)
    goal = min(
        statistics.median(run["curve"][-1]["mean_return"] for run in results[label])
        for label in (OURS, THEIRS)
    )
    print(f"  until a return of {goal:.0f}, where the weaker PPO ends")
    for label, runs in results.items():
        report(label, (_seconds_to(run, goal) for run in runs), "s")
    print(f"  The curves are in {_PLOT}.")


def blind_student(repeats: int) -> None:
    """One teacher, and a student for each seed and kind of memory."""
    if not DATA:
        print("  Skipped: UNILAB_TEST_DATA is not set.")
        return
    rough = "--task", "legged_velocity", *GO1, "task.terrain=rough"
    runs = {"teacher": [train(*rough)]}
    distill = "algo.name=distill", f"algo.teacher={runs['teacher'][0]['folder']}"
    memories = {"history": (), "recurrent": ("algo.actor.history=1", "algo.actor.recurrent=true")}
    for label, memory in memories.items():
        runs[label] = [train(*rough, *distill, *memory, f"seed={seed}") for seed in range(repeats)]
    for label, summaries in runs.items():
        report(f"{label}, whole run", (run["seconds"] for run in summaries), "s")
        for name in ("success_rate", "lin_vel_error", "yaw_rate_error"):
            report(f"{label} {name}", (run["trained"][name] for run in summaries))


BENCHMARKS = {
    "ppo_cartpole": ppo_cartpole,
    "go1_learners": go1_learners,
    "blind_student": blind_student,
}
