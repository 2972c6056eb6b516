"""Recordings of real hands, as `unilab-chord import` takes them. None of them is distributed."""

import csv
import os
import random
import tempfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import trimesh
from platformdirs import user_cache_path

from benchmarks.myodm import TERMS, clean_recordings

# Constants may be chosen on these MyoDM clips only, so that the others measure generalisation.
TUNING = (
    "airplane_fly1",
    "alarmclock_see1",
    "apple_lift",
    "banana_pass1",
    "bowl_pass1",
    "cubesmall_pass1",
    "cylindermedium_lift",
    "duck_lift",
    "flashlight_on1",
    "hammer_pass1",
    "mug_pass1",
    "phone_lift",
    "scissors_use1",
    "spheresmall_inspect1",
    "stapler_staple1",
    "teapot_pour2",
    "toothbrush_brush1",
    "torussmall_lift",
    "waterbottle_pass1",
    "wineglass_drink2",
)
_MYODM_FPS = 20  # the files say 50, but are sped up
_MYODM_RISE = 0.75  # MyoDM's table is at z = 0, where the task has its ground
_NOISE = 0.002
_DRAWN, _DRAW_SEED = 12, 0


@dataclass(frozen=True)
class Clip:
    name: str
    arrays: Path
    mesh: Path
    fps: float
    mass: float | None
    """None for a URDF, which has its own."""
    table_height: float

    @property
    def import_flags(self) -> list[str]:
        return [
            f"--fps={self.fps}",
            f"--object={self.mesh}",
            *([] if self.mass is None else [f"--mass={self.mass}"]),
            f"--table-height={self.table_height}",
        ]


def dexycb() -> list[Clip]:
    """The DexYCB pick-ups (Chao et al., 2021; CC BY-NC 4.0) under `UNILAB_TEST_DATA`."""
    data = os.environ.get("UNILAB_TEST_DATA")
    if not data:
        raise SystemExit("Set UNILAB_TEST_DATA to the folder that holds dexycb/clips.csv.")
    return _listed(Path(data).resolve() / "dexycb")


def myodm(tuning: bool) -> list[Clip]:
    """MyoDM's tuning clips, or its other clean ones. The first call downloads 90 MB."""
    print(TERMS, flush=True)
    return [clip for clip in cached("myodm", _convert_myodm) if (clip.name in TUNING) == tuning]


def one_handed() -> list[Clip]:
    """DexYCB's clips, then MyoDM's unseen ones. None, with the reason, if the data is missing."""
    return [*dexycb(), *myodm(tuning=False)] if folder_named("UNILAB_TEST_DATA") else []


def folder_named(variable: str) -> Path | None:
    """The folder in an environment variable. If it is unset, says that its clips are skipped."""
    if not (value := os.environ.get(variable)):
        print(f"  Skipped: {variable} is not set.")
        return None
    if not (folder := Path(value).expanduser().resolve()).is_dir():
        raise SystemExit(f"{variable} is {value}, which is not a folder.")
    return folder


def chosen(members: Sequence[Clip], default: Sequence[Clip] | None = None) -> list[Clip]:
    """Those whose names hold one of the comma-separated parts of `UNILAB_CLIPS`.

    Without that variable it is the `default`, or else all of them.
    """
    given = os.environ.get("UNILAB_CLIPS", "")
    if not (parts := given.replace(",", " ").split()):
        return list(members if default is None else default)
    found = [clip for clip in members if any(part in clip.name for part in parts)]
    if members and not found:
        print(f"  Skipped: UNILAB_CLIPS={given} matches none of these {len(members)} clips.")
    return found


def cached(name: str, convert: Callable[[Path], None]) -> list[Clip]:
    """The clips that `convert` writes into a folder, which is kept in the user's cache."""
    folder = user_cache_path("unilab") / name
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        # An interrupted conversion must not pass for a whole one.
        with tempfile.TemporaryDirectory(dir=folder.parent) as temporary:
            draft = Path(temporary) / folder.name
            convert(draft)
            draft.rename(folder)
    return _listed(folder)


def drawn(everything: Sequence[Clip]) -> list[Clip]:
    """The twelve that are timed, of DexYCB's and then MyoDM's unseen clips."""
    return random.Random(_DRAW_SEED).sample(everything, _DRAWN)


def mirrored(clip: Clip, folder: Path) -> Clip:
    """A right-handed clip reflected in the plane y = 0, and so done by a left hand."""
    flip = np.array([1, -1, 1])
    with np.load(clip.arrays) as given:
        arrays = {
            "left_keypoints": given["right_keypoints"] * flip,
            "object_pos": given["object_pos"] * flip,
            # A rotation's axis is a pseudovector, so it reflects with the opposite sign.
            "object_quat": given["object_quat"] * [1, *-flip],
        }
    variant = _variant(clip, "mirrored", arrays, folder)
    right = trimesh.load_mesh(clip.mesh)
    # Reflection turns the faces inward, and reversing their corners turns them back.
    left = trimesh.Trimesh(right.vertices * flip, right.faces[:, ::-1])
    mesh = variant.arrays.with_suffix(".obj")
    left.export(mesh)
    return replace(variant, mesh=mesh)


def noisy(clip: Clip, folder: Path) -> Clip:
    """The clip with 2 mm of Gaussian noise on each keypoint coordinate, seeded by its name."""
    random = np.random.default_rng(zlib.crc32(clip.name.encode()))
    with np.load(clip.arrays) as given:
        arrays = {
            name: random.normal(values, _NOISE) if name.endswith("_keypoints") else values
            for name, values in given.items()
        }
    return _variant(clip, "noisy", arrays, folder)


def lengthened(clip: Clip, times: int, folder: Path) -> Clip:
    """The clip played forwards and backwards in turn, until it has `times` its frames."""
    with np.load(clip.arrays) as given:
        count = len(given["object_pos"])
        frames = np.pad(np.arange(count), (0, (times - 1) * count), mode="reflect")
        arrays = {name: values[frames] for name, values in given.items()}
    return _variant(clip, f"times_{times}", arrays, folder)


def _variant(clip: Clip, kind: str, arrays: dict[str, np.ndarray], folder: Path) -> Clip:
    name = f"{clip.name}_{kind}"
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}.npz"
    np.savez(path, allow_pickle=False, **arrays)
    return replace(clip, name=name, arrays=path)


def _listed(folder: Path) -> list[Clip]:
    def model(name: str) -> Path:
        return folder / "meshes" / (name if name.endswith((".obj", ".urdf")) else f"{name}.obj")

    with (folder / "clips.csv").open(newline="") as table:
        return [
            Clip(
                row["clip"],
                folder / f"{row['clip']}.npz",
                model(row["object"]),
                float(row["fps"]),
                float(row["mass"]) if row["mass"] else None,
                float(row["table_height"]),
            )
            for row in csv.DictReader(table)
        ]


def _convert_myodm(folder: Path) -> None:
    """Lay the clips out as DexYCB's are."""
    (folder / "meshes").mkdir(parents=True)
    rise = np.array([0, 0, _MYODM_RISE])
    with (folder / "clips.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["clip", "object", "fps", "mass", "table_height"])
        for clip in clean_recordings():
            thing = clip.name.split("_")[0]
            clip.mesh.export(folder / "meshes" / f"{thing}.obj")
            np.savez(
                folder / f"{clip.name}.npz",
                right_keypoints=clip.keypoints + rise,
                object_pos=clip.pos + rise,
                object_quat=clip.quat,
            )
            height = clip.table_height + _MYODM_RISE
            table.writerow([clip.name, thing, _MYODM_FPS, clip.mass, height])
