"""Reads what earlier releases stored as today's. The files stay as they are."""

import hashlib
import io
import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from unilab_chord.hands.arms import ArmModel
from unilab_chord.hands.spec import HandSpec
from unilab_chord.reference import Reference
from unilab_chord.settings import ChordSettings
from unilab_core import Migration, UserError
from unilab_core.files import Archive, open_archive

REFERENCE_VERSION, PLAN_VERSION = 2, 3

OF_SETTINGS = (
    # Version 1 gained these keys one by one, and a run from before each behaved like this.
    Migration(
        implied={
            "references": None,
            "arm": None,
            "arm_base": None,
            "arm_flange": None,
            "arm_mount": None,
            "plan": False,
            "plan_anchor": True,
            "plan_seed": 0,
            "plan_file": None,
            "disturbance": 0.0,
            "practice_disturbance": 1.0,
            "practice_slack": 0.0,
            "practice_grip": 0.0,
            "interface": "joints",
            "tracker": None,
        }
    ),
)


class UnknownVersionError(UserError):
    """The file has a format version that this release cannot convert."""


def open_reference(path: Path, most_megabytes: int) -> AbstractContextManager[Archive]:
    """Open a reference with the arrays of today's format."""
    return _converted(path, most_megabytes, "version", REFERENCE_VERSION, _lacking_in_reference)


def open_plan(path: Path, most_megabytes: int) -> AbstractContextManager[Archive]:
    """Open a plan with the arrays of today's format."""
    return _converted(path, most_megabytes, "plan_version", PLAN_VERSION, _lacking_in_plan)


@contextmanager
def _converted(
    path: Path,
    most_megabytes: int,
    version_name: str,
    latest: int,
    lacking: Callable[[Archive], dict[str, Any]],
) -> Iterator[Archive]:
    """Each version so far has only added arrays, so a copy in memory gets those that it lacks."""
    with open_archive(path, most_megabytes) as archive:
        version = archive.version(version_name)
        if version == latest:
            yield archive
            return
        if not 1 <= version < latest:
            raise UnknownVersionError(
                f"{path} has format version {version}; this release reads up to {latest}."
            )
        copy = io.BytesIO(path.read_bytes())
        with ZipFile(copy, "a") as file:
            for name, values in lacking(archive).items():
                if name not in archive.names():
                    with file.open(f"{name}.npy", "w") as stream:
                        np.save(stream, values)
        with ZipFile(copy) as file:
            yield Archive(file, most_megabytes)


def _lacking_in_reference(archive: Archive) -> dict[str, Any]:
    """Return the values that every scene of version 1 was simulated with."""
    bodies = {name.partition("/")[0] for name in archive.names("body")}
    added = {f"{body}/friction": 1.0 for body in bodies}
    if archive.names("hinge/"):
        added |= {"hinge/friction": 0.1, "hinge/damping": 0.0}
    return added


def _lacking_in_plan(archive: Archive) -> dict[str, Any]:
    """Before version 3, a plan had no feedback, and its penetration was not measured."""
    if not all(name in archive.names() for name in ("anchor", "hand_vel")):
        return {}  # the reader says what is missing
    anchor, hand_vel = (np.zeros_like(archive.array(name)) for name in ("anchor", "hand_vel"))
    gain = np.zeros((*anchor.shape[:2], 7))
    return {
        "penetration": 0.0,
        "start_anchor": np.zeros(anchor.shape[1:]),
        "feedback/attended": anchor,
        "feedback/gain": gain,
        "feedback/retention": gain,
        "feedback/hinge_motion": hand_vel,
    }


def earlier_purpose(
    cfg: ChordSettings, whole: Reference, hand: HandSpec, arm: ArmModel | None
) -> str | None:
    """The digest that a plan of version 1 or 2 holds if it was made for these inputs.

    Stored files fix the formula, so it names every field, and must give the same bytes whatever
    the fields are called today. It is None for objects that those releases could not simulate.
    """
    motion, hinge = whole.motion, whole.hinge
    other_hinge = hinge and (hinge.friction, hinge.damping) != (0.1, 0.0)
    if other_hinge or any(body.friction != 1 for body in whole.bodies):
        return None
    numbers: list[object] = [motion.fps, motion.wrist_pos, motion.wrist_quat, motion.finger_pos]
    numbers += [motion.object_pos, motion.object_quat, motion.hinge_pos]
    numbers += [motion.contact_pos, motion.contact_normal, motion.contact_body]
    for body in whole.bodies:
        numbers += [body.mass, body.com, body.inertia, *body.hulls]
    for support in whole.supports:
        numbers += [support.round, support.pos, support.quat, support.half_size]
    if hinge:
        numbers += [hinge.pos, hinge.quat, hinge.axis, hinge.limits]
    described = [_earlier_settings(cfg, arm), _earlier_hand(hand), motion.sides]
    digest = hashlib.sha256(json.dumps(described, sort_keys=True).encode())
    for values in numbers:
        digest.update(np.asarray(values, "<f8").tobytes())
    return digest.hexdigest()


def _earlier_settings(cfg: ChordSettings, arm: ArmModel | None) -> dict[str, Any]:
    settings: dict[str, Any] = {
        "start_frame": cfg.start_frame,
        "end_frame": cfg.end_frame,
        "speed": cfg.speed,
        "keep_idle_hand": cfg.keep_idle_hand,
        "self_collision": cfg.self_collision,
        "hull_vertices": cfg.hull_vertices,
        "wrist": cfg.wrist,
        "hinge_limit": cfg.hinge_limit,
        "plan_anchor": cfg.plan_anchor,
        "plan_seed": cfg.plan_seed,
    }
    if arm:
        # Adding zero turns −0 into 0.
        shape = [(np.round(values, 4) + 0.0).tolist() for values in (arm.geometry, arm.flange.pose)]
        settings |= {"arm_base": cfg.arm_base, "arm_mount": cfg.arm_mount}
        settings["arm"] = [arm.joints, *shape]
    return settings


def _earlier_hand(spec: HandSpec) -> dict[str, Any]:
    return {
        "version": spec.version,
        "palm": spec.palm,
        "joints": spec.joints,
        "fingertips": spec.fingertips,
        "contact_links": spec.contact_links,
        "never_colliding": spec.never_colliding,
        "finger_kp": spec.finger_kp,
        "finger_kd": spec.finger_kd,
        "finger_effort": spec.finger_effort,
        **({"wrist": spec.wrist} if any(spec.wrist) else {}),
    }


def earlier_written_digest(reference: Path) -> str:
    """What the `written` column of an `imports.csv` without a `source` column has for the file."""
    contents = hashlib.sha256(reference.read_bytes()).digest()
    return hashlib.sha256(b"None" + contents).hexdigest()[:16]
