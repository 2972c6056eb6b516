"""The ways in which users' arrays differ, and how each becomes ours."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from unilab_chord.reference import quaternions
from unilab_core import UserError
from unilab_core.errors import unknown

METRES = {"m": 1.0, "cm": 0.01, "mm": 0.001}
TO_Z_UP = {"z": Rotation.identity(), "y": Rotation.from_euler("x", 90, degrees=True)}
QUAT_ORDERS = ("wxyz", "xyzw")
# Where each of our keypoints is found. MANO has the wrist; three joints each of the index, middle,
# little and ring finger and the thumb; then the tips, from the thumb to the little finger.
KEYPOINT_ORDERS = {
    "openpose": list(range(21)),
    "mano": [0, 13, 14, 15, 16, 1, 2, 3, 17, 4, 5, 6, 18, 10, 11, 12, 19, 7, 8, 9, 20],
}


@dataclass(frozen=True)
class Conventions:
    """The defaults are a reference's own."""

    units: str = "m"
    up: str = "z"
    quat: str | None = "wxyz"
    """None where the user has not said. It is read as wxyz, if the recording bears that out."""
    keypoint_order: str = "openpose"

    def __post_init__(self) -> None:
        allowed: tuple[Collection[str], ...] = METRES, TO_Z_UP, QUAT_ORDERS, KEYPOINT_ORDERS
        for (name, value), choices in zip(vars(self).items(), allowed, strict=True):
            if value not in choices and (name, value) != ("quat", None):
                raise UserError(unknown(name, str(value), choices))

    def positions(self, given: np.ndarray) -> np.ndarray:
        """(..., 3), in metres with z up."""
        return METRES[self.units] * given @ TO_Z_UP[self.up].as_matrix().T

    def orientations(self, given: np.ndarray) -> np.ndarray:
        """(..., 4), wxyz with z up. A body's own frame, and so its mesh, is left as it is."""
        turns = Rotation.from_quat(given.reshape(-1, 4), scalar_first=self.quat != "xyzw")
        return quaternions(TO_Z_UP[self.up] * turns).reshape(given.shape)

    def keypoints(self, given: np.ndarray) -> np.ndarray:
        """(T, 21, 3): the wrist, then each digit from base to tip, thumb first."""
        return self.positions(given[:, KEYPOINT_ORDERS[self.keypoint_order]])

    def units_that_fit(self, length: float, least: float, most: float) -> str | None:
        """The units in which what was read as `length` metres would be `least` to `most`."""
        given = length / METRES[self.units]
        return next((name for name, size in METRES.items() if least <= given * size <= most), None)
