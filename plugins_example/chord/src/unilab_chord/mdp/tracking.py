"""How far the objects are from the reference, and when that ends an episode."""

import torch
from torch import Tensor
from torch.linalg import vector_norm

from unilab_chord.control.failures import Failure
from unilab_chord.mdp.parts import Parts
from unilab_chord.mdp.playback import Playback
from unilab_core import TermContext
from unilab_core.spatial import rotate


def point_errors(parts: Parts, playback: Playback, points_b: Tensor) -> Tensor:
    """How far ([num_envs, bodies,] points, 3) are from their places, (num_envs, bodies, points)."""
    return pose_errors(parts.objects.pos_w, parts.objects.quat_w, playback, points_b)


def pose_errors(pos_w: Tensor, quat_w: Tensor, playback: Playback, points_b: Tensor) -> Tensor:
    """As `point_errors`, if the bodies had these poses."""
    now = playback.now
    quats = torch.stack([quat_w, now.object_quat])  # (2, num_envs, bodies, 4)
    # Row i is a body's axis i in the world: (num_envs, bodies, 3, 3) each.
    axes_w, wanted_axes_w = rotate(quats.unsqueeze(3), torch.eye(3, device=quats.device))
    from_shift = (pos_w - now.object_pos).unsqueeze(2)  # (num_envs, bodies, 1, 3)
    from_turn = points_b @ (axes_w - wanted_axes_w)  # (num_envs, bodies, points, 3)
    return vector_norm(from_shift + from_turn, dim=-1)


def axis_points(distance: float, device: torch.device) -> Tensor:
    """Six points, at ± `distance` metres along each axis."""
    axes = distance * torch.eye(3, device=device)
    return torch.cat([axes, -axes])


def failed(runtime: TermContext, parts: Parts, playback: Playback, way: Failure) -> Tensor:
    return way(parts.tracked, playback.recorded)


def reference_ended(runtime: TermContext, playback: Playback) -> Tensor:
    return playback.frame == playback.last_frame
