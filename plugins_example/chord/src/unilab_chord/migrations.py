"""Converts stored configs, references and plans to the current formats as they are read.

No other module knows a format's version, and the files themselves stay as they are.
"""

import hashlib
import io
import json
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from unilab_chord.hands.arms import ArmModel
from unilab_chord.hands.spec import HandSpec
from unilab_chord.scene.reference import Reference
from unilab_chord.settings import ChordSettings
from unilab_core import Migration, UserError
from unilab_core.files import Archive, DamagedError, open_archive

REFERENCE_VERSION, PLAN_VERSION = 2, 3
_MAX_MEGABYTES = 750


def _reset_unused_reference(task: Mapping[str, Any]) -> dict[str, str]:
    """Beside `references`, the key `reference` must have its default, which has changed."""
    is_unused = task.get("references") and task.get("reference") == "lift_and_turn"
    return {"reference": "heavy_handover"} if is_unused else {}


SETTINGS_MIGRATIONS = (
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
    Migration(
        renamed={
            "practice_disturbance": "train_disturbance",
            "practice_grip": "train_grip",
            "practice_slack": "train_slack",
        },
        convert=_reset_unused_reference,
    ),
)


def open_reference(path: Path, if_damaged: str) -> AbstractContextManager[Archive]:
    """Open a reference in the current format. `if_damaged` follows the path in that error."""
    return _open_converted(path, if_damaged, "version", REFERENCE_VERSION, _missing_from_reference)


def open_plan(path: Path, if_damaged: str) -> AbstractContextManager[Archive]:
    """Open a plan in the current format. `if_damaged` follows the path in that error."""
    return _open_converted(path, if_damaged, "plan_version", PLAN_VERSION, _missing_from_plan)


@contextmanager
def _open_converted(
    path: Path,
    if_damaged: str,
    version_name: str,
    latest: int,
    missing: Callable[[Archive], dict[str, Any]],
) -> Iterator[Archive]:
    """Open an archive, and name its file in any error that reading it raises."""
    try:
        with open_archive(path, _MAX_MEGABYTES) as archive:
            version = archive.version(version_name)
            if version == latest:
                yield archive
                return
            if 1 <= version < latest:
                with _with_arrays(path, missing(archive), archive.names()) as file:
                    yield Archive(file, _MAX_MEGABYTES)
                return
    except (OSError, DamagedError) as error:
        raise UserError(f"{path} {if_damaged}") from error
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
    raise UserError(f"{path} has format version {version}; this release reads up to {latest}.")


def _with_arrays(path: Path, added: dict[str, Any], present: Collection[str]) -> ZipFile:
    """Return a copy in memory with more arrays, since each version so far has only added some."""
    copy = io.BytesIO(path.read_bytes())
    with ZipFile(copy, "a") as file:
        for name, values in added.items():
            if name not in present:
                with file.open(f"{name}.npy", "w") as stream:
                    np.save(stream, values)
    return ZipFile(copy)


def _missing_from_reference(archive: Archive) -> dict[str, Any]:
    """Return the values that every scene of version 1 was simulated with."""
    bodies = {name.partition("/")[0] for name in archive.names("body")}
    added = {f"{body}/friction": 1.0 for body in bodies}
    if archive.names("hinge/"):
        added |= {"hinge/friction": 0.1, "hinge/damping": 0.0}
    return added


def _missing_from_plan(archive: Archive) -> dict[str, Any]:
    """Return what plans lack before version 3: feedback, and a measured penetration."""
    if not all(name in archive.names() for name in ("anchor", "hand_vel")):
        return {}  # The reader says what is missing.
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


def legacy_input_digest(
    cfg: ChordSettings, whole: Reference, hand: HandSpec, arm: ArmModel | None
) -> str | None:
    """Return the digest that a plan of version 1 or 2 holds if it was made for these inputs.

    Stored files fix the formula, so it names every field, and must give the same bytes whatever the
    fields are called. It is None for objects that those releases could not simulate.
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
    described = [_legacy_settings(cfg, arm), _legacy_hand(hand), motion.sides]
    digest = hashlib.sha256(json.dumps(described, sort_keys=True).encode())
    for values in numbers:
        digest.update(np.asarray(values, "<f8").tobytes())
    return digest.hexdigest()


def _legacy_settings(cfg: ChordSettings, arm: ArmModel | None) -> dict[str, Any]:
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


def _legacy_hand(spec: HandSpec) -> dict[str, Any]:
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


def legacy_written_digest(reference: Path) -> str:
    """Return a file's `written` cell in an `imports.csv` that has no `source` column."""
    contents = hashlib.sha256(reference.read_bytes()).digest()
    return hashlib.sha256(b"None" + contents).hexdigest()[:16]
