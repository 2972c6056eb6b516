"""Where the hands come from: the anatomy table, the vendor's folder, or a `hand.yaml`."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import mujoco

from unilab_chord.hands.anatomy import SIDES
from unilab_chord.hands.generated import generate_hand
from unilab_chord.hands.spec import SHARPA, HandSpec
from unilab_chord.reference.assets import find_asset
from unilab_core import UserError
from unilab_core.config import read_yaml
from unilab_core.errors import located, unknown

_SPEC_FILE = "hand.yaml"


@dataclass(frozen=True)
class HandModel:
    spec: HandSpec
    folder: Path | None
    """Where the spec's files are. None for the generated hands."""

    @classmethod
    def find(cls, name: str | Path | None) -> Self:
        """`name` is what `task.hand_model` takes."""
        if name is None:
            return cls(SHARPA, None)
        path = Path(name).expanduser()
        file = path if path.suffix in (".yaml", ".yml") else path / _SPEC_FILE
        if file == path or file.exists():
            values = read_yaml(file)
            with located(str(file)):
                return cls(HandSpec.parse(values), file.parent)
        files = {side: _vendor_file(path, getattr(SHARPA, side)) for side in SIDES}
        return cls(SHARPA.model_copy(update=files), path)

    def load(self, side: str) -> mujoco.MjSpec:
        """One hand, with no side in its bodies' and joints' names. Mesh paths are absolute."""
        if self.folder is None:
            return _without_side(generate_hand(side), side)
        path = self.folder / getattr(self.spec, side)
        with located(str(path)):
            try:
                hand = _without_side(mujoco.MjSpec.from_file(str(path)), side)
            except ValueError as error:
                raise UserError(f"cannot load it: {error}") from error
            self._check_names(hand)
            for mesh in hand.meshes:
                if mesh.file:
                    beside = path.parent / hand.meshdir / mesh.file
                    found = beside if beside.is_file() else find_asset(mesh.file, path.absolute())
                    mesh.name, mesh.file = mesh.name or found.stem, str(found.absolute())
        hand.meshdir, hand.strippath, hand.compiler.fusestatic = "", False, False
        return hand

    def copy_to(self, destination: Path) -> None:
        """Write both hands, with their spec and meshes, as a folder that `find` reads."""
        for side in SIDES:
            hand, home = self.load(side), (destination / side).absolute()
            home.mkdir(parents=True, exist_ok=True)
            for index, mesh in enumerate(hand.meshes):
                if mesh.file:
                    source = Path(mesh.file)
                    mesh.file = f"{index}{source.suffix}"
                    shutil.copyfile(source, home / mesh.file)
            hand.modelfiledir = f"{home}/"
            (home / "hand.xml").write_text(hand.to_xml(), encoding="utf-8")
        spec = self.spec.model_copy(update={side: f"{side}/hand.xml" for side in SIDES})
        (destination / _SPEC_FILE).write_text(spec.to_yaml(), encoding="utf-8")

    def _check_names(self, hand: mujoco.MjSpec) -> None:
        spec, bodies = self.spec, [body.name for body in hand.bodies[1:]]
        for name in (spec.palm, *spec.fingertips, *spec.contact_links):
            if name not in bodies:
                raise UserError(unknown("body", name, bodies))
        joints = hand.body(spec.palm).find_all("joint")
        joints = {j.name: j for j in joints if j.parent.name != spec.palm}
        for name in spec.joints:
            if name not in joints:
                raise UserError(unknown("joint", name, joints))
        for name, joint in joints.items():
            if name not in spec.joints:
                raise UserError(f"the joint {name!r} is not among the hand spec's `joints`.")
            if joint.type != mujoco.mjtJoint.mjJNT_HINGE or joint.range[0] >= joint.range[1]:
                raise UserError(f"the joint {name!r} must be a hinge with a range.")


def _without_side(hand: mujoco.MjSpec, side: str) -> mujoco.MjSpec:
    """The task has its own drives and filters, so whatever refers to the old names can go."""
    for element in (*hand.keys, *hand.sensors, *hand.actuators, *hand.excludes, *hand.equalities):
        hand.delete(element)
    for element in (*hand.bodies[1:], *hand.joints):
        element.name = element.name.removeprefix(f"{side}_")
    return hand


def _vendor_file(folder: Path, name: str) -> str:
    found = [*folder.glob(name), *folder.glob(f"*/{name}")]
    if len(found) != 1:
        raise UserError(
            f"task.hand_model: {folder} must hold a {_SPEC_FILE}, or else one {name}, directly or "
            f"one folder down. It holds {len(found)}."
        )
    return str(found[0].relative_to(folder))
