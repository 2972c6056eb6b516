"""Loads a hand's MJCF or URDF and adapts it to the task, with a notice for each change."""

import math
import shlex
from dataclasses import dataclass
from functools import cached_property
from html.parser import HTMLParser
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import mujoco
import numpy as np

from unilab_chord.hands.morphology import match_names, mirror_spec_points, other_side
from unilab_chord.hands.sharpa import SHARPA, generate_hand
from unilab_chord.hands.spec import (
    SPEED_LIMIT,
    HandSpec,
    remove_side_prefix,
    rename_parts,
    tendon_joints,
)
from unilab_chord.scene.assets import resolve_meshes
from unilab_chord.scene.reference import SIDES
from unilab_core import UserError
from unilab_core.config import read_yaml
from unilab_core.errors import located, notify_once, unknown
from unilab_core.files import digest_of, user_path
from unilab_core.sim import SimCfg, copy_model, load_model, within_run

_SPEC_FILE = "hand.yaml"
_MIN_MASS, _MIN_INERTIA = 1e-4, 1e-9
"""A link with no mass or inertia gets these, in kg and kg·m²."""
_FULL_INERTIA_INDICES = np.array([[0, 3, 4], [3, 1, 5], [4, 5, 2]])
_JOINT_EQUALITY = mujoco.mjtEq.mjEQ_JOINT


@dataclass(frozen=True)
class HandModel:
    """A hand's spec, with the models that it names."""

    spec: HandSpec
    folder: Path | None
    """The folder that the spec's paths start from. It is None for the generated hands."""

    @classmethod
    def find(cls, name: str | Path | None) -> Self:
        """Return the model that `name` stands for as a value of `task.hand_model`."""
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
        files = {side: _find_vendor_file(path, getattr(SHARPA, side)) for side in SIDES}
        return cls(SHARPA.model_copy(update=files), path)

    @cached_property
    def digest(self) -> str:
        """The digest of the spec, the models and their assets, wherever they are kept."""
        with TemporaryDirectory() as folder:
            self.copy_to(Path(folder))
            return digest_of(Path(folder))

    @cached_property
    def points(self) -> dict[str, np.ndarray]:
        """Each side's wrist and fingertips in their links' frames, (1 + digits, 3)."""
        if self.folder is None or len(self.spec.sides) == 1:
            return dict.fromkeys(SIDES, self.spec.points)
        models = {side: compile_copy(self.load(side)) for side in SIDES}
        return mirror_spec_points(self.spec, models)

    def load(self, side: str) -> mujoco.MjSpec:
        """Return one hand, whose bodies and joints have the names in the spec."""
        spec = self.spec
        if self.folder is None:
            hand = generate_hand(side)
            remove_side_prefix(hand, side, spec)
            return hand
        if side not in spec.sides:
            raise UserError(
                f"The recording has a {side} hand, and the hand spec in {self.folder} has none. "
                f"Add the line `{side}: MODEL` to it."
            )
        path = (self.folder / getattr(spec, side)).absolute()
        with located(str(path)):
            hand = _open_hand(path, self.folder)
            if not spec.keeps_couplings:
                _remove_couplings(hand, path)
            remove_side_prefix(hand, side, spec)
            if self._needs_names_of_twin(hand, side):
                twin_path = (self.folder / getattr(spec, other_side(side))).absolute()
                twin = _open_hand(twin_path, self.folder)
                remove_side_prefix(twin, other_side(side), spec)
                models = _compile_repaired(hand, path), _compile_repaired(twin, twin_path)
                rename_parts(hand, match_names(*models, side))
            _limit_coupled_joints(hand, path)
            self._check_names(hand)
            _cut_at_palm(hand, spec.palm, path)
            repair_inertias(hand, spec.palm, path)
        return hand

    def copy_to(self, destination: Path) -> None:
        """Write the hands, their assets and their spec into a folder that `find` can read."""
        for side in self.spec.sides:
            hand, file = self.load(side), destination / side / "hand.xml"
            if self.folder is None:
                # `to_xml` keeps six digits. Runs train on this copy, so their numbers depend on it.
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(hand.to_xml(), encoding="utf-8")
            else:
                copy_model(hand, file)
        spec = self.spec.model_copy(update={side: f"{side}/hand.xml" for side in self.spec.sides})
        (destination / _SPEC_FILE).write_text(spec.to_yaml(), encoding="utf-8")

    def _needs_names_of_twin(self, hand: mujoco.MjSpec, side: str) -> bool:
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
        from_palm = hand.body(spec.palm).find_all("joint")
        joints = {joint.name: joint for joint in from_palm if joint.parent.name != spec.palm}
        for name in spec.joints:
            if name not in joints:
                raise UserError(unknown("joint", name, joints))
        for name, joint in joints.items():
            if name not in spec.joints:
                raise UserError(f"the joint {name!r} is not among the hand spec's `joints`.")
            if joint.type != mujoco.mjtJoint.mjJNT_HINGE or joint.range[0] >= joint.range[1]:
                raise UserError(f"the joint {name!r} must be a hinge with a range.")


def compile_hand_file(path: Path) -> mujoco.MjModel:
    """Compile a hand that has no spec yet, under its own names."""
    path = path.absolute()
    return _compile_repaired(_open_hand(path, path.parent), path)


def open_robot(path: Path, named_in: Path) -> mujoco.MjSpec:
    """Read an MJCF or a URDF, with its meshes found and every link kept as a body."""
    if not path.is_file():
        raise UserError("cannot load it: there is no such file.")
    robot = load_model(path, named_in=named_in)
    robot.compiler.fusestatic = False
    resolve_meshes(robot, path, named_in)
    _keep_speed_limits(robot, path)
    return robot


def _keep_speed_limits(robot: mujoco.MjSpec, path: Path) -> None:
    """Put a URDF's `velocity` limits into the model, since MuJoCo does not read them."""
    reader = _VelocityLimits()
    reader.feed(path.read_text(encoding="utf-8", errors="replace"))
    for joint, speed in reader.speeds.items():
        if 0 < speed < math.inf:  # Exporters write 0 where they know of no limit.
            robot.add_numeric(name=joint + SPEED_LIMIT, data=[speed], size=1)


class _VelocityLimits(HTMLParser):
    """Collects each joint's `<limit velocity>`. A strict parser refuses URDFs that MuJoCo reads."""

    def __init__(self) -> None:
        super().__init__()
        self.speeds: dict[str, float] = {}
        self._joint = ""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = dict(attrs)
        if tag == "joint":
            self._joint = values.get("name") or ""
        elif tag == "limit" and (velocity := values.get("velocity")):
            try:
                self.speeds[self._joint] = float(velocity)
            except ValueError:
                raise UserError(
                    f"the velocity limit of {self._joint} is {velocity!r}, which is no number."
                ) from None


def compile_copy(robot: mujoco.MjSpec) -> mujoco.MjModel:
    try:
        return robot.copy().compile()
    except ValueError as error:
        raise UserError(f"cannot load it: {error}") from error


def remove_scene_settings(robot: mujoco.MjSpec, file: Path) -> None:
    """Remove the keyframes, sensors, tuples and solver options, since the task has its own."""
    for element in (*robot.keys, *robot.sensors, *robot.tuples):
        robot.delete(element)
    plain = mujoco.MjSpec()
    own, default = (dict(SimCfg.from_model(spec)) for spec in (robot, plain))
    if stated := [name for name in own if own[name] != default[name]]:
        notify_once(
            f"{file}: the task's solver settings replace its <option>: {', '.join(stated)}."
        )
    robot.option = plain.option


def repair_inertias(robot: mujoco.MjSpec, base: str, file: Path) -> None:
    """Repair links with no mass or an impossible inertia, which stock URDFs often have."""
    if (problem := _compile_error(robot, base)) is None:
        return
    compiler = robot.compiler
    compiler.balanceinertia = True
    compiler.boundmass = max(compiler.boundmass, _MIN_MASS)
    compiler.boundinertia = max(compiler.boundinertia, _MIN_INERTIA)
    for body in robot.bodies:
        if not np.isnan(body.fullinertia[0]):
            moments = np.linalg.eigvalsh(body.fullinertia[_FULL_INERTIA_INDICES])
            if moments[0] < _MIN_INERTIA:
                body.fullinertia = [max(np.abs(moments).mean(), _MIN_INERTIA)] * 3 + [0] * 3
    if remaining := _compile_error(robot, base):
        raise UserError(f"cannot load it: {remaining}")
    notify_once(
        f"{file}: MuJoCo refuses it as written ({' '.join(problem.split())}). Impossible inertias "
        f"are replaced by the mean of their moments, and each link gets at least {_MIN_MASS} kg."
    )


def _compile_error(robot: mujoco.MjSpec, base: str) -> str | None:
    """Return why the robot does not compile with a moving base, as a palm is in the task."""
    trial = robot.copy()
    if not trial.body(base).joints:
        trial.body(base).add_joint(type=mujoco.mjtJoint.mjJNT_BALL, limited=False)
    try:
        trial.compile()
    except ValueError as error:
        return str(error)
    return None


def _open_hand(path: Path, folder: Path) -> mujoco.MjSpec:
    hand = open_robot(path, folder)
    remove_scene_settings(hand, path)
    return hand


def _compile_repaired(hand: mujoco.MjSpec, file: Path) -> mujoco.MjModel:
    hand = hand.copy()
    if (first := hand.worldbody.first_body()) and first.name:
        repair_inertias(hand, first.name, file)
    return compile_copy(hand)


def _remove_couplings(hand: mujoco.MjSpec, file: Path) -> None:
    """Remove the actuators and whatever couples the joints."""
    tendons = [
        tendon
        for tendon in hand.tendons
        if any(joint.startswith(("right_", "left_")) for joint in tendon_joints(tendon))
    ]
    if couplings := len(tendons) + len(hand.equalities):
        notify_once(
            f"{file}: a spec of version 1 drives each joint by itself, so {couplings} of its "
            "equality constraints and tendons are left out. `version: 2` keeps them."
        )
    for element in (*hand.actuators, *hand.equalities, *hand.excludes, *tendons):
        hand.delete(element)


def _limit_coupled_joints(hand: mujoco.MjSpec, file: Path) -> None:
    """Give a range to joints that only a constraint limits, since observations need one."""
    followers = {tie.name1 for tie in hand.equalities if tie.type == _JOINT_EQUALITY}
    has_linkages = any(tie.type == mujoco.mjtEq.mjEQ_CONNECT for tie in hand.equalities)
    half_turn = 180 if hand.compiler.degree else np.pi
    for joint in hand.joints:
        is_unlimited = joint.type == mujoco.mjtJoint.mjJNT_HINGE and not joint.range.any()
        if is_unlimited and (has_linkages or joint.name in followers):
            joint.range, joint.limited = [-half_turn, half_turn], mujoco.mjtLimited.mjLIMITED_TRUE
            notify_once(f"{file}: {joint.name} has no range, and gets half a turn either way.")


def _cut_at_palm(hand: mujoco.MjSpec, palm: str, file: Path) -> None:
    """Drop the constraints on a forearm's joints, since the task's wrist replaces the forearm."""
    kept = {palm, *(body.name for body in hand.body(palm).find_all("body"))}
    forearm = [body for body in hand.bodies[1:] if body.name not in kept]
    joints = [joint for body in (*forearm, hand.body(palm)) for joint in body.joints]
    joints = [joint for joint in joints if joint.type != mujoco.mjtJoint.mjJNT_FREE]
    dropped = {joint.name for joint in joints}
    for tie in hand.equalities:
        if tie.type == _JOINT_EQUALITY and {tie.name1, tie.name2} & dropped:
            notify_once(f"{file}: the constraint between {tie.name1} and {tie.name2} is left out.")
            hand.delete(tie)
    solid = [body for body in forearm if body.geoms]
    if names := [part.name for part in (*solid, *joints) if part.name]:
        notify_once(f"{file}: the task's wrist takes the place of {', '.join(names)}.")


def _find_vendor_file(folder: Path, name: str) -> str:
    found = [*folder.glob(name), *folder.glob(f"*/{name}")]
    if len(found) != 1:
        raise UserError(
            f"task.hand_model: {folder} must hold a {_SPEC_FILE}, or else one {name}, directly or "
            f"one folder down. It holds {len(found)}."
        )
    return str(found[0].relative_to(folder))
