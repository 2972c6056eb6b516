"""A reference motion, and how the joint names in a file are matched to a robot's."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.spatial.transform import Rotation, Slerp

from unilab_core import UserError

MAX_FRAMES = 1_000_000
_MIN_SECONDS, _MAX_SECONDS = 0.1, 600
_FILLER_WORDS = {"joint", "dof", "pos", "angle", "rad"}


@dataclass(frozen=True)
class MotionClip:
    """A robot's poses at a constant frame rate."""

    fps: float
    root_pos: np.ndarray
    """The root's position in metres, with z up from the floor, (frames, 3)."""
    root_quat: np.ndarray
    """The root's orientation, wxyz, (frames, 4)."""
    joint_pos: np.ndarray
    """The joint positions in radians, (frames, joints)."""
    joint_names: tuple[str, ...] | None
    """The names of those columns. None means that they are in the model's order."""
    assumed_quat_order: str | None = None
    """The order in which the quaternions were read, if only the format's convention gave it."""

    def __len__(self) -> int:
        return len(self.root_pos)

    @property
    def seconds(self) -> float:
        return (len(self) - 1) / self.fps

    @property
    def root_rotation(self) -> Rotation:
        return Rotation.from_quat(self.root_quat, scalar_first=True)

    @property
    def extent(self) -> float:
        """The root's greatest distance from its start, in metres."""
        return float(np.linalg.norm(self.root_pos - self.root_pos[0], axis=1).max())

    def with_other_quat_order(self) -> Self:
        """Return the motion as it would have been read in the other quaternion order."""
        was_wxyz = self.assumed_quat_order == "wxyz"
        quat = np.roll(self.root_quat, 1 if was_wxyz else -1, axis=1)
        return replace(self, root_quat=quat, assumed_quat_order="xyzw" if was_wxyz else "wxyz")

    def with_joint_order(self, joints: Sequence[str]) -> Self:
        """Return the motion with its columns in the order of `joints`, which must be all it has."""
        columns = _match_joints(self.joint_names or joints, joints)
        return replace(self, joint_pos=self.joint_pos[:, columns], joint_names=tuple(joints))

    def resampled(self, fps: float, start: float = 0, end: float | None = None) -> Self:
        """Return the part from `start` to `end`, in seconds, interpolated at `fps`."""
        # An end that was rounded to a tenth of a second still means the last frame.
        if end is not None and end > self.seconds + 0.1:
            raise UserError(f"it lasts {self.seconds:.2f} s, and task.motion_end is {end:g}.")
        end = self.seconds if end is None else min(end, self.seconds)
        if not _MIN_SECONDS <= end - start <= _MAX_SECONDS:
            raise UserError(
                f"the part to track runs from {start:g} s to {end:.2f} s, and must last "
                f"{_MIN_SECONDS} to {_MAX_SECONDS} s. See task.motion_start and task.motion_end."
            )
        times = np.arange(len(self)) / self.fps
        frames = int((end - start) * fps + 1e-6) + 1
        new_times = (start + np.arange(frames) / fps).clip(max=times[-1])
        return replace(
            self,
            fps=fps,
            root_pos=make_interp_spline(times, self.root_pos, k=1)(new_times),
            root_quat=Slerp(times, self.root_rotation)(new_times).as_quat(scalar_first=True),
            joint_pos=make_interp_spline(times, self.joint_pos, k=1)(new_times),
        )


def require_frame_width(width: int, joints: Sequence[str]) -> None:
    """Raise `UserError` unless `width` is the size of a root pose plus the joints."""
    if width != 7 + len(joints):
        raise UserError(
            f"it has {width} values in a frame, and this robot needs {7 + len(joints)}: the root's "
            f"position (3) and quaternion (4), then {len(joints)} joints. Is task.robot the one "
            "that it was made for?"
        )


def normalize_name(name: str) -> str:
    """Return `leftknee` for each of `left_knee_joint`, `Left Knee` and `left_knee_joint_dof`."""
    words = re.findall(r"[^\W_]+", name.lower())
    return "".join(word for word in words if word not in _FILLER_WORDS)


def format_names(names: Sequence[str]) -> str:
    """Return the first six names, and how many more there are, for a message."""
    more = f" and {len(names) - 6} more" if len(names) > 6 else ""
    return ", ".join(map(repr, names[:6])) + more


def _match_joints(names: Sequence[str], joints: Sequence[str]) -> list[int]:
    """Return the index in `names` of each of the robot's `joints`."""
    if sorted(names) == sorted(joints):
        return [names.index(joint) for joint in joints]
    given, wanted = list(map(normalize_name, names)), list(map(normalize_name, joints))
    problems = {
        "it lacks the robot's joints": [j for j in joints if normalize_name(j) not in given],
        "the robot has no joints": [n for n in names if normalize_name(n) not in wanted],
        "it names twice": [n for n in names if given.count(normalize_name(n)) > 1],
        "it does not tell apart": [j for j in joints if wanted.count(normalize_name(j)) > 1],
    }
    if found := [f"{text} {format_names(which)}" for text, which in problems.items() if which]:
        raise UserError(f"{'; '.join(found)}. Is task.robot the one that it was made for?")
    return [given.index(joint) for joint in wanted]
