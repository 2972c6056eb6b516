"""A robot's poses at even intervals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.spatial.transform import Rotation, Slerp

from unilab_core import UserError
from unilab_humanoid.motions.names import joint_columns

MOST_SECONDS, MOST_FRAMES = 600, 1_000_000
_FEWEST_SECONDS = 0.1


@dataclass(frozen=True)
class Motion:
    fps: float
    root_pos: np.ndarray
    """Metres, with z up from the floor, (frames, 3)."""
    root_quat: np.ndarray
    """wxyz, (frames, 4)."""
    joint_pos: np.ndarray
    """Radians, (frames, joints)."""
    joint_names: tuple[str, ...] | None
    """None where the file has none, and they are taken to be in the model's order."""
    assumed_order: str | None = None
    """The order in which the quaternions were read, if only the file's format speaks for it."""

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
        """How far the root gets from its start, in metres."""
        return float(np.linalg.norm(self.root_pos - self.root_pos[0], axis=1).max())

    def in_other_quaternion_order(self) -> Self:
        was_wxyz = self.assumed_order == "wxyz"
        quat = np.roll(self.root_quat, 1 if was_wxyz else -1, axis=1)
        return replace(self, root_quat=quat, assumed_order="xyzw" if was_wxyz else "wxyz")

    def in_order(self, joints: Sequence[str]) -> Self:
        columns = joint_columns(self.joint_names or joints, joints)
        return replace(self, joint_pos=self.joint_pos[:, columns], joint_names=tuple(joints))

    def resampled(self, fps: float, start: float = 0, end: float | None = None) -> Self:
        """The part from `start` to `end`, in seconds."""
        # An end that was rounded to a tenth of a second still means the last frame.
        if end is not None and end > self.seconds + 0.1:
            raise UserError(f"it lasts {self.seconds:.2f} s, and task.motion_end is {end:g}.")
        end = self.seconds if end is None else min(end, self.seconds)
        if not _FEWEST_SECONDS <= end - start <= MOST_SECONDS:
            raise UserError(
                f"the part to track runs from {start:g} s to {end:.2f} s, and must last "
                f"{_FEWEST_SECONDS} to {MOST_SECONDS} s. See task.motion_start and task.motion_end."
            )
        known = np.arange(len(self)) / self.fps
        wanted = (start + np.arange(int((end - start) * fps + 1e-6) + 1) / fps).clip(max=known[-1])
        return replace(
            self,
            fps=fps,
            root_pos=make_interp_spline(known, self.root_pos, k=1)(wanted),
            root_quat=Slerp(known, self.root_rotation)(wanted).as_quat(scalar_first=True),
            joint_pos=make_interp_spline(known, self.joint_pos, k=1)(wanted),
        )
