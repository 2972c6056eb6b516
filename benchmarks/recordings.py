"""Twelve one-handed clips through all three commands, and their mirrored and noisy variants.

`one_handed` plans all 82. A stopped benchmark resumes. Remove runs/benchmarks/recordings to start
again.
"""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks import clips, trials
from benchmarks.clips import Clip
from benchmarks.measure import report, train
from benchmarks.trials import Result, Trials, kept
from unilab_chord.hands.models import HandModel
from unilab_chord.recordings.storage import read_reference
from unilab_chord.retargeting.solver import HandSolver
from unilab_chord.scene.building import Collisions

_TRIALS = Trials(trials.FOLDER / "recordings")
_BUILT_INS = ("lift_and_turn", "open_lid", "two_objects")


def recordings(repeats: int) -> None:
    """One seed, whatever `repeats` is."""
    if not (everything := clips.one_handed()):
        return
    if drawn := clips.chosen(clips.drawn(everything)):
        _whole_runs(drawn)
        for variant in (clips.mirrored, clips.noisy):
            print(f"  The drawn clips, {variant.__name__}")
            changed = [variant(clip, _TRIALS.folder / "variants") for clip in drawn]
            (results,) = trials.run(changed, [_TRIALS], clip_per_core=True)
            _report_fits(results)
    whisk = Path(os.environ["UNILAB_TEST_DATA"], "assets/human_motion_data/video")
    for name, reference in {**{name: name for name in _BUILT_INS}, "whisk": whisk}.items():
        _trained(name, reference)


def _whole_runs(drawn: Sequence[Clip]) -> None:
    """One command at a time, so that these can be timed."""
    print(f"  {len(drawn)} clips drawn at random")
    (plans,) = trials.run(drawn, [_TRIALS])
    _report_fits(plans)
    if not (runs := [_trained(name, _TRIALS.reference(name)) for name in plans]):
        return
    searched = (
        plan["search_seconds"] + run["seconds"]
        for plan, run in zip(plans.values(), runs, strict=True)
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


def _report_fits(plans: dict[str, Result]) -> None:
    if fits := [_fit(_TRIALS.reference(name)) for name in plans]:
        report("share of fitted frames within 2 mm", (share for share, _ in fits))
        report("largest turn of a finger in a frame", (jump for _, jump in fits), "rad")


def _fit(path: Path) -> tuple[float, float]:
    reference = read_reference(path)
    motion, depths = reference.motion, []
    collisions = Collisions(self_collision=True, hull_vertices=None)  # as import fits
    solver = HandSolver(HandModel.find(None), motion.sides[0], reference, collisions)
    for frame, pose in enumerate(motion.hand_poses()[:, 0]):
        solver.set_scene(motion, frame)
        solver.set_pose(pose)
        depths.append(solver.contacts().depth)
    jump = np.abs(np.diff(motion.finger_pos, axis=0)).max()
    return float(np.mean(np.array(depths) <= 0.002)), float(jump)


def _trained(name: str, reference: Path | str) -> Result:
    def work() -> Result:
        keys = "--task", "chord_bimanual", f"task.reference={reference}"
        run = train(*keys, env=_TRIALS.environment(name))
        run["peak_gb"] = max(run.pop("memory"))
        return run

    run = kept(_TRIALS.folder / name / "run.json", work)
    _describe_run(name, run)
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


BENCHMARKS = {"recordings": recordings}
