"""Recordings of real hands, as `unilab-chord import` takes them. None of them is distributed."""

import csv
import os
import random
import tempfile
import zlib
from collections.abc import Sequence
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
    mass: float
    table_height: float

    @property
    def import_flags(self) -> list[str]:
        return [
            f"--fps={self.fps}",
            f"--object={self.mesh}",
            f"--mass={self.mass}",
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
    folder = user_cache_path("unilab") / "myodm"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        # An interrupted conversion must not pass for a whole one.
        with tempfile.TemporaryDirectory(dir=folder.parent) as temporary:
            draft = Path(temporary) / folder.name
            _convert_myodm(draft)
            draft.rename(folder)
    return [clip for clip in _listed(folder) if (clip.name in TUNING) == tuning]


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


def _variant(clip: Clip, kind: str, arrays: dict[str, np.ndarray], folder: Path) -> Clip:
    name = f"{clip.name}_{kind}"
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}.npz"
    np.savez(path, allow_pickle=False, **arrays)
    return replace(clip, name=name, arrays=path)


def _listed(folder: Path) -> list[Clip]:
    with (folder / "clips.csv").open(newline="") as table:
        return [
            Clip(
                row["clip"],
                folder / f"{row['clip']}.npz",
                folder / "meshes" / f"{row['object']}.obj",
                float(row["fps"]),
                float(row["mass"]),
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
