"""Convert cuts of ARCTIC's two-handed takes, from a clone of github.com/zdchan/artigrasp.

`UNILAB_ARCTIC` names the clone. A row of arctic_cuts.csv keeps the frames from `first` to just
before `end`. Constants may be chosen on the `tune` cuts only, so that the others measure
generalisation.
"""

import csv
import math
import subprocess
import zlib
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Literal
from xml.etree import ElementTree

import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

from benchmarks import clips
from benchmarks.clips import Clip

Group = Literal["tune", "report", "whole"]
TERMS = (
    "ARCTIC (Fan et al., 2023) is for non-commercial research only. Never redistribute it, "
    "converted or not, and credit that work."
)

_CUTS = Path(__file__).with_name("arctic_cuts.csv")
_FPS = 30
# MANO lists the wrist, three joints of each digit in its own order, and then the five tips.
_FIRST_JOINTS = {"thumb": 13, "index": 1, "middle": 4, "ring": 10, "little": 7}
_FIRST_TIP = 16
_KEYPOINTS = [0] + [
    point
    for digit, first in enumerate(_FIRST_JOINTS.values())
    for point in (first, first + 1, first + 2, _FIRST_TIP + digit)
]
_HINGE_AXIS = np.array([0, 0, -1])
# The clone's hinges were each set for another simulator, and two stop short of what was recorded.
# All get half a turn, and the friction of CHORD's published task.
_HINGE = {"limit": {"upper": f"{math.pi:.6f}"}, "dynamics": {"damping": "0", "friction": "0.1"}}
_WIDEST = 3.14159  # just inside that limit
_RESTING_FRAMES = 2  # some cuts are lifted soon after


@dataclass(frozen=True)
class _Cut:
    kind: str
    take: str
    subject: str
    frames: range
    hinged: bool
    group: str

    @property
    def name(self) -> str:
        return f"{self.kind}_{self.take}_{self.subject}_{self.frames.start}"

    @property
    def thing(self) -> str:
        return self.take.partition("_")[0]


@dataclass(frozen=True)
class _Thing:
    base: trimesh.Trimesh
    lid: trimesh.Trimesh
    mass: float

    def opened(self, angle: float) -> trimesh.Trimesh:
        lid = Rotation.from_rotvec(angle * _HINGE_AXIS).apply(self.lid.vertices)
        return trimesh.util.concatenate(
            self.base, trimesh.Trimesh(lid, self.lid.faces, process=False)
        )


def arctic(group: Group) -> list[Clip]:
    """A clip's name starts with its kind. None, with the reason, if there is no clone."""
    if not (clone := clips.folder_named("UNILAB_ARCTIC")):
        return []
    print(TERMS, flush=True)
    # Other cuts, or another way to convert them, must not find the old files.
    version = zlib.crc32(_CUTS.read_bytes() + Path(__file__).read_bytes())
    names = {cut.name for cut in _cuts() if cut.group == group}
    converted = clips.cached(f"arctic_{version:08x}", partial(convert, clone))
    return [clip for clip in converted if clip.name in names]


def kind_of(name: str) -> str:
    return name.partition("_")[0]


def convert(clone: Path, folder: Path) -> None:
    """Write every cut, as a folder that `unilab-chord import` takes."""
    cuts, meshes = _cuts(), folder / "meshes"
    meshes.mkdir(parents=True)
    things = {name: _convert_thing(clone, name, meshes) for name in {cut.thing for cut in cuts}}
    with (folder / "clips.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["clip", "object", "fps", "mass", "table_height"])
        for cut in cuts:
            thing, arrays = things[cut.thing], _arrays(clone, cut)
            height = _table_height(thing, arrays)
            if cut.hinged:
                model, mass = f"{cut.thing}.urdf", None
                arrays["hinge_pos"] = arrays["hinge_pos"].clip(0, _WIDEST)
            else:
                hundredths = round(100 * float(np.median(arrays.pop("hinge_pos"))))
                model, mass = f"{cut.thing}_at_{hundredths}.obj", thing.mass
                thing.opened(hundredths / 100).export(meshes / model)
            np.savez(folder / f"{cut.name}.npz", allow_pickle=False, **arrays)
            table.writerow([cut.name, model, _FPS, mass, height])


def _cuts() -> list[_Cut]:
    with _CUTS.open(newline="") as table:
        return [
            _Cut(
                row["kind"],
                row["take"],
                row["subject"],
                range(int(row["first"]), int(row["end"])),
                row["hinged"] == "yes",
                row["set"],
            )
            for row in csv.DictReader(table)
        ]


def _read(clone: Path, path: str) -> BytesIO:
    """Through git, so that the clone needs no work tree."""
    done = subprocess.run(["git", "-C", clone, "show", f"HEAD:rsc/{path}"], capture_output=True)
    if done.returncode:
        raise SystemExit(
            "UNILAB_ARCTIC must name a clone of github.com/zdchan/artigrasp. "
            f"In {clone}, git says: {done.stderr.decode().strip()}"
        )
    return BytesIO(done.stdout)


def _arrays(clone: Path, cut: _Cut) -> dict[str, np.ndarray]:
    def recorded(path: str) -> np.ndarray:
        return np.load(_read(clone, path))[cut.frames].astype(float)

    take = f"{cut.subject}/{cut.take}"
    angle, turn, millimetres = np.hsplit(recorded(f"arctic/{cut.thing}/{take}.object.npy"), [1, 4])
    return {
        "right_keypoints": recorded(f"mano_double/ee/{take}_r.npy")[:, _KEYPOINTS],
        "left_keypoints": recorded(f"mano_double/ee/{take}_l.npy")[:, _KEYPOINTS],
        "object_pos": millimetres / 1000,
        "object_quat": Rotation.from_rotvec(turn).as_quat(scalar_first=True),
        "hinge_pos": angle[:, 0],
    }


def _table_height(thing: _Thing, arrays: dict[str, np.ndarray]) -> float:
    """The clone has no table, but each cut starts with the object at rest on it."""

    def lowest(frame: int) -> float:
        turn = Rotation.from_quat(arrays["object_quat"][frame], scalar_first=True)
        vertices = turn.apply(thing.opened(arrays["hinge_pos"][frame]).vertices)
        return vertices[:, 2].min() + arrays["object_pos"][frame, 2]

    return round(float(np.mean([lowest(frame) for frame in range(_RESTING_FRAMES)])), 4)


def _convert_thing(clone: Path, name: str, meshes: Path) -> _Thing:
    """Write its two parts, and a URDF that hinges them."""
    urdf, parts = ElementTree.parse(_read(clone, f"arctic/{name}/{name}.urdf")), []
    for link in ("bottom", "top"):
        source = _read(clone, f"arctic/{name}/{link}_watertight_tiny.obj")
        loaded, file = trimesh.load_mesh(source, "obj"), f"{name}_{link}.obj"
        parts.append(trimesh.Trimesh(loaded.vertices, loaded.faces))  # the shape alone
        parts[-1].export(meshes / file)
        for mesh in urdf.iterfind(f"link[@name='{link}']//mesh"):
            mesh.set("filename", file)
    for tag, values in _HINGE.items():
        for element in urdf.iterfind(f"joint/{tag}"):
            element.attrib.update(values)
    urdf.write(meshes / f"{name}.urdf")
    base, lid = parts
    mass = sum(float(element.attrib["value"]) for element in urdf.iter("mass"))
    return _Thing(base, lid, round(mass, 3))
