"""What the columns of a motion's CSV mean."""

import re
from collections.abc import Sequence

import numpy as np

from unilab_core import UserError
from unilab_core.errors import notify_once
from unilab_humanoid.motions.motion import Motion
from unilab_humanoid.motions.names import some, stem
from unilab_humanoid.motions.table import Table

_LAFAN1_FPS = 30
_COUNTER = re.compile(r"|(frame|step)(s|id|idx|index|no|num|number)?|index|idx|unnamed0")
_CLOCK = re.compile(r"(?:t|time|timestamp|elapsed)(s|secs?|seconds|ms)?|secs?|seconds")
_OF_A_QUATERNION = re.compile(r"q[wxyz]$|quat|rot|ori")
_OF_THE_ROOT = re.compile(
    r"(root|base|pelvis)?"
    r"(p|position|trans(late|lation)?|q|quat(ernion)?|rot(ation)?|ori(entation)?)?[wxyz0-3]m?"
)


def motion_in(table: Table, joints: Sequence[str], fps: float | None, as_written: bool) -> Motion:
    """Where no header says otherwise: position, quaternion xyzw, then the robot's joints."""
    header = table.header or [f"column {index}" for index in range(table.width)]
    stems, known = [stem(name) for name in header], {stem(joint) for joint in joints}
    counters = [index for index, name in enumerate(stems) if _COUNTER.fullmatch(name)]
    clocks = [index for index, name in enumerate(stems) if _CLOCK.fullmatch(name)]
    kept = [index for index in range(table.width) if index not in counters + clocks]
    kept = _without_extras(kept, header, known)
    require_width(len(kept), joints)
    if fps is None and not clocks and not as_written:
        raise UserError(
            "it has no column of times, so give its frames a second as task.motion_fps. "
            f"The retargeted LAFAN1 has {_LAFAN1_FPS}."
        )

    others = [index for index in kept if stems[index] not in known]
    root = others if len(others) == 7 else kept[:7]
    angles = [index for index in kept if index not in root]
    quat = [index for index in root if _OF_A_QUATERNION.search(stems[index])]
    quat = quat if len(quat) == 4 else root[3:]
    pos = [index for index in root if index not in quat]
    named_quat = _by_axis(quat, stems, "wxyz")
    columns = [*(_by_axis(pos, stems, "xyz") or pos), *(named_quat or [quat[3], *quat[:3]])]
    values = table.numbers([*columns, *angles])
    rows = np.arange(len(values))
    # A `step` may count footsteps.
    if not as_written and (numbers := [i for i in counters if not stems[i].startswith("step")]):
        frames = max(numbers, key=lambda index: stems[index].startswith("frame"))
        rows = _in_sequence(table.numbers([frames])[:, 0])
    if not as_written and clocks and (np.diff(table.numbers(clocks[:1])[rows, 0]) < 0).all():
        rows = rows[::-1]
    if fps is None and clocks:
        per_second = 1000 if stems[clocks[0]].endswith("ms") else 1
        fps = _rate(table.numbers(clocks[:1])[rows, 0] / per_second)
    names = [header[index] for index in angles]
    are_only_numbered = all(name[-1].isdigit() and stem(name) not in known for name in names)
    root_pos, root_quat, joint_pos = np.split(values[rows], [3, 7], axis=1)
    return Motion(
        fps or _LAFAN1_FPS,
        root_pos,
        root_quat,
        joint_pos,
        _named_in(table.comments, known) if are_only_numbered else tuple(names),
        assumed_order=None if named_quat else "xyzw",
    )


def _without_extras(columns: list[int], header: list[str], known: set[str]) -> list[int]:
    """Only names can tell velocities, contacts and the like from the pose."""
    stems = {index: stem(header[index]) for index in columns}
    used = [i for i in columns if stems[i] in known or _OF_THE_ROOT.fullmatch(stems[i])]
    if len(used) != 7 + len(known) or used == columns:
        return columns
    unused = [header[index] for index in columns if index not in used]
    notify_once(f"The motion's columns {some(unused)} are not used.")
    return used


def _named_in(comments: list[str], known: set[str]) -> tuple[str, ...] | None:
    """The joints in the order in which a comment lists them, if one does."""
    text = "\n".join(comments)
    ways = re.findall(r"\w+", text), re.split(r"[,;:|\t\n]", text)
    names = max((tuple(part for part in way if stem(part) in known) for way in ways), key=len)
    return names if len(names) > len(known) / 2 else None


def _in_sequence(frames: np.ndarray) -> np.ndarray:
    """The rows in the order of their frames' numbers, which must leave no gap."""
    rows = np.argsort(frames, kind="stable")
    steps = np.diff(frames[rows])
    if (odd := (steps == 0) | (steps > 1.5 * steps.min(initial=np.inf))).any():
        at = (steps == 0).argmax() if 0 in steps else odd.argmax()
        before, after = frames[rows][at : at + 2]
        raise UserError(
            f"its frame {before:g} is followed by {after:g}. Make its frames one even sequence."
        )
    return rows


def require_width(width: int, joints: Sequence[str]) -> None:
    if width != 7 + len(joints):
        raise UserError(
            f"it has {width} values in a frame, and this robot needs {7 + len(joints)}: the root's "
            f"position (3) and quaternion (4), then {len(joints)} joints. Is task.robot the one "
            "that it was made for?"
        )


def _by_axis(columns: list[int], stems: list[str], axes: str) -> list[int] | None:
    """In the order of `axes`, if their names end in those letters."""
    by_letter = {stems[index].removesuffix("m")[-1:]: index for index in columns}
    return [by_letter[axis] for axis in axes] if by_letter.keys() == set(axes) else None


def _rate(times: np.ndarray) -> float:
    steps = np.diff(times)
    if not len(steps) or not (abs(steps - steps.mean()) < steps.mean() / 2).all():
        raise UserError(
            "its times do not rise evenly. Fill the gaps, or give task.motion_fps to ignore them."
        )
    return float(1 / steps.mean())
