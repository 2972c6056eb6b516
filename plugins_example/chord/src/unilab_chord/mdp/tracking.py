"""How far the hands and the objects are from the reference, and when that ends an episode."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.linalg import vector_norm

from unilab_chord.limits import OBJECT_ANGLE_LIMIT, OBJECT_LIMIT, WRIST_LIMIT
from unilab_chord.mdp.parts import parts
from unilab_chord.mdp.playback import playback
from unilab_core import ManagerRuntime
from unilab_core.spatial import quat_angle, rotate


def wrist_errors(runtime: ManagerRuntime) -> Tensor:
    """Metres from the recorded wrists, whatever a plan does, (num_envs, hands)."""
    return vector_norm(
        parts(runtime).palms.pos_w - playback(runtime).now.recorded_wrist_pos, dim=-1
    )


def position_errors(runtime: ManagerRuntime) -> Tensor:
    """Metres, (num_envs, bodies)."""
    return vector_norm(parts(runtime).objects.pos_w - playback(runtime).now.object_pos, dim=-1)


def angle_errors(runtime: ManagerRuntime) -> Tensor:
    """Radians, (num_envs, bodies)."""
    return quat_angle(parts(runtime).objects.quat_w, playback(runtime).now.object_quat)


def hinge_errors(runtime: ManagerRuntime) -> Tensor:
    """Radians, (num_envs, 1) for an articulated object."""
    return (parts(runtime).hinge.pos - playback(runtime).now.hinge_pos).abs()


def point_errors(runtime: ManagerRuntime, points_b: Tensor) -> Tensor:
    """How far ([bodies,] points, 3) are from their reference places, (num_envs, bodies, points)."""
    objects, now = parts(runtime).objects, playback(runtime).now
    poses = torch.stack([objects.quat_w, now.object_quat]).unsqueeze(3)
    actual, wanted = rotate(poses, torch.eye(3, device=runtime.device))
    shift = (objects.pos_w - now.object_pos).unsqueeze(2)
    return vector_norm(shift + points_b @ (actual - wanted), dim=-1)


def axis_points(runtime: ManagerRuntime, distance: float) -> Tensor:
    """Six points, at ± `distance` metres along each axis."""
    axes = distance * torch.eye(3, device=runtime.device)
    return torch.cat([axes, -axes])


def beyond(
    runtime: ManagerRuntime, errors: Callable[[ManagerRuntime], Tensor], limit: float
) -> Tensor:
    return (errors(runtime) > limit).any(1)


def failures(hinge_limit: float | None) -> dict[str, dict[str, Any]]:
    """The parameters of `beyond` for each way to fail."""
    ways = {
        "wrist_strayed": (wrist_errors, WRIST_LIMIT),
        "object_strayed": (position_errors, OBJECT_LIMIT),
        "object_turned": (angle_errors, OBJECT_ANGLE_LIMIT),
        "hinge_strayed": (hinge_errors, hinge_limit),
    }
    return {
        name: {"errors": errors, "limit": limit} for name, (errors, limit) in ways.items() if limit
    }


def reference_ended(runtime: ManagerRuntime) -> Tensor:
    return playback(runtime).frame == playback(runtime).last_frame
