"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each weight matrix's gradients.

A robot's observations are strongly correlated, so a few directions dominate a layer's gradient.
Adam scales each weight by itself and cannot undo that. In the eigenbasis it can.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

_SAMPLE_EVERY, _REFRESH_EVERY = 4, 20
"""The steps between samples of the covariances, and between turns of the eigenvectors."""
_DECAY = 0.97
_DAMPING = 1e-7
"""The share of a covariance's trace that keeps directions with no gradient from spinning."""


class Eigenbasis:
    """The eigenvectors of G·Gᵀ and Gᵀ·G, for the gradients G of a weight, (..., rows, columns)."""

    def __init__(self, weight: Tensor, gradient: Tensor) -> None:
        self._weight, self._gradient = weight, gradient
        self.change = torch.zeros_like(weight)
        """What Adam optimises in place of the weight: its next change, in the eigenbasis."""
        self.change.grad = self._rotated_gradient = torch.zeros_like(weight)
        *members, rows, columns = weight.shape
        self._left, self._right = (
            torch.eye(size, device=weight.device).repeat(*members, 1, 1) for size in (rows, columns)
        )
        self._left_covariance = torch.zeros_like(self._left)
        self._right_covariance = torch.zeros_like(self._right)

    @staticmethod
    def suits(parameter: Tensor) -> bool:
        """Return whether this is a matrix, and not a vector for one or two networks."""
        return parameter.ndim >= 2 and min(parameter.shape[-2:]) > 2

    def rotate_gradient(self) -> None:
        torch.matmul(self._left.mT @ self._gradient, self._right, out=self._rotated_gradient)

    @torch.no_grad()
    def apply_change(self) -> None:
        self._weight.add_(self._left @ self.change @ self._right.mT)
        self.change.zero_()

    def adapt(self, step: int, moments: Mapping[str, Tensor]) -> None:
        """Learn from the gradient of step number `step`, and turn Adam's `moments` to match."""
        if step % _SAMPLE_EVERY == 0:
            gradient = self._gradient.nan_to_num(0, 0, 0)  # An fp16 step may overflow.
            self._left_covariance.lerp_(gradient @ gradient.mT, 1 - _DECAY)
            self._right_covariance.lerp_(gradient.mT @ gradient, 1 - _DECAY)
        if step % _REFRESH_EVERY == 0:
            left = _turn_to_eigenvectors(self._left, self._left_covariance)
            right = _turn_to_eigenvectors(self._right, self._right_covariance)
            mean, mean_square = moments["exp_avg"], moments["exp_avg_sq"]
            mean.copy_(left.mT @ mean @ right)
            mean_square.copy_(left.square().mT @ mean_square @ right.square())

    def tensors(self) -> list[Tensor]:
        """Return the state that a checkpoint holds."""
        return [self._left, self._right, self._left_covariance, self._right_covariance]


def _turn_to_eigenvectors(basis: Tensor, covariance: Tensor) -> Tensor:
    """Improve `basis` in place by one QR iteration, and return the rotation that this applied.

    `torch.linalg.eigh` would be exact, but it makes the host wait for a GPU.
    """
    trace = covariance.diagonal(0, -2, -1).sum(-1)[..., None, None]
    images = (covariance / trace.clamp_min(1e-30)) @ basis + _DAMPING * basis
    by_eigenvalue = (
        (basis * images).sum(-2, keepdim=True).argsort(dim=-1, descending=True, stable=True)
    )
    improved = torch.linalg.qr(images.take_along_dim(by_eigenvalue, -1)).Q
    rotation: Tensor = basis.mT @ improved
    basis.copy_(improved)
    return rotation
