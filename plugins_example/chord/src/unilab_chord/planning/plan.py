"""A plan, in memory and as one `.npz` file."""

import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from unilab_chord.reference.model import Motion
from unilab_chord.reference.stored import unpacked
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
        with np.load(path, allow_pickle=False) as arrays:
            fields = {name: unpacked(value) for name, value in arrays.items()}
        if (version := fields.pop("plan_version")) == VERSION:
            of_motion = [name for name in fields if name.startswith("motion/")]
            motion = {name.removeprefix("motion/"): fields.pop(name) for name in of_motion}
            return Plan(**fields, motion=Motion(**motion))
    except (
        OSError,
        EOFError,
        ValueError,
        KeyError,
        TypeError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise UserError(f"{path} is missing, damaged or no plan.") from error
    raise UserError(f"{path} has format version {version}; this release reads {VERSION}.")
