"""Real recordings through the three commands: import, plan and train.

Each result is kept as soon as it is known, so a stopped benchmark resumes. Remove
runs/benchmarks/recordings to start again.
"""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import clips, planning
from benchmarks.clips import Clip
from benchmarks.measure import command, report, train
from unilab_chord.fitting.solver import HandSolver, hand_poses
from unilab_chord.hands.models import HandModel
from unilab_chord.recordings.stored import read_stored

Result = dict[str, Any]
FOLDER = Path("runs", "benchmarks", "recordings").absolute()
_BUILT_INS = ("lift_and_turn", "open_lid", "two_objects")


def recordings(repeats: int) -> None:
    """One seed, whatever `repeats` is."""
    if not os.environ.get("UNILAB_TEST_DATA"):
        print("  Skipped: UNILAB_TEST_DATA is not set.")
        return
    sets = {"DexYCB": clips.dexycb(), "MyoDM, unseen": clips.myodm(tuning=False)}
    everything = [clip for members in sets.values() for clip in members]
    drawn = clips.drawn(everything)
    _whole_runs(drawn)
    for title, members in sets.items():
        _plans(title, members)
    for variant in (clips.mirrored, clips.noisy):
        changed = [variant(clip, FOLDER / "variants") for clip in drawn]
        _plans(f"The drawn clips, {variant.__name__}", changed)
    whisk = Path(os.environ["UNILAB_TEST_DATA"], "assets/human_motion_data/video")
    for name, reference in {**{name: name for name in _BUILT_INS}, "whisk": whisk}.items():
        _describe_run(name, _kept(name, "run", partial(_trained, name, reference)))


def _whole_runs(drawn: Sequence[Clip]) -> None:
    """One command at a time, so that these can be timed."""
    plans, runs = [], []
    for clip in drawn:
        plans.append(_kept(clip.name, "plan", partial(_planned, clip, threads=0)))
        reference = FOLDER / clip.name / "reference.npz"
        runs.append(_kept(clip.name, "run", partial(_trained, clip.name, reference)))
        _describe_run(clip.name, runs[-1])
    print(f"  {len(drawn)} clips drawn at random")
    report("import and plan, cold", (p["import_seconds"] + p["plan_seconds"] for p in plans), "s")
    searched = (
        plan["search_seconds"] + run["seconds"] for plan, run in zip(plans, runs, strict=True)
    )
    report("whole run, with the search", searched, "s")
    report("peak memory", (run["peak_gb"] for run in runs), "GB")
    for policy in ("replay", "plan", "trained"):
        calm, disturbed = (
            [run["table"][policy][c] for run in runs] for c in ("undisturbed", "disturbed")
        )
        success = np.mean([scores["success_rate"] for scores in disturbed])
        print(
            f"  {policy}: {sum(s['solved'] for s in calm)} solved, disturbed success {success:.2f}"
        )
        for name in ("mppe_cm", "hand_error_cm"):
            report(f"  {name}", (scores[name] for scores in calm))


def _plans(title: str, members: Sequence[Clip]) -> None:
    """One clip on each core. A plan does not depend on its threads."""

    def planned(clip: Clip) -> Result:
        return _kept(clip.name, "plan", partial(_planned, clip, threads=1))

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(planned, members))
    solved = [result["plan"] for result in results if result["plan"]["solved"]]
    replayed = sum(result["replay"]["solved"] for result in results)
    print(f"  {title}: the plan solves {len(solved)} of {len(members)}, and replay {replayed}")
    report("share of fitted frames within 2 mm", (result["fitted"] for result in results))
    report("largest turn of a finger in a frame", (result["jump"] for result in results), "rad")
    for name in ("mppe_cm", "hand_error_cm") * bool(solved):
        report(f"{name}, where solved", (scores[name] for scores in solved))
    for clip, result in zip(members, results, strict=True):
        if result["shortfall"]:
            scores = f"{result['plan']['success_rate']:.2f}, {result['plan']['mppe_cm']:.2f} cm"
            print(f"    {clip.name} ({scores}): {result['shortfall']}")


def _planned(clip: Clip, threads: int) -> Result:
    reference = FOLDER / clip.name / "reference.npz"
    reference.unlink(missing_ok=True)
    shutil.rmtree(FOLDER / clip.name / "cache", ignore_errors=True)

    def timed(*arguments: object) -> tuple[str, float]:
        start, line = time.perf_counter(), command("unilab-chord", *arguments)
        done = subprocess.run(line, env=_own_cache(clip.name), capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(f"{clip.name}: {done.stderr}")
        return done.stdout, time.perf_counter() - start

    _, importing = timed("import", clip.arrays, reference, *clip.import_flags)
    said, searching = timed("plan", reference, "--json", f"env.threads={threads}")
    return (
        json.loads(said)
        | _fit(reference)
        | {"import_seconds": importing, "plan_seconds": searching}
    )


def _fit(path: Path) -> Result:
    reference = read_stored(path)
    motion, depths = reference.motion, []
    solver = HandSolver(HandModel.find(None), motion.sides[0], reference, hull_vertices=None)
    for frame, pose in enumerate(hand_poses(motion)[:, 0]):
        solver.place_objects(motion, frame)
        solver.set_pose(pose)
        depths.append(solver.contacts().depth)
    jump = np.abs(np.diff(motion.finger_pos, axis=0)).max()
    return {"fitted": np.mean(np.array(depths) <= 0.002), "jump": jump}


def _trained(name: str, reference: Path | str) -> Result:
    run = train("--task", "chord_bimanual", f"task.reference={reference}", env=_own_cache(name))
    run["peak_gb"] = max(run.pop("memory"))
    return run


def _describe_run(name: str, run: Result) -> None:
    """Undisturbed, then disturbed. A star marks what is solved."""

    def cell(scores: Result) -> str:
        return f"{scores['success_rate']:.2f}, {scores['mppe_cm']:.2f} cm" + "*" * scores["solved"]

    cells = (
        f"{policy} " + " / ".join(map(cell, row.values())) for policy, row in run["table"].items()
    )
    print(
        f"  {name}: {run['seconds']:.0f} s, {run['peak_gb']:.1f} GB;", "; ".join(cells), flush=True
    )


def _own_cache(name: str) -> dict[str, str]:
    return os.environ | {"XDG_CACHE_HOME": str(FOLDER / name / "cache")}


def _kept(name: str, step: str, work: Callable[[], Result]) -> Result:
    path = FOLDER / name / f"{step}.json"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".partial")
        draft.write_text(json.dumps(work(), default=str))  # a run has its folder
        draft.replace(path)
    return json.loads(path.read_text())


BENCHMARKS = {"recordings": recordings} | planning.BENCHMARKS
