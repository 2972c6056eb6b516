"""Rotations as wxyz quaternions in NumPy arrays, whose leading axes broadcast.

The search makes thousands of small calls, in which SciPy's checks would take most of the time.
"""

import numpy as np

_CONJUGATE = np.array([1.0, -1, -1, -1])
_SUM = np.ones((3, 1))
_PRODUCTS = np.array(
    [
        [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]],
        [[0, 1, 0, 0], [-1, 0, 0, 0], [0, 0, 0, 1], [0, 0, -1, 0]],
        [[0, 0, 1, 0], [0, 0, 0, -1], [-1, 0, 0, 0], [0, 1, 0, 0]],
        [[0, 0, 0, 1], [0, 0, 1, 0], [0, -1, 0, 0], [-1, 0, 0, 0]],
    ],
    float,
)
"""[i, j] is the product of the basis quaternions i and j."""
_SANDWICHES = np.einsum("ivp,pjr,j->ijrv", _PRODUCTS, _PRODUCTS, _CONJUGATE)[..., 1:, 1:]
"""[i, j] is the matrix of v ↦ i v j*."""


def product(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return _pairs(first, second) @ _PRODUCTS.reshape(16, 4)


def inverse(quat: np.ndarray) -> np.ndarray:
    return quat * _CONJUGATE


def matrix(quat: np.ndarray) -> np.ndarray:
    return (_pairs(quat, quat) @ _SANDWICHES.reshape(16, 9)).reshape(*quat.shape[:-1], 3, 3)


def apply(quat: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return (matrix(quat) @ vector[..., None])[..., 0]


def from_rotvec(rotvec: np.ndarray) -> np.ndarray:
    angle = _length(rotvec)
    return np.concatenate([np.cos(angle / 2), rotvec * (np.sin(angle / 2) / angle)], -1)


def to_rotvec(quat: np.ndarray) -> np.ndarray:
    """Along the shortest arc."""
    w, axis = quat[..., :1], quat[..., 1:]
    sine = _length(axis)
    return axis * np.copysign(2 * np.arctan2(sine, abs(w)) / sine, w)


def _length(vector: np.ndarray) -> np.ndarray:
    """Never quite zero, (..., 1)."""
    return np.sqrt(np.square(vector) @ _SUM + 1e-24)


def _pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    outer = first[..., :, None] * second[..., None, :]
    return outer.reshape(*outer.shape[:-2], 16)
