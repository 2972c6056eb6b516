"""Checked access to a user's named arrays, whose first axis is the frame."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Slerp

from unilab_chord.recordings.findings import Finding, in_frames, runs
from unilab_chord.recordings.unit_length import UNIT_TOLERANCE
from unilab_chord.reference import MAX_FRAMES, quaternions, rotations
from unilab_core import UserError
from unilab_core.files import open_archive

_MOST_MEGABYTES = 250
_LONGEST_LOSS_SECONDS = 0.35


def load_arrays(path: Path) -> dict[str, np.ndarray]:
    with open_archive(path, _MOST_MEGABYTES) as archive:
        return {name: archive.array(name) for name in archive.names()}


class Arrays:
    """Frames that a tracker lost are filled as they are read, and `notices` says which.

    Only the frames from `start` to `end`, inclusive, are read. Messages count as the whole does.
    """

    def __init__(
        self,
        arrays: Mapping[str, ArrayLike],
        fps: float,
        start: int | None = None,
        end: int | None = None,
    ) -> None:
        self._arrays = arrays
        self._longest_loss = max(1, int(_LONGEST_LOSS_SECONDS * fps))
        self.notices: list[Finding] = []
        self._recorded = len(np.atleast_1d(self._numbers("object_pos")))
        self.start, self.frames = 0, self._recorded
        if start is not None or end is not None:
            self._cut(start or 0, self._recorded - 1 if end is None else end)
        if not 2 <= self.frames <= MAX_FRAMES:
            raise UserError(
                f"object_pos has {self.frames:,} frames; 2 to {MAX_FRAMES:,} are supported."
            )

    def _cut(self, start: int, end: int) -> None:
        whole = isinstance(start, int | np.integer) and isinstance(end, int | np.integer)
        if not (whole and 0 <= start < end < self._recorded):
            raise UserError(
                f"--start {start} and --end {end} must be whole numbers in order, and within the "
                f"recording's frames 0 to {self._recorded - 1}."
            )
        self.start, self.frames = start, end - start + 1

    def __contains__(self, name: str) -> bool:
        return name in self._arrays

    def objects(self) -> int:
        """How many free objects `object_pos` seems to hold."""
        positions = self._numbers("object_pos")
        return max(1, positions.shape[1]) if positions.ndim == 3 else 1

    def series(self, name: str, *shape: int) -> np.ndarray:
        """(frames, *shape), finite. An axis of length one may be left out."""
        return self._filled(name, self._shaped(name, *shape))

    def keypoints(self, name: str, count: int) -> np.ndarray:
        """(frames, count, 3), finite."""
        values = self._shaped(name, count, 3)
        # Some trackers mark a lost hand by putting all its points at 0 or −1.
        values[(values == values[:, :1]).all((1, 2))] = np.nan
        return self._filled(name, values)

    def quaternions(self, name: str, count: int) -> np.ndarray:
        """(frames, count, 4), of unit length. Interpolation does not depend on their order."""
        values = self._shaped(name, count, 4)
        length = np.linalg.norm(values, axis=-1)
        known = np.isfinite(length)
        if (wrong := known & (abs(length - 1) >= UNIT_TOLERANCE)).any():
            frame = self.start + np.argwhere(wrong)[0, 0]
            raise UserError(f"{name} is not of unit length at frame {frame}.")
        self._account_for(name, ~known)
        for one, seen in zip(values.swapaxes(0, 1), known.T, strict=True):
            at, lost = np.flatnonzero(seen), np.flatnonzero(~seen)
            if len(lost):
                between = Slerp(at, rotations(one[at]))
                one[lost] = quaternions(between(lost.clip(at[0], at[-1])))
        return values / np.linalg.norm(values, axis=-1, keepdims=True)

    def _filled(self, name: str, values: np.ndarray) -> np.ndarray:
        columns = values.reshape(self.frames, -1)
        known = np.isfinite(columns)
        self._account_for(name, ~known)
        for column, seen in zip(columns.T, known.T, strict=True):
            column[~seen] = np.interp(np.flatnonzero(~seen), np.flatnonzero(seen), column[seen])
        return columns.reshape(values.shape)

    def _account_for(self, name: str, lost: np.ndarray) -> None:
        """Refuse, or give notice of, what is `lost`, (frames, columns)."""
        too_long = np.zeros(self.frames, bool)
        for column in lost.T:
            for first, last in runs(column):
                if last - first >= self._longest_loss or (~column).sum() < 2:
                    too_long[first : last + 1] = True
        if too_long.any():
            raise UserError(
                f"{name} holds NaN or infinity at frame {self.start + too_long.argmax()}, and is "
                f"lost {in_frames(too_long, self.start)}. Only {self._longest_loss} in a row can "
                "be filled, so cut the recording there, with --start or --end."
            )
        if lost.any():
            how = "by interpolation"
            if lost[[0, -1]].any():
                how += ", or at either end with the nearest known frame"
            frames = in_frames(np.asarray(lost.any(1)), self.start)
            self.notices.append(Finding(f"{name} is lost {frames}: filled {how}."))

    def _shaped(self, name: str, *shape: int) -> np.ndarray:
        values, wanted = self._numbers(name), (self._recorded, *shape)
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
