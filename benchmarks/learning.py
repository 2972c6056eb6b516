"""Whole training runs, one for each seed, scored on their last checkpoints."""

import math
import os
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from benchmarks.measure import HERE, peer, report, seconds_to_steady, train

DATA = os.environ.get("UNILAB_TEST_DATA", "")
_VENDOR = f"task.hand_model={DATA}/sharpa_wave"
_BOX, _WHISK = (
    f"task.reference={DATA}/assets/human_motion_data/{name}" for name in ("synthetic", "video")
)
_STEADY = (_WHISK, "task.start_frame=24", "task.end_frame=132")
GO1 = ("task.robot=go1", f"task.robot_model={DATA}/robots")
_SCORES = ("success_rate", "survival_rate", "mppe_cm", "lin_vel_error", "yaw_rate_error")


def learn(task: str, *arguments: str, most_cm: float = math.inf) -> partial[None]:
    return partial(_learn, ("--task", task, *arguments), most_cm)


def _learn(arguments: tuple[str, ...], most_cm: float, repeats: int) -> None:
    if not DATA and {_BOX, _WHISK, *GO1} & set(arguments):
        print("  Skipped: UNILAB_TEST_DATA is not set.")
        return
    runs = [train(*arguments, f"seed={seed}") for seed in range(repeats)]
    report("whole run", (run["seconds"] for run in runs), "s")
    report(
        "until three good evaluations in a row",
        (seconds_to_steady(run, most_cm) for run in runs),
        "s",
    )
    report("peak memory", (max(run["memory"]) for run in runs), "GB")
    tenths = np.array_split(runs[0]["memory"], 10)
    print("  memory in each tenth of the first run:", *(f"{np.median(t):.2f}" for t in tenths))
    for policy in ("untrained", "trained"):
        for name in (name for name in _SCORES if name in runs[0][policy]):
            report(f"{policy} {name}", (run[policy][name] for run in runs))


def cartpole(repeats: int) -> None:
    """Both clocks start with their process, and include evaluations of 64 episodes."""
    runs = [
        train("--task", "cartpole", "eval.every=4000", f"seed={seed}") for seed in range(repeats)
    ]
    report("whole run", (run["seconds"] for run in runs), "s")
    report("trained success_rate", (run["trained"]["success_rate"] for run in runs))
    swung_up = (_seconds_of_imports(run) + seconds_to_steady(run, in_a_row=1) for run in runs)
    ours = report("until swung up", swung_up, "s")
    theirs = report(
        "Stable-Baselines3 SAC", (peer("sb3_cartpole.py", s) for s in range(repeats)), "s"
    )
    print(f"  ratio {theirs / ours:.2f}")


def _seconds_of_imports(run: dict[str, Any]) -> float:
    """From a run's launch, after which its folder is named, until its own clock started."""
    launched, ended = (
        int(run["folder"].name) / 1e9,
        (run["folder"] / "summary.json").stat().st_mtime,
    )
    return ended - launched - run["wall_seconds"]


def half_cheetah(repeats: int) -> None:
    """One seed, whatever `repeats` is."""
    if not (find_spec("imageio") and find_spec("glfw")):
        print("  Skipped: Gymnasium's MuJoCo tasks need `pip install imageio glfw`.")
        return
    run = train("--task", "gymnasium", "--config", HERE / "half_cheetah.yaml")
    report("whole run", [run["seconds"]], "s")
    for scores in run["evaluations"]:
        report(f"return at {scores['environment_steps']:,} steps", [scores["mean_return"]])


chord = partial(learn, "chord_bimanual", "task.plan=false")
BENCHMARKS = {
    "unplanned": chord("task.reference=lift_and_turn"),
    "box_lift": chord(_BOX, _VENDOR, "task.grip=0"),
    "assisted": chord("--preset", "assisted", _BOX, _VENDOR),
    "whisk": chord(*_STEADY, _VENDOR, most_cm=1.5),
    "whisk_own_hands": chord(*_STEADY, most_cm=1.5),
    "whole_whisk": chord("--preset", "hard", _WHISK, _VENDOR),
    "open_lid": chord("task.reference=open_lid", "task.grip=0"),
    "two_objects": chord(
        "--preset", "hard", "task.reference=two_objects", "task.grip=0", "train.total_steps=300000"
    ),
    "quadruped": learn("quadruped_velocity"),
    "legged": learn("legged_velocity"),
    "go1": learn("legged_velocity", *GO1),
    "go1_rough": learn("legged_velocity", *GO1, "task.terrain=rough"),
    "cartpole": cartpole,
    "half_cheetah": half_cheetah,
}
