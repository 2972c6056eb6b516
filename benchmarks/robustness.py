"""Whether training makes brittle plans of real clips fail less, beside two ways without learning.

Clips are ARCTIC's `report` cuts in a seeded random order: the first ten whose plan passes but
fails in over 20% of 32 disturbed episodes. A figure is the failure rate of 128 other episodes at
`task.disturbance=1`. `UNILAB_STEPS` sets the training's length, `UNILAB_CLIPS` restricts the clips,
and `UNILAB_CLIP_PER_CORE=1` uses one core. Results are kept, so a stopped benchmark resumes.
"""

import os
import random
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from itertools import islice, product
from statistics import fmean

import torch

from benchmarks import clips
from benchmarks.arctic import arctic
from benchmarks.clips import Clip
from benchmarks.measure import command, train
from benchmarks.trials import FOLDER, Result, kept
from unilab_core import make
from unilab_rl import evaluate, evaluate_zero

_TASK = "chord_bimanual"
_STEPS = int(os.environ.get("UNILAB_STEPS", 1_000_000))
_ONE_CORE = ["env.threads=1", "train.collector=inline"]
_CORES = _ONE_CORE if os.environ.get("UNILAB_CLIP_PER_CORE") else []
_DISTURBED = ["task.disturbance=1", "eval.episodes=128"]
_GAINS = torch.tensor([0.4, 0.7, 0.7])
"""The values of a constant squeeze, finger stiffness and wrist stiffness, if each is on."""


def robustness(repeats: int) -> None:
    rows = []
    print(f"  {'Failure rates':38} plan  constant  trained  undisturbed: plan, trained")
    for clip in _brittle_clips():
        run = kept(FOLDER / "robustness" / clip.name / f"{_STEPS}.json", partial(_trained, clip))
        constant = kept(FOLDER / "robustness" / clip.name / "gains.json", partial(_constant, clip))
        rows.append((run["plan"], constant["failures"], run["trained"], *run["undisturbed"]))
        print(
            f"  {clip.name:38}",
            *(f"{rate:.2f}    " for rate in rows[-1]),
            f"{run['seconds']:.0f} s",
        )
    if rows:
        print(f"  {'Mean':38}", *(f"{fmean(column):.2f}    " for column in zip(*rows, strict=True)))


def more_planning(repeats: int) -> None:
    """Plan each clip again, with the budget raised by the ratio of its training's time."""
    for clip in _brittle_clips():
        folder = FOLDER / "robustness" / clip.name
        run = kept(folder / f"{_STEPS}.json", partial(_trained, clip))
        budget = min(1 + run["seconds"] / _planned(clip)["seconds"], 100)
        more = kept(folder / f"planning_{_STEPS}.json", partial(_replanned, clip, budget))
        print(f"  {clip.name:38} {more['failures']:.2f}, at ×{budget:.1f}, {more['seconds']:.0f} s")


def _brittle_clips() -> Iterator[Clip]:
    members = sorted(arctic("report"), key=lambda clip: clip.name)
    random.Random(0).shuffle(members)
    return islice((clip for clip in clips.chosen(members) if _planned(clip)["is_brittle"]), 10)


def _keys(clip: Clip) -> list[str]:
    return [f"task.reference={FOLDER / 'robustness' / clip.name / 'reference.npz'}", *_CORES]


def _seconds_to_plan(keys: list[str]) -> float:
    start = time.perf_counter()
    make(_TASK, [key for key in keys if not key.startswith("train.")]).close()
    return time.perf_counter() - start


def _planned(clip: Clip) -> Result:
    folder, keys = FOLDER / "robustness" / clip.name, _keys(clip)

    def plan() -> Result:
        (reference := folder / "reference.npz").unlink(missing_ok=True)
        flags = [*clip.import_flags, "--quat=wxyz"]
        line = command("unilab-chord", "import", clip.arrays, reference, *flags)
        subprocess.run(line, check=True, capture_output=True)
        seconds = _seconds_to_plan(keys)
        exact = ["task.eval_jitter=0", "eval.episodes=1", "env.num_envs=1"]
        disturbed = ["task.disturbance=1", "eval.episodes=32", "env.num_envs=32", "seed=7"]
        is_brittle = (
            evaluate_zero(_TASK, [*keys, *exact])["solved"]
            and evaluate_zero(_TASK, [*keys, *disturbed])["success_rate"] < 0.8
        )
        return {"is_brittle": is_brittle, "seconds": seconds}

    return kept(folder / "plan.json", plan)


def _trained(clip: Clip) -> Result:
    every = f"eval.every={_STEPS // max(_STEPS // 200_000, 1)}"
    run = train("--task", _TASK, *_keys(clip), f"train.total_steps={_STEPS}", every)
    # The run's own table has 64 episodes that it never chose by, and this seed gives 64 more.
    disturbed, table = ["task.disturbance=1", "seed=1"], run["table"]
    more = {
        "plan": evaluate_zero(_TASK, [*_keys(clip), *disturbed]),
        "trained": evaluate(run["folder"], disturbed),
    }
    failures = {
        name: 1 - fmean(each["success_rate"] for each in (table[name]["disturbed"], more[name]))
        for name in more
    }
    undisturbed = [1 - table[name]["undisturbed"]["success_rate"] for name in more]
    return (
        failures | {key: run[key] for key in ("seconds", "folder")} | {"undisturbed": undisturbed}
    )


def _replanned(clip: Clip, budget: float) -> Result:
    keys = [*_keys(clip), f"task.plan_budget={budget}"]
    seconds = _seconds_to_plan(keys)
    scores = evaluate_zero(_TASK, [*keys, *_DISTURBED])
    return {"failures": 1 - scores["success_rate"], "seconds": seconds}


def _constant(clip: Clip) -> Result:
    """Choose the constant gains by a full factorial experiment, and score them on other seeds."""
    keys = [key for key in _keys(clip) if not key.startswith("train.")]
    keys += ["task.disturbance=1", "env.num_envs=64", "env.mode=eval", "env.auto_reset=false"]
    with make(_TASK, keys) as env:

        def successes(gains: torch.Tensor, seed: int) -> torch.Tensor:
            action = torch.zeros(env.num_envs, 2, env.action_size // 2)
            action[..., -3:] = gains.view(-1, 1, 3)
            state = env.reset(seed=seed)
            while not state.done.any():
                state = env.step(action.flatten(1))
            return state.info["metrics"]["success_rate"] * state.truncated

        is_on = torch.tensor(list(product((0.0, 1.0), repeat=3))).repeat(8, 1)
        effects = sum(successes(is_on * _GAINS, seed) @ (2 * is_on - 1) for seed in (100, 101))
        best = _GAINS * (effects > 0)
        rate = torch.cat([successes(best, seed) for seed in (200, 201)]).mean()
    return {"failures": 1 - rate.item(), "gains": best.tolist()}


BENCHMARKS = {each.__name__: each for each in (robustness, more_planning)}
