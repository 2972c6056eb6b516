"""Rotations on torch tensors. Quaternions are unit and wxyz, and leading dimensions broadcast."""

from functools import cache

import torch
from torch import Tensor

__all__ = [
    "cross",
    "quat_angle",
    "quat_canonical",
    "quat_from_euler",
    "quat_from_rotvec",
    "quat_inv",
    "quat_mul",
    "quat_to_rotvec",
    "quat_yaw",
    "rotate",
    "rotate_inv",
    "rotation_between",
]


@cache
def _product_table(device: torch.device, dtype: torch.dtype) -> Tensor:
    """Return a (16, 4) table whose row 4m + n is the product of basis quaternions m and n."""
    one, i, j, k = torch.eye(4, dtype=torch.long)
    products = [
        [one, i, j, k],  # 1 times each of 1, i, j and k
        [i, -one, k, -j],  # i times each
        [j, -k, -one, i],  # j times each
        [k, j, -i, -one],  # k times each
    ]
    return torch.cat([torch.stack(row) for row in products]).to(device, dtype)


@cache
def _conjugate_signs(device: torch.device, dtype: torch.dtype) -> Tensor:
    return torch.tensor([1, -1, -1, -1], device=device, dtype=dtype)


def cross(a: Tensor, b: Tensor) -> Tensor:
    """Return the cross product a × b of (..., 3) vectors."""
    return torch.linalg.cross(*torch.broadcast_tensors(a, b))


def quat_mul(a: Tensor, b: Tensor) -> Tensor:
    """Return the Hamilton product a ⊗ b, which applies `b` first."""
    # One outer product and one matmul: on small batches, the count of operations sets the cost.
    return (a.unsqueeze(-1) * b.unsqueeze(-2)).flatten(-2) @ _product_table(a.device, a.dtype)


def quat_inv(quat: Tensor) -> Tensor:
    """Return the inverse rotation."""
    return quat * _conjugate_signs(quat.device, quat.dtype)


def quat_canonical(quat: Tensor) -> Tensor:
    """Return the same rotation with w ≥ 0."""
    return torch.where(quat[..., :1] < 0, -quat, quat)


def rotate(quat: Tensor, vector: Tensor) -> Tensor:
    """Rotate vectors by `quat`, as from a body's frame to the world frame."""
    axis = quat[..., 1:]
    twice = 2 * cross(axis, vector)
    return vector + quat[..., :1] * twice + cross(axis, twice)


def rotate_inv(quat: Tensor, vector: Tensor) -> Tensor:
    """Rotate vectors by the inverse of `quat`, as from the world frame to a body's frame."""
    return rotate(quat_inv(quat), vector)


def quat_to_rotvec(quat: Tensor) -> Tensor:
    """Convert to rotation vectors: the axis times the angle in radians, by the shortest arc."""
    w, axis = quat[..., :1], quat[..., 1:]
    sine = torch.linalg.vector_norm(axis, dim=-1, keepdim=True).clamp_min(1e-12)
    angle = 2 * torch.atan2(sine, w.abs())
    return axis * torch.copysign(angle / sine, w)


def quat_from_rotvec(rotvec: Tensor) -> Tensor:
    """Convert from (..., 3) rotation vectors: the axis times the angle in radians."""
    half = torch.linalg.vector_norm(rotvec, dim=-1, keepdim=True) / 2
    return torch.cat([half.cos(), rotvec * torch.sinc(half / torch.pi) / 2], -1)


def quat_angle(a: Tensor, b: Tensor) -> Tensor:
    """Return the geodesic angle between two orientations, in [0, π]."""
    between = quat_mul(quat_inv(a), b)
    sine = torch.linalg.vector_norm(between[..., 1:], dim=-1)
    return 2 * torch.atan2(sine, between[..., 0].abs())


def rotation_between(quat: Tensor, goal: Tensor) -> Tensor:
    """Return the rotation vector, in the parent frame, that turns `quat` into `goal`.

    It is exactly zero where the two are equal, so feedback on it adds no rounding noise.
    """
    change = quat_mul(goal - quat, quat_inv(quat))
    return quat_to_rotvec(torch.cat([change[..., :1] + 1, change[..., 1:]], -1))


def quat_from_euler(angles: Tensor) -> Tensor:
    """Convert from (..., 3) roll, pitch and yaw in radians, as Rz(yaw)·Ry(pitch)·Rx(roll)."""
    axes = torch.eye(3, device=angles.device, dtype=angles.dtype)
    half = angles.unsqueeze(-1) / 2
    about_x, about_y, about_z = torch.cat([half.cos(), half.sin() * axes], -1).unbind(-2)
    return quat_mul(quat_mul(about_z, about_y), about_x)


def quat_yaw(quat: Tensor) -> Tensor:
    """Return the heading: the angle of the rotated x axis about z, in radians, in [−π, π]."""
    w, x, y, z = quat.unbind(-1)
    return torch.atan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))
