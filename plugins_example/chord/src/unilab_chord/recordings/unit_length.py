"""How far a stored quaternion or direction may be from unit length."""

import numpy as np

from unilab_core.files import require

UNIT_TOLERANCE = 0.05


def require_unit(name: str, vectors: np.ndarray, unused: np.ndarray | bool = False) -> None:
    is_unit = abs(np.linalg.norm(vectors, axis=-1) - 1) < UNIT_TOLERANCE
    require(name, is_unit | unused, "is not of unit length")
