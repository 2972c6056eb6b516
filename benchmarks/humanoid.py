"""Humanoid benchmarks, run through the commands with one seed whatever `repeats` is.

The box and the crawl are Amazon FAR's, from the wheel of Holosoma (Apache-2.0). LAFAN1 (Harvey et
al., 2020) is CC BY-NC-ND 4.0, so never redistribute its cuts. The kicks are G1 Moves' (CC BY 4.0).

`UNILAB_STEPS` sets the training's length. With `UNILAB_CLIP_PER_CORE` it takes one core, so that
another benchmark can have the next.
"""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.measure import HERE, command, train
from benchmarks.wheels import unpack_data

FOLDER = Path("runs", "benchmarks", "humanoid").absolute()
_CLIPS = "holosoma/data/motions/g1_29dof/whole_body_tracking"
_SCORES = ("success_rate", "progress", "global_error_cm", "relative_error_cm")
_WALKING_SCORES = ("success_rate", "survival_rate", "lin_vel_error", "yaw_rate_error")
_LAFAN1_CUTS = {
    "walk": ("walk1_subject1", 90, 540),
    "dance": ("dance1_subject2", 150, 600),
    "run": ("run1_subject2", 1005, 1380),
    "sprint": ("sprint1_subject2", 180, 420),
    "jump": ("jumps1_subject1", 180, 495),
    "getup": ("fallAndGetUp2_subject2", 330, 570),
}
"""Each cut's take and frames. The recipe was chosen on the first two."""


def humanoid(repeats: int) -> None:
    _train_and_score()


def g1_walks(repeats: int) -> None:
    run = _train(_WALKING_SCORES, "--task", "legged_velocity", *_g1())
    _score(run, "told to stand", "env.commands.velocity.params.standing=1", _WALKING_SCORES)
    _in_plain_mujoco(run, "walk_exported_robot.py")


def g1_box(repeats: int) -> None:
    _on_g1(_holosoma_file("sub3_largebox_003_mj.npz"))


def g1_crawl(repeats: int) -> None:
    _on_g1(_holosoma_file("motion_crawl_slope.npz"), scenery=_write_slope())


def g1_front_kick(repeats: int) -> None:
    _on_g1(_data() / "g1_motions/front_kick_60fps.csv", "task.motion_fps=60")


def g1_side_kick(repeats: int) -> None:
    _on_g1(_data() / "g1_motions/mjlab_side_kick.npz")


def _lafan1(cut: str, repeats: int) -> None:
    take, first, end = _LAFAN1_CUTS[cut]
    if not (clone := os.environ.get("UNILAB_LAFAN1")):
        print("  Skipped: UNILAB_LAFAN1 names no clone of github.com/jplin123/LAFAN1_Visualize.")
        return
    rows = subprocess.check_output(["git", "-C", clone, "show", f"HEAD:g1/{take}.csv"])
    FOLDER.mkdir(parents=True, exist_ok=True)
    (path := FOLDER / f"{cut}.csv").write_bytes(b"".join(rows.splitlines(True)[first:end]))
    _on_g1(path, "task.motion_fps=30")


def _data() -> Path:
    if not (data := os.environ.get("UNILAB_TEST_DATA")):
        raise SystemExit("G1's benchmarks need UNILAB_TEST_DATA.")
    return Path(data)


def _g1() -> list[str]:
    return ["task.robot=g1", f"task.robot_model={_data() / 'robots/unitree_g1'}"]


def _on_g1(motion: Path, *keys: str, scenery: Path | None = None) -> None:
    keys += (f"task.scenery={scenery}",) if scenery else ()
    run = _train_and_score(*_g1(), f"task.motion={motion}", *keys)
    _in_plain_mujoco(run, "track_exported_motion.py", *(["--scenery", scenery] if scenery else []))


def _train_and_score(*keys: str) -> Path:
    run = _train(_SCORES, "--task", "motion_tracking", *keys)
    _score(run, "trained, pushed", "task.disturbance=1", _SCORES)
    return run


def _train(shown: tuple[str, ...], *arguments: str) -> Path:
    if steps := os.environ.get("UNILAB_STEPS"):
        arguments += (f"train.total_steps={steps}",)
    if os.environ.get("UNILAB_CLIP_PER_CORE"):
        arguments += ("train.collector=inline", "env.threads=1")
    run = train(*arguments)
    cost = f"{run['seconds'] / 60:.1f} min and {max(run['memory']):.2f} GB"
    print(f"  {run['folder']}: {run['environment_steps']:,} steps in {cost}")
    for name in ("untrained", "trained"):
        _show(name, run[name], shown)
    return run["folder"]


def _score(run: Path, name: str, key: str, shown: tuple[str, ...]) -> None:
    evaluation = command("unilab-eval", run, key, "eval.episodes=64", "env.num_envs=64", "--json")
    _show(name, json.loads(subprocess.check_output(evaluation)), shown)


def _show(name: str, scores: dict[str, float], shown: tuple[str, ...]) -> None:
    print(f"  {name}:", ", ".join(f"{key} {scores[key]:.3f}" for key in shown), flush=True)


def _in_plain_mujoco(run: Path, example: str, *arguments: object) -> None:
    subprocess.run(command("unilab-export", run), check=True, stdout=subprocess.DEVNULL)
    files = (
        HERE.parent / "examples" / example,
        run / "export",
        _data() / "robots/unitree_g1/scene.xml",
    )
    print("  In plain MuJoCo: ", end="", flush=True)
    subprocess.run([sys.executable, *map(str, (*files, *arguments))], stderr=subprocess.STDOUT)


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


_NAMED = (humanoid, g1_walks, g1_box, g1_crawl, g1_front_kick, g1_side_kick)
BENCHMARKS = {benchmark.__name__: benchmark for benchmark in _NAMED}
BENCHMARKS |= {f"lafan1_{cut}": partial(_lafan1, cut) for cut in _LAFAN1_CUTS}
