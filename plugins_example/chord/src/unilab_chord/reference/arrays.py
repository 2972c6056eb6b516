"""Checked access to a user's named arrays, whose first axis is the frame."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from unilab_chord.reference.model import MAX_FRAMES
from unilab_core import UserError

UNIT_TOLERANCE = 0.05


class Arrays:
    def __init__(self, arrays: Mapping[str, ArrayLike]) -> None:
        self._arrays = arrays
        self.frames = len(np.atleast_1d(self._numbers("object_pos")))
        if not 2 <= self.frames <= MAX_FRAMES:
            raise UserError(
                f"object_pos has {self.frames:,} frames; 2 to {MAX_FRAMES:,} are supported."
            )

    def __contains__(self, name: str) -> bool:
        return name in self._arrays

    def series(self, name: str, *shape: int) -> np.ndarray:
        """(frames, *shape), finite. An axis of length one may be left out."""
        values, wanted = self._numbers(name), (self.frames, *shape)
        if values.squeeze().shape != tuple(size for size in wanted if size != 1):
            raise UserError(f"{name} must have shape {wanted}, not {values.shape}.")
        _require(name, np.isfinite(values.reshape(wanted)), "holds NaN or infinity")
        return values.reshape(wanted)

    def quaternions(self, name: str, *shape: int) -> np.ndarray:
        values = self.series(name, *shape, 4)
        length = np.linalg.norm(values, axis=-1, keepdims=True)
        _require(name, abs(length - 1) < UNIT_TOLERANCE, "is not of unit length")
        return values / length

    def _numbers(self, name: str) -> np.ndarray:
        if name not in self._arrays:
            raise UserError(f"the array {name} is missing.")
        try:
            return np.asarray(self._arrays[name], dtype=float)
        except (ValueError, TypeError) as error:
            raise UserError(f"{name} is not an array of numbers ({error}).") from error


def _require(name: str, good: np.ndarray, problem: str) -> None:
    if not good.all():
        raise UserError(f"{name} {problem} at frame {np.argwhere(~good)[0, 0]}.")
