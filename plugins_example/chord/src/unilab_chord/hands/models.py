"""Where the hands come from: the anatomy table, the vendor's folder, or a `hand.yaml`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import mujoco

from unilab_chord.assets import find_asset
from unilab_chord.hands.anatomy import SIDES
from unilab_chord.hands.generated import generate_hand
from unilab_chord.hands.repairs import drop_options, repair_inertias, strip
from unilab_chord.hands.spec import SHARPA, HandSpec
from unilab_core import UserError
from unilab_core.config import read_yaml
from unilab_core.errors import located, unknown
from unilab_core.paths import user_path
from unilab_core.sim import copy_model, load_model, within_run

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
        path = user_path(name)
        file = path if path.suffix.lower() in (".yaml", ".yml") else path / _SPEC_FILE
        if file == path or file.exists():
            values = read_yaml(within_run(file, path))
            with located(str(file)):
                return cls(HandSpec.parse(values), file.parent)
        files = {side: _vendor_file(path, getattr(SHARPA, side)) for side in SIDES}
        return cls(SHARPA.model_copy(update=files), path)

    def load(self, side: str) -> mujoco.MjSpec:
        """One hand, with no side in its bodies' and joints' names."""
        if self.folder is None:
            hand = generate_hand(side)
            strip(hand, side, hand.modelname)
            return hand
        path = (self.folder / getattr(self.spec, side)).absolute()
        with located(str(path)):
            hand = load_model(path, named_in=self.folder)
            strip(hand, side, str(path))
            self._check_names(hand)
            self._find_meshes(hand, path)
            hand.compiler.fusestatic = False
            drop_options(hand, str(path))
            repair_inertias(hand, self.spec.palm, str(path))
        return hand

    def copy_to(self, destination: Path) -> None:
        """Write both hands, their spec and every file that they read, as a folder for `find`."""
        for side in SIDES:
            hand, file = self.load(side), destination / side / "hand.xml"
            if self.folder is None:
                # To six digits, which are the numbers that seeded runs have always trained on.
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(hand.to_xml(), encoding="utf-8")
            else:
                copy_model(hand, file)
        spec = self.spec.model_copy(update={side: f"{side}/hand.xml" for side in SIDES})
        (destination / _SPEC_FILE).write_text(spec.to_yaml(), encoding="utf-8")

    def _find_meshes(self, hand: mujoco.MjSpec, path: Path) -> None:
        """Those of an attached model are in that model's folder, which only MuJoCo knows."""
        compiler = hand.compiler
        for mesh in hand.meshes:
            if mesh.file and mesh.compiler is compiler:
                beside = path.parent / hand.meshdir / mesh.file
                found = beside if beside.is_file() else find_asset(mesh.file, path)
                mesh.file = str(within_run(found, self.folder or path))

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


def _vendor_file(folder: Path, name: str) -> str:
    found = [*folder.glob(name), *folder.glob(f"*/{name}")]
    if len(found) != 1:
        raise UserError(
            f"task.hand_model: {folder} must hold a {_SPEC_FILE}, or else one {name}, directly or "
            f"one folder down. It holds {len(found)}."
        )
    return str(found[0].relative_to(folder))
