"""`unilab-chord demos` on real recordings and robots, and what its datasets are good for.

Datasets stay in runs/benchmarks/demos, with their reports, so a stopped benchmark resumes.
`UNILAB_EPISODES` sets the number of episodes for each clip.
"""

import json
import os
import random
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks import clips
from benchmarks.arctic import arctic
from benchmarks.clips import Clip
from benchmarks.measure import HERE, command
from benchmarks.trials import FOLDER, Result, kept

_FOLDER = FOLDER / "demos"
_LEROBOT = HERE.parent / ".venv-lerobot/bin"
_PANDA_LIMITS = [  # from Franka's datasheet
    "task.arm_speed_limits=[2.175,2.175,2.175,2.175,2.61,2.61,2.61]",
    "task.arm_acceleration_limits=[15,7.5,10,12.5,15,20,20]",
]


def demos(repeats: int) -> None:
    """An Allegro on a Panda, with no images."""
    for clip in clips.chosen(_one_handed()):
        _show(clip, _made(clip, "states", _episodes(100), "--no-images"))


def demos_two_arms(repeats: int) -> None:
    """Our default hands on two Pandas, for three of ARCTIC's carries that are drawn at random."""
    carries = sorted((c for c in arctic("report") if c.name.startswith("carry")), key=str)
    for clip in clips.chosen(random.Random(0).sample(carries, 3)):
        _show(clip, _made(clip, "states", _episodes(20), "--no-images", allegro=False))


def cloning(repeats: int) -> None:
    """The example's policy on the first two clips, with one seed for each repeat."""
    example = [sys.executable, HERE.parent / "examples/clone_chord_demos.py"]
    for clip in clips.chosen(_one_handed()[:2]):
        folders = [_dataset(clip, name) for name in ("train", "test")]
        if _dataset(clip, "states").exists() and not folders[0].exists():
            shutil.copytree(_dataset(clip, "states"), folders[0])  # They are its first episodes.
        _show(clip, _made(clip, "train", 200, "--no-images"))
        _show(clip, _made(clip, "test", 50, "--no-images", "seed=1"))
        for seed in range(repeats):
            subprocess.run([*example, *folders, f"--seed={seed}"], check=True)


def lerobot(repeats: int) -> None:
    """LeRobot reads every frame of a dataset with images, and its trainer runs ACT on it."""
    clip = _one_handed()[0]
    _show(clip, _made(clip, "images", _episodes(20), "--instruction=Pick up the can"))
    dataset, output = _dataset(clip, "images"), _FOLDER / "act"
    shutil.rmtree(output, ignore_errors=True)
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
    reading = [_LEROBOT / "python", HERE / "peers/open_dataset.py", dataset]
    training = [
        *(
            _LEROBOT / "lerobot-train",
            "--dataset.repo_id=local/unilab",
            f"--dataset.root={dataset}",
        ),
        *("--dataset.video_backend=pyav", "--policy.type=act", "--policy.device=cpu"),
        *("--policy.push_to_hub=false", "--policy.pretrained_backbone_weights=null"),
        *("--steps=100", "--batch_size=2", "--log_freq=20", "--num_workers=0"),
        f"--output_dir={output}",
    ]
    for line in (reading, training):
        subprocess.run(line, env=offline, check=True)


def _episodes(default: int) -> int:
    return int(os.environ.get("UNILAB_EPISODES", default))


def _one_handed() -> list[Clip]:
    """A clip of each of five DexYCB objects, drawn at random. Others served for development."""
    rng, members = random.Random(0), clips.dexycb()
    objects = sorted({clip.mesh.stem for clip in members})
    rng.shuffle(objects)
    return [rng.choice([c for c in members if c.mesh.stem == name]) for name in objects[:5]]


def _dataset(clip: Clip, name: str) -> Path:
    return _FOLDER / clip.name / name


def _made(clip: Clip, name: str, episodes: int, *arguments: str, allegro: bool = True) -> Result:
    def make() -> Result:
        robots = clips.dexycb()[0].arrays.parents[1] / "robots"
        keys = [f"task.arm={robots / 'franka_emika_panda/panda_nohand.xml'}", *_PANDA_LIMITS]
        flags = [*clip.import_flags, "--quat=wxyz"]
        if allegro:
            if not (spec := _FOLDER / "allegro.yaml").exists():
                _run(["hand", robots / "wonik_allegro/right_hand.xml", spec])
            keys.append(f"task.hand_model={spec}")
            flags.append(f"--hand-model={spec}")
        if not (reference := _FOLDER / clip.name / "reference.npz").exists():
            _run(["import", clip.arrays, reference, *flags])
        if os.environ.get("UNILAB_CLIP_PER_CORE"):
            keys.append("env.threads=1")
        line = ["demos", reference, _dataset(clip, name), f"--episodes={episodes}", "--json"]
        return json.loads(_run([*line, *arguments, *keys]))

    return kept(_FOLDER / clip.name / f"{name}_{episodes}.json", make)


def _run(arguments: Sequence[object]) -> bytes:
    return subprocess.check_output(command("unilab-chord", *arguments))


def _show(clip: Clip, report: Result) -> None:
    (x, y, yaw), worst = (report["ranges"][name] for name in ("x", "y", "yaw")), report["worst"]
    print(
        f"  {clip.name}: {report['episodes']} of {report['attempts']}, {report['repaired']} "
        f"repaired, {report['seconds_per_episode']:.1f} s each; spans {x[1] - x[0]:.2f} × "
        f"{y[1] - y[0]:.2f} m and {yaw[1] - yaw[0]:.2f} rad; at worst "
        f"{worst['arm_acceleration_ratio']:.2f} of the acceleration limit, and "
        f"{worst['arm_clearance_cm']:.2f} cm of clearance",
        flush=True,
    )


BENCHMARKS = {each.__name__: each for each in (demos, demos_two_arms, cloning, lerobot)}
