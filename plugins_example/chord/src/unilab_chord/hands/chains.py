"""The kinematics of arms that carry hands, for many worlds at once.

The planner and the task turn a wrist's target into joint targets with this one solver.
"""

from typing import NamedTuple, Self

import mujoco
import numpy as np
import torch
from torch import Tensor

from unilab_core import mdp
from unilab_core.spatial import cross, quat_from_rotvec, quat_mul, rotate

LEVER, DAMPING, MOST_TURN, ITERATIONS = 0.2, 0.02, 0.1, 2
"""Metres that a radian of the wrist's error counts for; the damping of least squares; the most
that a joint turns in one iteration; and the iterations in a control step.
"""


class Chains(NamedTuple):
    """Arms of A hinges, as they stand with every angle at 0. Leading axes broadcast."""

    axes: Tensor
    """In the world, (..., A, 3)."""
    anchors: Tensor
    """A point on each axis, (..., A, 3)."""
    palm: Tensor
    """The palm's pose as a matrix, (..., 4, 4)."""
    twists: Tensor
    """The generator of each joint's turn, (..., A, 4, 4)."""
    limits: Tensor
    """(2, A). A joint that has none gets infinite ones."""

    @classmethod
    def of(cls, model: mujoco.MjModel, joints: np.ndarray, palms: np.ndarray) -> Self:
        """From the IDs of (H, A) joints, and of the (H,) bodies that they carry."""
        data = mujoco.MjData(model)
        data.qpos[model.jnt_qposadr[joints]] = 0
        mujoco.mj_kinematics(model, data)
        palm = np.tile(np.eye(4), (len(palms), 1, 1))
        palm[:, :3, :3], palm[:, :3, 3] = data.xmat[palms].reshape(-1, 3, 3), data.xpos[palms]
        axes, anchors = data.xaxis[joints], data.xanchor[joints]
        twists = np.zeros((*joints.shape, 4, 4))
        twists[..., :3, :3] = np.cross(np.eye(3), axes[..., None, :])
        twists[..., :3, 3] = np.cross(anchors, axes)
        own = joints[0]
        limits = np.where(model.jnt_limited[own], model.jnt_range[own].T, [[-np.inf], [np.inf]])
        parts = axes, anchors, palm, twists, limits
        return cls(*(torch.tensor(part).float() for part in parts))

    def to(self, device: torch.device) -> "Chains":
        return Chains(*(part.to(device) for part in self))

    def only(self, hand: int) -> "Chains":
        return Chains(
            self.axes[hand], self.anchors[hand], self.palm[hand], self.twists[hand], self.limits
        )

    def forward(self, angles: Tensor) -> tuple[Tensor, Tensor]:
        """The palm's pose, (..., 4, 4), and its Jacobian in the world, (..., 6, A)."""
        turn, twists = angles[..., None, None], self.twists
        identity = torch.eye(4, device=angles.device)
        # Rodrigues' formula holds for a turn about any line.
        each = identity + turn.sin() * twists + (1 - turn.cos()) * (twists @ twists)
        carried = [each[..., 0, :, :]]
        for later in each.unbind(-3)[1:]:
            carried.append(carried[-1] @ later)
        links, palm = torch.stack(carried, -3), carried[-1] @ self.palm
        axes, anchors = (_turned(links, vectors) for vectors in (self.axes, self.anchors))
        levers = palm[..., None, :3, 3] - anchors - links[..., :3, 3]
        return palm, torch.cat([cross(axes, levers), axes], -1).mT

    def errors(self, palm: Tensor, pos: Tensor, quat: Tensor) -> Tensor:
        """The shift, then the turn, in the world, from a pose that `forward` gave, (..., 6)."""
        axes = palm[..., :3, :3].mT
        wanted = rotate(quat.unsqueeze(-2), torch.eye(3, device=quat.device))
        sine = cross(axes, wanted).sum(-2) / 2
        cosine = ((axes * wanted).sum((-1, -2)).unsqueeze(-1) - 1) / 2
        length = torch.linalg.vector_norm(sine, dim=-1, keepdim=True).clamp_min(1e-9)
        return torch.cat(
            [pos - palm[..., :3, 3], sine * (torch.atan2(length, cosine) / length)], -1
        )

    def follow(
        self, angles: Tensor, pos: Tensor, quat: Tensor, iterations: int = ITERATIONS
    ) -> Tensor:
        """Angles within the limits that bring the palm from `angles` towards a pose."""
        weights = torch.tensor([1.0] * 3 + [LEVER] * 3, device=angles.device)
        for _ in range(iterations):
            palm, jacobian = self.forward(angles)
            rows, errors = weights[:, None] * jacobian, weights * self.errors(palm, pos, quat)
            lower, upper = self.limits.unsqueeze(1) - angles.flatten(0, -2)
            step = mdp.joint_step(rows.flatten(0, -3), errors.flatten(0, -2), lower, upper, DAMPING)
            share = MOST_TURN / step.abs().amax(1, keepdim=True).clamp_min(MOST_TURN)
            angles = (angles + (share * step).view_as(angles)).clamp(*self.limits)
        return angles


def led(pos: Tensor, quat: Tensor, velocity: Tensor, seconds: float) -> tuple[Tensor, Tensor]:
    """A pose, `seconds` on at a velocity: linear in the world, then angular in its own frame."""
    shift, turn = (seconds * velocity).split(3, -1)
    return pos + shift, quat_mul(quat, quat_from_rotvec(turn))


def _turned(poses: Tensor, vectors: Tensor) -> Tensor:
    return (poses[..., :3, :3] @ vectors.unsqueeze(-1)).squeeze(-1)
