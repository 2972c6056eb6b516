"""A plan, in memory and as one `.npz` file."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from unilab_chord.migrations import PLAN_VERSION, UnknownVersionError, open_plan
from unilab_chord.recordings.stored_motion import MAX_STORED_MEGABYTES, expect_motion, read_motion
from unilab_chord.recordings.unit_length import require_unit
from unilab_chord.reference import Motion
from unilab_core import UserError
from unilab_core.files import Archive, DamagedError, atomic_write

_MOST_ARM_JOINTS = 64


@dataclass(frozen=True)
class PlannedArms:
    bases: np.ndarray
    """x, y, z and yaw, (H, 4)."""
    pos: np.ndarray
    """The joints' angles before each step, (T, H, A)."""
    vel: np.ndarray


@dataclass(frozen=True)
class PlannedFeedback:
    """The controller's `Feedback` in each step, (T, H, ·). It expects the plan's `motion`."""

    attended: np.ndarray
    gain: np.ndarray
    retention: np.ndarray
    hinge_motion: np.ndarray
    """With the fingers' angles in place of the motors', (T, H, 6 + J)."""


@dataclass(frozen=True)
class Plan:
    """Targets and feedback for T control steps, and what they do in the nominal env."""

    purpose: str
    """A digest of the recording and the settings that it was made for."""
    shortfall: str
    """Where and why it does not hold; empty if it does."""
    drive: np.ndarray
    """The targets: each wrist's position and quaternion, then its fingers', (T, H, 7 + J)."""
    drive_vel: np.ndarray
    """Each wrist's linear velocity in the world, then angular in its own frame, (T, H, 6)."""
    anchor: np.ndarray
    """The controller's `Anchor.weights`, (T, H, roots)."""
    start_anchor: np.ndarray
    """The same for where the hands are put as an episode starts, (H, roots)."""
    feedback: PlannedFeedback
    penetration: float
    """The most metres by which the robot sinks into itself or a support."""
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
    for part in ("motion", "feedback", "arms"):
        if (inner := fields.pop(part)) is not None:
            fields |= {f"{part}/{name}": value for name, value in vars(inner).items()}
    with atomic_write(path) as stream:
        np.savez_compressed(stream, plan_version=PLAN_VERSION, **fields)


def read_plan(path: Path) -> Plan:
    try:
        with open_plan(path, MAX_STORED_MEGABYTES) as archive:
            return _read_plan(archive)
    except UnknownVersionError:
        raise
    except (OSError, DamagedError) as error:
        raise UserError(f"{path} is missing, damaged or no plan.") from error
    except UserError as error:
        raise UserError(f"{path}: {error}") from error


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
    widths = {"attended": sizes.roots, "gain": 7, "retention": 7, "hinge_motion": 6 + sizes.joints}
    for name, width in widths.items():
        archive.expect(f"feedback/{name}", sizes.frames, sizes.hands, width)
    archive.expect("start_anchor", sizes.hands, sizes.roots)
    archive.expect("penetration")
    for name in ("purpose", "shortfall"):
        archive.expect(name, kind=str)
    names = "purpose", "shortfall", "start_anchor", "penetration", *per_step
    fields = {name: archive.value(name) for name in names}
    fields["feedback"] = PlannedFeedback(**archive.values("feedback"))
    require_unit("drive's quaternion", fields["drive"][..., 3:7])
    if archive.names("arms/"):
        joints = archive.length("arms/pos", "joints", 1, _MOST_ARM_JOINTS, axis=2)
        archive.expect("arms/bases", sizes.hands, 4)
        for name in ("arms/pos", "arms/vel"):
            archive.expect(name, sizes.frames, sizes.hands, joints)
        fields["arms"] = PlannedArms(**archive.values("arms"))
    return Plan(**fields, motion=read_motion(archive))
