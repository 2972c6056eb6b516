"""A plan, in memory and as one `.npz` file."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from unilab_chord.recordings.stored_motion import MAX_STORED_MEGABYTES, expect_motion, read_motion
from unilab_chord.recordings.unit_length import require_unit
from unilab_chord.reference import Motion
from unilab_core import UserError
from unilab_core.archives import Archive, DamagedError, open_archive
from unilab_core.runs import atomic_write

VERSION = 2
"""It adds `arms`. A plan that has none is still written as version 1."""
_MOST_ARM_JOINTS = 64


@dataclass(frozen=True)
class PlannedArms:
    bases: np.ndarray
    """x, y, z and yaw, (H, 4)."""
    pos: np.ndarray
    """The joints' angles before each step, (T, H, A)."""
    vel: np.ndarray


@dataclass(frozen=True)
class Plan:
    """A feed-forward for T control steps, and what it does in the recording's own world."""

    purpose: str
    """A digest of the recording and the settings that it was made for."""
    shortfall: str
    """Where and why it does not hold; empty if it does."""
    drive: np.ndarray
    """The targets: each wrist's position and quaternion, then its fingers', (T, H, 7 + J)."""
    drive_vel: np.ndarray
    """Each wrist's linear velocity in the world, then angular in its own frame, (T, H, 6)."""
    anchor: np.ndarray
    """The weights that `anchoring.anchored` takes, (T, H, roots)."""
    motion: Motion
    """The state before each step, with its contacts."""
    hand_vel: np.ndarray
    """As `drive_vel`, then the fingers', (T, H, 6 + J)."""
    root_vel: np.ndarray
    """Of the free bodies, as `drive_vel`, (T, roots, 6)."""
    hinge_vel: np.ndarray
    arms: PlannedArms | None = None


def store_plan(plan: Plan, path: Path) -> None:
    fields = dict(vars(plan))
    for part in ("motion", "arms"):
        if (inner := fields.pop(part)) is not None:
            fields |= {f"{part}/{name}": value for name, value in vars(inner).items()}
    with atomic_write(path) as stream:
        np.savez_compressed(stream, plan_version=VERSION if plan.arms else 1, **fields)


def read_plan(path: Path) -> Plan:
    try:
        with open_archive(path, MAX_STORED_MEGABYTES) as archive:
            if (version := archive.version("plan_version")) in (1, VERSION):
                return _read_plan(archive, has_arms=version > 1)
    except (OSError, DamagedError) as error:
        raise UserError(f"{path} is missing, damaged or no plan.") from error
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
    raise UserError(f"{path} has format version {version}; this release reads up to {VERSION}.")


def _read_plan(archive: Archive, has_arms: bool) -> Plan:
    sizes = expect_motion(archive)
    per_step = {
        "drive": (sizes.hands, 7 + sizes.joints),
        "drive_vel": (sizes.hands, 6),
        "anchor": (sizes.hands, sizes.roots),
        "hand_vel": (sizes.hands, 6 + sizes.joints),
        "root_vel": (sizes.roots, 6),
        "hinge_vel": (sizes.hinges,),
    }
    for name, shape in per_step.items():
        archive.expect(name, sizes.frames, *shape)
    for name in ("purpose", "shortfall"):
        archive.expect(name, kind=str)
    fields = {name: archive.value(name) for name in ("purpose", "shortfall", *per_step)}
    require_unit("drive's quaternion", fields["drive"][..., 3:7])
    if has_arms:
        joints = archive.length("arms/pos", "joints", 1, _MOST_ARM_JOINTS, axis=2)
        archive.expect("arms/bases", sizes.hands, 4)
        for name in ("arms/pos", "arms/vel"):
            archive.expect(name, sizes.frames, sizes.hands, joints)
        fields["arms"] = PlannedArms(**archive.values("arms"))
    return Plan(**fields, motion=read_motion(archive))
