"""Where the hands come from: the anatomy table, the vendor's folder, or a `hand.yaml`."""

import shlex
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import mujoco
import numpy as np

from unilab_chord.hands.anatomy import SIDES
from unilab_chord.hands.generated import generate_hand
from unilab_chord.hands.pairing import matching_names, other_side, points_of_pair
from unilab_chord.hands.renaming import rename, take_names
from unilab_chord.hands.repairs import (
    bound_followers,
    compiled,
    cut_at_the_palm,
    drop_options,
    free_joints,
    opened,
    repair_inertias,
    strip,
)
from unilab_chord.hands.spec import SHARPA, HandSpec
from unilab_core import UserError
from unilab_core.config import read_yaml
from unilab_core.errors import located, unknown
from unilab_core.files import digest_of, user_path
from unilab_core.sim import copy_model, within_run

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
        if path.suffix.lower() in (".xml", ".urdf"):
            command = shlex.join(["unilab-chord", "hand", str(path), _SPEC_FILE])
            raise UserError(f"task.hand_model takes a hand's spec. Draft one with `{command}`.")
        files = {side: _vendor_file(path, getattr(SHARPA, side)) for side in SIDES}
        return cls(SHARPA.model_copy(update=files), path)

    @cached_property
    def digest(self) -> str:
        """Of the spec and the models, with all that those include, wherever they are kept."""
        with TemporaryDirectory() as folder:
            self.copy_to(Path(folder))
            return digest_of(Path(folder))

    @cached_property
    def points(self) -> dict[str, np.ndarray]:
        """By side, the wrist and the fingertips in their links' frames, (1 + digits, 3)."""
        if self.folder is None or len(self.spec.sides) == 1:
            return dict.fromkeys(SIDES, self.spec.points)
        return points_of_pair(self.spec, {side: compiled(self.load(side)) for side in SIDES})

    def load(self, side: str) -> mujoco.MjSpec:
        """One hand, whose bodies and joints have the names in the spec."""
        spec = self.spec
        if self.folder is None:
            hand = generate_hand(side)
            rename(hand, side, spec)
            return hand
        if side not in spec.sides:
            raise UserError(
                f"The recording has a {side} hand, and the hand spec in {self.folder} has none. "
                f"Add the line `{side}: MODEL` to it."
            )
        path = (self.folder / getattr(spec, side)).absolute()
        with located(str(path)):
            hand = _opened(path, self.folder)
            if not spec.keeps_couplings:
                free_joints(hand, str(path))
            rename(hand, side, spec)
            if self._takes_its_twins_names(hand, side):
                twin_path = (self.folder / getattr(spec, other_side(side))).absolute()
                rename(twin := _opened(twin_path, self.folder), other_side(side), spec)
                take_names(hand, matching_names(_built(hand, path), _built(twin, twin_path), side))
            bound_followers(hand, str(path))
            self._check_names(hand)
            cut_at_the_palm(hand, spec.palm, str(path))
            repair_inertias(hand, spec.palm, str(path))
        return hand

    def copy_to(self, destination: Path) -> None:
        """Write the hands, their spec and every file that they read, as a folder for `find`."""
        for side in self.spec.sides:
            hand, file = self.load(side), destination / side / "hand.xml"
            if self.folder is None:
                # To six digits, which are the numbers that seeded runs have always trained on.
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(hand.to_xml(), encoding="utf-8")
            else:
                copy_model(hand, file)
        spec = self.spec.model_copy(update={side: f"{side}/hand.xml" for side in self.spec.sides})
        (destination / _SPEC_FILE).write_text(spec.to_yaml(), encoding="utf-8")

    def _takes_its_twins_names(self, hand: mujoco.MjSpec, side: str) -> bool:
        spec = self.spec
        if len(spec.sides) == 1:
            return False
        needed = {spec.palm, *spec.joints, *spec.fingertips, *spec.contact_links}
        lacks_names = not needed <= {part.name for part in (*hand.bodies, *hand.joints)}
        return lacks_names or (spec.pair_by_shape and side == "left")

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


def read_hand(path: Path) -> mujoco.MjModel:
    """A model that has no spec yet, under its own names."""
    path = path.absolute()
    return _built(_opened(path, path.parent), path)


def _built(hand: mujoco.MjSpec, path: Path) -> mujoco.MjModel:
    hand = hand.copy()
    if (first := hand.worldbody.first_body()) and first.name:
        repair_inertias(hand, first.name, str(path))
    return compiled(hand)


def _opened(path: Path, folder: Path) -> mujoco.MjSpec:
    hand = opened(path, folder)
    strip(hand)
    drop_options(hand, str(path))
    return hand


def _vendor_file(folder: Path, name: str) -> str:
    found = [*folder.glob(name), *folder.glob(f"*/{name}")]
    if len(found) != 1:
        raise UserError(
            f"task.hand_model: {folder} must hold a {_SPEC_FILE}, or else one {name}, directly or "
            f"one folder down. It holds {len(found)}."
        )
    return str(found[0].relative_to(folder))
