"""A plan, in memory and as one `.npz` file."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from unilab_chord.recordings.archives import Archive, DamagedError, open_archive, require_unit
from unilab_chord.recordings.stored_motion import MAX_STORED_MEGABYTES, expect_motion, read_motion
from unilab_chord.reference import Motion
from unilab_core import UserError
from unilab_core.runs import atomic_write

VERSION = 1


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


def store_plan(plan: Plan, path: Path) -> None:
    fields = {name: value for name, value in vars(plan).items() if name != "motion"}
    motion = {f"motion/{name}": value for name, value in vars(plan.motion).items()}
    with atomic_write(path) as stream:
        np.savez_compressed(stream, plan_version=VERSION, **fields, **motion)


def read_plan(path: Path) -> Plan:
    try:
        with open_archive(path, MAX_STORED_MEGABYTES) as archive:
            if (version := archive.version("plan_version")) == VERSION:
                return _read_plan(archive)
    except (OSError, DamagedError) as error:
        raise UserError(f"{path} is missing, damaged or no plan.") from error
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
    raise UserError(f"{path} has format version {version}; this release reads {VERSION}.")


def _read_plan(archive: Archive) -> Plan:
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
    return Plan(**fields, motion=read_motion(archive))
