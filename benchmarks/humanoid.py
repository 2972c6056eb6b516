"""Motion-tracking benchmarks, run through the commands with one seed whatever `repeats` is.

The real clips are Amazon FAR's, from the wheel of Holosoma (Apache-2.0).
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks.measure import HERE, command, train
from benchmarks.wheels import unpack_data

FOLDER = Path("runs", "benchmarks", "humanoid").absolute()
_CLIPS = "holosoma/data/motions/g1_29dof/whole_body_tracking"
_SCORES = ("success_rate", "progress", "global_error_cm", "relative_error_cm")


def humanoid(repeats: int) -> None:
    _train_and_score()


def g1_box(repeats: int) -> None:
    _on_g1("sub3_largebox_003_mj.npz")


def g1_crawl(repeats: int) -> None:
    _on_g1("motion_crawl_slope.npz", on_slope=True)


def _on_g1(clip: str, *, on_slope: bool = False) -> None:
    if not (data := os.environ.get("UNILAB_TEST_DATA")):
        print("  Skipped: UNILAB_TEST_DATA is not set.")
        return
    vendor = Path(data, "robots/unitree_g1")
    scenery = _write_slope() if on_slope else None
    keys = ["task.robot=g1", f"task.robot_model={vendor}", f"task.motion={_holosoma_file(clip)}"]
    run = _train_and_score(*keys, *([f"task.scenery={scenery}"] if scenery else []))
    subprocess.run(command("unilab-export", run), check=True, stdout=subprocess.DEVNULL)
    example = [HERE.parent / "examples/track_exported_motion.py", run / "export"]
    example += [vendor / "scene.xml", *(["--scenery", scenery] if scenery else [])]
    print("  In plain MuJoCo: ", end="", flush=True)
    subprocess.run([sys.executable, *example])


def _train_and_score(*keys: str) -> Path:
    run = train("--task", "motion_tracking", *keys, "train.max_minutes=44")
    cost = f"{run['seconds'] / 60:.1f} min and {max(run['memory']):.2f} GB"
    print(f"  {run['folder']}: {run['environment_steps']:,} steps in {cost}")
    conditions = {
        "untrained": ["--policy", "zero"],
        "trained": [],
        "trained, pushed": ["task.disturbance=1"],
    }
    for name, arguments in conditions.items():
        evaluation = [run["folder"], *arguments, "eval.episodes=256", "env.num_envs=256", "--json"]
        scores = json.loads(subprocess.check_output(command("unilab-eval", *evaluation)))
        print(f"  {name}:", ", ".join(f"{key} {scores[key]:.3f}" for key in _SCORES), flush=True)
    return run["folder"]


def _holosoma_file(name: str) -> Path:
    if not (path := FOLDER / _CLIPS / name).exists():
        unpack_data("holosoma==0.0.3", (_CLIPS,), FOLDER)
    return path


def _write_slope() -> Path:
    """Write the clip's ground as MJCF. Its mesh has three boxes: ramp, platform and floor."""
    lines = _holosoma_file("terrain_slope.obj").read_text().splitlines()
    boxes = np.loadtxt([line[2:] for line in lines if line.startswith("v ")]).reshape(3, -1)
    meshes, geoms = "", ""
    for name, corners in zip(("ramp", "platform"), boxes, strict=False):
        meshes += f'<mesh name="{name}" vertex="{" ".join(map(str, corners))}"/>'
        geoms += f'<geom name="{name}" type="mesh" mesh="{name}" rgba=".6 .5 .4 1"/>'
    path = FOLDER / "slope.xml"
    path.write_text(f"<mujoco><asset>{meshes}</asset><worldbody>{geoms}</worldbody></mujoco>")
    return path


BENCHMARKS = {benchmark.__name__: benchmark for benchmark in (humanoid, g1_box, g1_crawl)}
