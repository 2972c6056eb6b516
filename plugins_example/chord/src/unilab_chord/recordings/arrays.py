"""Reads a user's named arrays into a capture, converting their conventions and filling gaps."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation, Slerp

from unilab_chord.recordings.poses import (
    POSE_ARRAYS,
    poses_from_matrices,
    quats_from_rotvecs,
    rotation_array,
)
from unilab_chord.scene.geometry import as_quat, as_rotation
from unilab_chord.scene.reference import (
    MAX_FRAMES,
    NUM_KEYPOINTS,
    SIDES,
    UNIT_TOLERANCE,
    Hinge,
    Reference,
    in_frames,
    true_spans,
)
from unilab_core import UserError
from unilab_core.errors import unknown
from unilab_core.files import open_archive

METERS_PER_UNIT = {"m": 1.0, "cm": 0.01, "mm": 0.001}
TO_Z_UP = {"z": Rotation.identity(), "y": Rotation.from_euler("x", 90, degrees=True)}
QUAT_ORDERS = ("wxyz", "xyzw")
# Where each of our keypoints is found. MANO has the wrist; three joints each of the index, middle,
# little and ring finger and the thumb; then the tips, from the thumb to the little finger.
KEYPOINT_ORDERS = {
    "openpose": list(range(NUM_KEYPOINTS)),
    "mano": [0, 13, 14, 15, 16, 1, 2, 3, 17, 4, 5, 6, 18, 10, 11, 12, 19, 7, 8, 9, 20],
}
_MAX_MEGABYTES = 250
_MAX_GAP_SECONDS = 0.35
_HAND_ARRAYS = ("wrist_pos", "wrist_quat", "finger_pos", "keypoints")
ARRAY_NAMES = (
    *POSE_ARRAYS,
    "hinge_pos",
    *(f"{side}_{name}" for side in SIDES for name in _HAND_ARRAYS),
)


@dataclass(frozen=True)
class Finding:
    """A likely mistake that a check has found in a recording."""

    message: str
    fatal: bool = False
    """Whether the evidence is strong enough to refuse the recording, and not only to warn."""


@dataclass(frozen=True)
class Conventions:
    """The conventions in which arrays were written. The defaults are a reference's own."""

    units: str = "m"
    up: str = "z"
    quat: str | None = "wxyz"
    """The quaternions' order. With None they are read as wxyz, if the recording confirms it."""
    keypoint_order: str = "openpose"
    object_units: str | None = None
    """The units of the objects' positions, where they are not `units`."""
    mesh_units: str | None = None
    """The units of the meshes, where they are not `units`."""

    def __post_init__(self) -> None:
        allowed: tuple[Collection[str], ...] = (
            METERS_PER_UNIT,
            TO_Z_UP,
            QUAT_ORDERS,
            KEYPOINT_ORDERS,
            METERS_PER_UNIT,
            METERS_PER_UNIT,
        )
        optional = ("quat", "object_units", "mesh_units")
        for (name, value), choices in zip(vars(self).items(), allowed, strict=True):
            if value not in choices and not (value is None and name in optional):
                raise UserError(unknown(name, str(value), choices))

    @property
    def of_objects(self) -> str:
        return self.object_units or self.units

    @property
    def of_meshes(self) -> str:
        return self.mesh_units or self.units

    def with_other_quat_order(self) -> Self:
        return replace(self, quat="wxyz" if self.quat == "xyzw" else "xyzw")

    def positions(self, given: np.ndarray) -> np.ndarray:
        """Convert (..., 3) positions to metres, with z up."""
        return METERS_PER_UNIT[self.units] * given @ TO_Z_UP[self.up].as_matrix().T

    def orientations(self, given: np.ndarray) -> np.ndarray:
        """Convert (..., 4) quaternions to wxyz, with z up. A body's own frame stays as it is."""
        turns = Rotation.from_quat(given.reshape(-1, 4), scalar_first=self.quat != "xyzw")
        return as_quat(TO_Z_UP[self.up] * turns).reshape(given.shape)

    def keypoints(self, given: np.ndarray) -> np.ndarray:
        """Convert (T, 21, 3) keypoints to metres, with z up, in OpenPose's order."""
        return self.positions(given[:, KEYPOINT_ORDERS[self.keypoint_order]])

    def units_that_fit(self, length: float, low: float, high: float) -> str | None:
        """Return the units in which a `length`, read as metres, would be in the range."""
        given = length / METERS_PER_UNIT[self.units]
        return next(
            (name for name, size in METERS_PER_UNIT.items() if low <= given * size <= high), None
        )


def load_arrays(path: Path) -> dict[str, np.ndarray]:
    with open_archive(path, _MAX_MEGABYTES) as archive:
        return {name: archive.array(name) for name in archive.names()}


class ArrayReader:
    """Checked access to arrays whose first axis is the frame. Lost frames are interpolated.

    Only the frames from `start` to `end`, inclusive, are read. Messages count frames as the whole
    recording does.
    """

    def __init__(
        self,
        arrays: Mapping[str, ArrayLike],
        fps: float,
        start: int | None = None,
        end: int | None = None,
    ) -> None:
        self._arrays = arrays
        self._max_gap = max(1, int(_MAX_GAP_SECONDS * fps))
        self.notices: list[Finding] = []
        self.rotation_array = rotation_array(arrays)
        self._position_array = "object_pose" if "object_pose" in arrays else "object_pos"
        self._total_frames = len(np.atleast_1d(self._numbers(self._position_array)))
        self.start, self.frames = 0, self._total_frames
        if start is not None or end is not None:
            self._cut(start or 0, self._total_frames - 1 if end is None else end)
        if not 2 <= self.frames <= MAX_FRAMES:
            raise UserError(
                f"{self._position_array} has {self.frames:,} frames; 2 to {MAX_FRAMES:,} are "
                "supported."
            )

    def _cut(self, start: int, end: int) -> None:
        whole = isinstance(start, int | np.integer) and isinstance(end, int | np.integer)
        if not (whole and 0 <= start < end < self._total_frames):
            raise UserError(
                f"--start {start} and --end {end} must be whole numbers in order, and within the "
                f"recording's frames 0 to {self._total_frames - 1}."
            )
        self.start, self.frames = start, end - start + 1

    def __contains__(self, name: str) -> bool:
        return name in self._arrays

    def count_objects(self) -> int:
        """Return how many free objects the arrays seem to hold."""
        values = self._numbers(self._position_array)
        axes_with_objects = 4 if "object_pose" in self else 3
        return max(1, values.shape[1]) if values.ndim == axes_with_objects else 1

    def object_poses(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return finite positions and unit quaternions, (frames, count, 3) and (frames, count, 4).

        Quaternions that were given keep their order. Those made from another form are wxyz.
        """
        name = self.rotation_array
        if name == "object_pose":
            pos, quats = poses_from_matrices(self._shaped(name, count, 4, 4), self.start)
            quats = self._fill_rotations(name, quats)
            return _interpolated(pos), quats
        pos = self.series("object_pos", count, 3)
        if name == "object_quat":
            return pos, self.unit_quats(name, count)
        quats = quats_from_rotvecs(self._shaped(name, count, 3), self.start)
        return pos, self._fill_rotations(name, quats)

    def series(self, name: str, *shape: int) -> np.ndarray:
        """Return a finite array, (frames, *shape). The user may leave out an axis of length one."""
        return self._fill_gaps(name, self._shaped(name, *shape))

    def keypoints(self, name: str, count: int) -> np.ndarray:
        """Return finite keypoints, (frames, count, 3)."""
        values = self._shaped(name, count, 3)
        # Some trackers mark a lost hand by putting all its points at 0 or −1.
        values[(values == values[:, :1]).all((1, 2))] = np.nan
        return self._fill_gaps(name, values)

    def unit_quats(self, name: str, count: int) -> np.ndarray:
        """Return unit quaternions, (frames, count, 4). Slerp works in either order."""
        values = self._shaped(name, count, 4)
        length = np.linalg.norm(values, axis=-1)
        known = np.isfinite(length)
        if (wrong := known & (abs(length - 1) >= UNIT_TOLERANCE)).any():
            frame = self.start + np.argwhere(wrong)[0, 0]
            raise UserError(f"{name} is not of unit length at frame {frame}.")
        return self._fill_rotations(name, values)

    def _fill_rotations(self, name: str, values: np.ndarray) -> np.ndarray:
        known = np.isfinite(np.linalg.norm(values, axis=-1))
        self._report_gaps(name, ~known)
        for one, seen in zip(values.swapaxes(0, 1), known.T, strict=True):
            at, lost = np.flatnonzero(seen), np.flatnonzero(~seen)
            if len(lost):
                between = Slerp(at, as_rotation(one[at]))
                one[lost] = as_quat(between(lost.clip(at[0], at[-1])))
        return values / np.linalg.norm(values, axis=-1, keepdims=True)

    def _fill_gaps(self, name: str, values: np.ndarray) -> np.ndarray:
        self._report_gaps(name, ~np.isfinite(values.reshape(self.frames, -1)))
        return _interpolated(values)

    def _report_gaps(self, name: str, lost: np.ndarray) -> None:
        """Refuse long runs of `lost` values, (frames, columns), and note the short ones."""
        too_long = np.zeros(self.frames, bool)
        for column in lost.T:
            for first, last in true_spans(column):
                if last - first >= self._max_gap or (~column).sum() < 2:
                    too_long[first : last + 1] = True
        if too_long.any():
            raise UserError(
                f"{name} holds NaN or infinity at frame {self.start + too_long.argmax()}, and is "
                f"lost {in_frames(too_long, self.start)}. Only {self._max_gap} in a row can "
                "be filled, so cut the recording there, with --start or --end."
            )
        if lost.any():
            how = "by interpolation"
            if lost[[0, -1]].any():
                how += ", or at either end with the nearest known frame"
            frames = in_frames(np.asarray(lost.any(1)), self.start)
            self.notices.append(Finding(f"{name} is lost {frames}: filled {how}."))

    def _shaped(self, name: str, *shape: int) -> np.ndarray:
        values, wanted = self._numbers(name), (self._total_frames, *shape)
        if values.squeeze().shape != tuple(size for size in wanted if size != 1):
            raise UserError(f"{name} must have shape {wanted}, not {values.shape}.")
        return values.reshape(wanted)[self.start : self.start + self.frames].copy()

    def _numbers(self, name: str) -> np.ndarray:
        if name not in self._arrays:
            raise UserError(f"the array {name} is missing.")
        try:
            return np.asarray(self._arrays[name], dtype=float)
        except (ValueError, TypeError) as error:
            raise UserError(f"{name} is not an array of numbers ({error}).") from error


def _interpolated(values: np.ndarray) -> np.ndarray:
    """Return (frames, ...) values with any that are not finite filled in from frames around."""
    columns = values.reshape(len(values), -1)
    for column, seen in zip(columns.T, np.isfinite(columns).T, strict=True):
        column[~seen] = np.interp(np.flatnonzero(~seen), np.flatnonzero(seen), column[seen])
    return columns.reshape(values.shape)


@dataclass(frozen=True)
class HumanHand:
    """A hand that was recorded as keypoints."""

    keypoints: np.ndarray
    """The keypoints in the world frame, (T, 21, 3)."""
    wrist: tuple[np.ndarray, np.ndarray] | None
    """The robot's wrist poses, (T, 3) and (T, 4), if the recording prescribes them."""

    @property
    def wrist_pos(self) -> np.ndarray:
        return self.keypoints[:, 0]

    def converted(self, given: Conventions) -> Self:
        wrist = self.wrist and (given.positions(self.wrist[0]), given.orientations(self.wrist[1]))
        return replace(self, keypoints=given.keypoints(self.keypoints), wrist=wrist)


@dataclass(frozen=True)
class RobotHand:
    """A hand that was recorded in the robot's own coordinates: (T, 3), (T, 4) and (T, J)."""

    wrist_pos: np.ndarray
    wrist_quat: np.ndarray
    finger_pos: np.ndarray

    def converted(self, given: Conventions) -> Self:
        pos, quat = given.positions(self.wrist_pos), given.orientations(self.wrist_quat)
        return replace(self, wrist_pos=pos, wrist_quat=quat)


@dataclass(frozen=True)
class Capture:
    """A recording before retargeting, in whichever conventions it was written."""

    fps: float
    hands: dict[str, HumanHand | RobotHand]
    object_pos: np.ndarray
    """The free bodies' positions, (T, roots, 3)."""
    object_quat: np.ndarray
    """The free bodies' orientations, (T, roots, 4)."""
    hinge_pos: np.ndarray
    """The hinge's angle, (T, 1) for an articulated object and otherwise (T, 0)."""
    start: int = 0
    """The index of its first frame in the recording that it was cut from."""
    rotation_array: str = "object_quat"
    """The array that `object_quat` was read from. From any other, it is wxyz already."""

    @classmethod
    def from_reference(cls, reference: Reference) -> Self:
        motion, roots = reference.motion, reference.roots
        parts = motion.wrist_pos, motion.wrist_quat, motion.finger_pos
        return cls(
            motion.fps,
            {side: RobotHand(*(p[:, i] for p in parts)) for i, side in enumerate(motion.sides)},
            motion.object_pos[:, :roots],
            motion.object_quat[:, :roots],
            motion.hinge_pos,
        )

    def converted(self, given: Conventions) -> Self:
        """Convert a capture that was written in the `given` conventions to a reference's."""
        order = given.quat if self.rotation_array == "object_quat" else "wxyz"
        of_objects = replace(given, units=given.of_objects, quat=order)
        return replace(
            self,
            hands={side: hand.converted(given) for side, hand in self.hands.items()},
            object_pos=of_objects.positions(self.object_pos),
            object_quat=of_objects.orientations(self.object_quat),
        )

    def was_given_quats(self) -> bool:
        """Return whether the user wrote any quaternion, whose order then matters."""
        posed = (isinstance(hand, RobotHand) or hand.wrist for hand in self.hands.values())
        return self.rotation_array == "object_quat" or any(posed)

    def keypoints(self) -> dict[str, np.ndarray]:
        """Return the keypoints by side, for the hands that have them."""
        return {s: hand.keypoints for s, hand in self.hands.items() if isinstance(hand, HumanHand)}

    def body_poses(self, hinge: Hinge | None) -> tuple[np.ndarray, np.ndarray]:
        """Return a converted capture's poses, (T, B, 3) and (T, B, 4), with a hinge's child."""
        if hinge is None:
            return self.object_pos, self.object_quat
        parent = self.object_pos[:, 0], self.object_quat[:, 0]
        pos, quat = hinge.child_pose(*parent, self.hinge_pos)
        return np.stack([parent[0], pos], 1), np.stack([parent[1], quat], 1)


def check_names(names: Iterable[str]) -> None:
    for name in sorted(set(names) - set(ARRAY_NAMES)):
        raise UserError(unknown("array", name, ARRAY_NAMES))


def read_capture(given: ArrayReader, fps: float, joints: int, roots: int, hinged: bool) -> Capture:
    sides = [side for side in SIDES if any(f"{side}_{name}" in given for name in _HAND_ARRAYS)]
    if not sides:
        raise UserError("Give at least one hand, such as right_keypoints.")
    if "hinge_pos" in given and not hinged:
        raise UserError("hinge_pos needs an articulated object, given as a URDF.")
    objects = (
        *given.object_poses(roots),
        given.series("hinge_pos", 1) if hinged else np.zeros((given.frames, 0)),
    )
    hands = {side: _read_hand(given, side, joints) for side in sides}
    return Capture(float(fps), hands, *objects, given.start, given.rotation_array)


def _read_hand(given: ArrayReader, side: str, joints: int) -> HumanHand | RobotHand:
    pos, quat, fingers, keypoints = (f"{side}_{name}" for name in _HAND_ARRAYS)

    def wrist() -> tuple[np.ndarray, np.ndarray]:
        return given.series(pos, 3), given.unit_quats(quat, 1)[:, 0]

    if keypoints not in given:
        angles = given.series(fingers, joints)
        return RobotHand(*wrist(), angles)
    if fingers in given:
        raise UserError(f"Give {fingers} or {keypoints}, not both.")
    posed = pos in given or quat in given
    return HumanHand(given.keypoints(keypoints, NUM_KEYPOINTS), wrist() if posed else None)
