"""A plan, in memory and as one `.npz` file."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from unilab_chord.migrations import PLAN_VERSION, open_plan
from unilab_chord.recordings.storage import expect_motion, read_motion, require_unit
from unilab_chord.scene.reference import Motion
from unilab_core.files import Archive, atomic_write, require

_MAX_ARM_JOINTS = 64
_TEXT_FIELDS = {"purpose": "input_digest", "shortfall": "failure_reason"}
"""The field of `Plan` that each of a file's texts holds."""


@dataclass(frozen=True)
class PlannedArms:
    """The arms' bases, and their states before each step."""

    bases: np.ndarray
    """Each base's x, y, z and yaw, (H, 4)."""
    pos: np.ndarray
    """The joints' angles, (T, H, A)."""
    vel: np.ndarray


@dataclass(frozen=True)
class PlannedFeedback:
    """The controller's `Feedback` for every step, (T, H, ·), about the plan's `motion`."""

    attended: np.ndarray
    gain: np.ndarray
    retention: np.ndarray
    hinge_motion: np.ndarray
    """As in `Feedback`, but with the joints in place of the motors, (T, H, 6 + J)."""


@dataclass(frozen=True)
class Plan:
    """The targets and feedback for T control steps, with their rollout from the recorded start."""

    input_digest: str
    """A digest of the recording, the robot and the settings that it was made for."""
    failure_reason: str
    """Where and why the plan fails. It is empty if the plan holds."""
    drive: np.ndarray
    """The servo targets: each wrist's pose, then its joints' angles, (T, H, 7 + J)."""
    drive_vel: np.ndarray
    """The wrists' linear velocities in the world frame, then angular in their own, (T, H, 6)."""
    anchor: np.ndarray
    """The controller's `Anchor.weights`, (T, H, roots)."""
    start_anchor: np.ndarray
    """The anchor's weights for placing the hands as an episode starts, (H, roots)."""
    feedback: PlannedFeedback
    penetration: float
    """The robot's deepest penetration into itself or a support, in metres."""
    motion: Motion
    """The state before each step, with its contacts."""
    hand_vel: np.ndarray
    """The hands' velocities, as in `drive_vel` and then the joints', (T, H, 6 + J)."""
    root_vel: np.ndarray
    """The free bodies' velocities, as in `drive_vel`, (T, roots, 6)."""
    hinge_vel: np.ndarray
    arms: PlannedArms | None = None
    slowed_steps: np.ndarray | None = None
    """If the robot's limits slowed the clip, its fractional step at each of the plan's, (T,)."""


def save_plan(plan: Plan, path: Path) -> None:
    fields = dict(vars(plan))
    for key, name in _TEXT_FIELDS.items():
        fields[key] = fields.pop(name)
    for part in ("motion", "feedback", "arms"):
        if (inner := fields.pop(part)) is not None:
            fields |= {f"{part}/{name}": value for name, value in vars(inner).items()}
    if plan.slowed_steps is None:
        del fields["slowed_steps"]
    with atomic_write(path) as stream:
        np.savez_compressed(stream, plan_version=PLAN_VERSION, **fields)


def read_plan(path: Path) -> Plan:
    with open_plan(path, "is missing, damaged or no plan.") as archive:
        return _read_plan(archive)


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
    for key in _TEXT_FIELDS:
        archive.expect(key, kind=str)
    fields = {name: archive.value(key) for key, name in _TEXT_FIELDS.items()}
    fields |= {name: archive.value(name) for name in ("start_anchor", "penetration", *per_step)}
    fields["feedback"] = PlannedFeedback(**archive.values("feedback"))
    require_unit("drive's quaternion", fields["drive"][..., 3:7])
    if archive.names("arms/"):
        joints = archive.length("arms/pos", "joints", 1, _MAX_ARM_JOINTS, axis=2)
        archive.expect("arms/bases", sizes.hands, 4)
        for name in ("arms/pos", "arms/vel"):
            archive.expect(name, sizes.frames, sizes.hands, joints)
        fields["arms"] = PlannedArms(**archive.values("arms"))
    if archive.names("slowed_steps"):
        archive.expect("slowed_steps", sizes.frames)
        fields["slowed_steps"] = steps = archive.value("slowed_steps")
        require("slowed_steps", np.diff(steps, prepend=0) >= 0, "must rise from 0")
    return Plan(**fields, motion=read_motion(archive))
