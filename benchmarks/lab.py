"""CHORD with other hands, an arm, many recordings and a student, through the commands alone.

What is imported and planned stays in runs/benchmarks/lab, so a stopped benchmark resumes.
"""

import csv
import json
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import closing
from itertools import product
from pathlib import Path
from typing import Any

import torch

from benchmarks import clips
from benchmarks.measure import HERE, command, report, train
from unilab_core.tasks import configure
from unilab_rl.config import TrainSetup
from unilab_rl.evaluation.evaluator import Evaluator

FOLDER = Path("runs", "benchmarks", "lab").absolute()
UNSEEN = ("bleach_cleanser", "cracker_box", "gelatin_box")
"""The objects whose plans are weakest. On most others a plan alone leaves nothing to gain."""
_GAINS = torch.tensor([0.4, 0.4, 0.7, 0.7])
"""The values of the action's four gains in a constant action, if each is on."""
_ROBOTS = {
    "shadow": ("shadow_hand/right_hand.xml", None),
    "allegro": ("wonik_allegro/right_hand.xml", None),
    "panda": ("wonik_allegro/right_hand.xml", "franka_emika_panda/panda_nohand.xml"),
}


def other_hands(repeats: int) -> None:
    for name, (model, arm) in _ROBOTS.items():
        spec, references = FOLDER / f"{name}.yaml", FOLDER / name
        if not spec.exists():
            _run("unilab-chord", "hand", _data() / "robots" / model, spec)
        flags = "--quat=wxyz", f"--hand-model={spec}"
        _run("unilab-chord", "import", _data() / "dexycb", references, *flags)
        keys = [
            f"task.hand_model={spec}",
            *([f"task.arm={_data() / 'robots' / arm}"] if arm else []),
        ]
        _run("unilab-chord", "plan", references, *keys)
        with (references / "plans.csv").open(newline="") as table:
            rows = list(csv.DictReader(table))
        solved = [row for row in rows if row["status"] == "solved"]
        replayed = sum(float(row["replay_success_rate"]) >= 0.9 for row in rows)
        print(f"  {name}: {len(solved)} of {len(rows)} solved; replay succeeds on {replayed}")
        for column in ("mppe_cm", "hand_error_cm"):
            report(f"{column}, where solved", (float(row[column]) for row in solved))
        report("search", (float(row["search_seconds"]) for row in rows), "s")
        for row in (row for row in rows if row not in solved):
            print(f"    {row['clip']}: {row['message']}")


def many_recordings(repeats: int) -> None:
    """One seed, whatever `repeats` is. It goes on to distil a student, and to run its export."""
    sets = _clip_sets()
    teacher = train("--task", "chord_bimanual", f"task.references={sets['seen']}")
    print(f"  Trained in {teacher['seconds']:.0f} s and {max(teacher['memory']):.2f} GB")
    keys = ["--task", "chord_bimanual", "--preset", "deployable", f"task.references={sets['seen']}"]
    student = train(*keys, f"algo.teacher={teacher['folder']}")
    print(f"  Distilled in {student['seconds']:.0f} s")
    for name, folder in sets.items():
        keys = [f"task.references={folder}", "task.disturbance=1"]
        keys.append(f"eval.episodes={64 if name == 'unseen' else 16}")
        scores = {
            "plan": _scores(teacher["folder"], *keys, "--policy", "zero"),
            "constant action": _of_constant_action(keys),
            "trained": _scores(teacher["folder"], *keys),
            "plan, tracked": _scores(student["folder"], *keys, "--policy", "zero"),
            "student": _scores(student["folder"], *keys),
        }
        cells = (f"{k} {v['success_rate']:.3f}, {v['mppe_cm']:.2f} cm" for k, v in scores.items())
        print(f"  {name}, {len(scores['plan']['cases'])} clips:", "; ".join(cells), flush=True)
    for clip in sorted(sets["unseen"].glob("*.npz")):
        _run("unilab-export", student["folder"], f"task.references={clip}")
        example = [HERE.parent / "examples/run_exported_chord.py", student["folder"] / "export"]
        said = subprocess.run([sys.executable, *example], capture_output=True, text=True).stdout
        print(f"    {clip.stem}, exported:", " ".join(said.split()))


def memory_of_clips(repeats: int) -> None:
    """The peak of a brief training run, with all of its processes and evaluators."""
    brief = ["train.total_steps=6400", "eval.episodes=1"]
    everything = sorted(_clip_sets()["seen"].glob("*.npz"))
    (FOLDER / "copies").mkdir(exist_ok=True)
    copies = [  # further clips of the same objects
        shutil.copy(clip, FOLDER / "copies" / f"{clip.stem}_{count}.npz")
        for clip in everything
        for count in range(3)
    ]
    for chosen in (everything[:2], everything, copies):
        listed = json.dumps(list(map(str, chosen)))
        run = train("--task", "chord_bimanual", f"task.references={listed}", *brief)
        stored = (run["folder"] / "task_files").glob("*/*.npz")
        megabytes = sum(path.stat().st_size for path in stored) / 1e6
        print(
            f"  {len(chosen)} clips, {megabytes:.1f} MB on disk: {1e3 * max(run['memory']):.0f} MB"
        )


def _clip_sets() -> dict[str, Path]:
    """Folders of references, for our own hands."""
    sets = {name: FOLDER / name for name in ("seen", "unseen", "myodm")}
    myodm = clips.myodm(tuning=False)
    chosen = {
        "seen": [clip for clip in clips.dexycb() if not clip.name.startswith(UNSEEN)],
        "unseen": [clip for clip in clips.dexycb() if clip.name.startswith(UNSEEN)],
        "myodm": myodm,
    }
    for name, members in chosen.items():
        imported = FOLDER / f"all_{members[0].arrays.parent.name}"
        _run("unilab-chord", "import", members[0].arrays.parent, imported, "--quat=wxyz")
        sets[name].mkdir(exist_ok=True)
        for clip in members:
            shutil.copy(imported / f"{clip.name}.npz", sets[name])
    return sets


def _of_constant_action(keys: Sequence[str]) -> dict[str, float]:
    """Choose the gains by a full factorial experiment on these very clips, with other seeds."""
    setup = configure(TrainSetup, "chord_bimanual", overrides=keys)
    is_on = torch.tensor(list(product((0.0, 1.0), repeat=4))).repeat_interleave(4, 0)
    effects, rng = torch.zeros(4), torch.Generator().manual_seed(0)
    with closing(Evaluator(setup)) as evaluator:
        env = evaluator.env
        for seed in range(12):
            env.assign_cases(torch.randint(len(env.cases), (env.num_envs,), generator=rng))
            state, running = env.reset(seed=seed), torch.ones(env.num_envs, dtype=torch.bool)
            while running.any():
                state = env.step(is_on * _GAINS)
                succeeded = state.info["metrics"]["success_rate"] * (running & state.truncated)
                effects, running = effects + succeeded @ (2 * is_on - 1), running & ~state.done
                state = env.reset(state.done)
        best = _GAINS * (effects > 0)
        print(f"  The best constant action is {best.round(decimals=1).numpy()}")
        return evaluator.evaluate(lambda obs: best.expand(env.num_envs, -1)).scores


def _scores(*arguments: object) -> dict[str, Any]:
    return json.loads(_run("unilab-eval", *arguments, "--json"))


def _run(name: str, *arguments: object) -> str:
    done = subprocess.run(command(name, *arguments), capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return done.stdout


def _data() -> Path:
    return clips.dexycb()[0].arrays.parent.parent


BENCHMARKS = {
    benchmark.__name__: benchmark for benchmark in (other_hands, many_recordings, memory_of_clips)
}
