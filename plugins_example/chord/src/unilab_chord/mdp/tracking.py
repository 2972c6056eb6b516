"""How far the hands and the objects are from the reference, and when that ends an episode."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.linalg import vector_norm

from unilab_chord.limits import OBJECT_ANGLE_LIMIT, OBJECT_LIMIT, WRIST_LIMIT
from unilab_chord.mdp.parts import Parts
from unilab_chord.mdp.playback import Playback
from unilab_core import TermContext
from unilab_core.spatial import quat_angle, rotate


def wrist_errors(parts: Parts, playback: Playback) -> Tensor:
    """Metres from the recorded wrists, whatever a plan does, (num_envs, hands)."""
    return vector_norm(parts.palms.pos_w - playback.now.recorded_wrist_pos, dim=-1)


def position_errors(parts: Parts, playback: Playback) -> Tensor:
    """Metres, (num_envs, bodies)."""
    return vector_norm(parts.objects.pos_w - playback.now.object_pos, dim=-1)


def angle_errors(parts: Parts, playback: Playback) -> Tensor:
    """Radians, (num_envs, bodies)."""
    return quat_angle(parts.objects.quat_w, playback.now.object_quat)


def hinge_errors(parts: Parts, playback: Playback) -> Tensor:
    """Radians, (num_envs, 1) for an articulated object."""
    return (parts.hinge.pos - playback.now.hinge_pos).abs()


def point_errors(parts: Parts, playback: Playback, points_b: Tensor) -> Tensor:
    """How far ([num_envs, bodies,] points, 3) are from their places, (num_envs, bodies, points)."""
    objects, now = parts.objects, playback.now
    quats = torch.stack([objects.quat_w, now.object_quat])  # (2, num_envs, bodies, 4)
    # Row i is a body's axis i in the world: (num_envs, bodies, 3, 3) each.
    axes_w, wanted_axes_w = rotate(quats.unsqueeze(3), torch.eye(3, device=quats.device))
    from_shift = (objects.pos_w - now.object_pos).unsqueeze(2)  # (num_envs, bodies, 1, 3)
    from_turn = points_b @ (axes_w - wanted_axes_w)  # (num_envs, bodies, points, 3)
    return vector_norm(from_shift + from_turn, dim=-1)


def axis_points(distance: float, device: torch.device) -> Tensor:
    """Six points, at ± `distance` metres along each axis."""
    axes = distance * torch.eye(3, device=device)
    return torch.cat([axes, -axes])


@dataclass(frozen=True)
class Failure:
    """One way to fail: any of `errors`, (num_envs, ·), is above `limit`."""

    errors: Callable[[Parts, Playback], Tensor]
    limit: float


def failures(hinge_limit: float | None) -> dict[str, Failure]:
    """Each way to fail, by name. With no `hinge_limit`, a hinge's angle is not one."""
    ways = {
        "wrist_strayed": Failure(wrist_errors, WRIST_LIMIT),
        "object_strayed": Failure(position_errors, OBJECT_LIMIT),
        "object_turned": Failure(angle_errors, OBJECT_ANGLE_LIMIT),
    }
    if hinge_limit:
        ways["hinge_strayed"] = Failure(hinge_errors, hinge_limit)
    return ways


def failed(runtime: TermContext, parts: Parts, playback: Playback, way: Failure) -> Tensor:
    return (way.errors(parts, playback) > way.limit).any(1)


def reference_ended(runtime: TermContext, playback: Playback) -> Tensor:
    return playback.frame == playback.last_frame
