"""How far the hands and the object are from the reference, and when that ends an episode."""

import torch
from torch import Tensor
from torch.linalg import vector_norm

from unilab_chord.hands.rig import PALMS
from unilab_chord.mdp.playback import playback
from unilab_core import ManagerRuntime
from unilab_core.spatial import quat_angle, rotate

WRIST_LIMIT, OBJECT_LIMIT, OBJECT_ANGLE_LIMIT = 0.15, 0.10, 0.5


def object_point_errors(runtime: ManagerRuntime, points_b: Tensor) -> Tensor:
    """How far (points, 3) of the object are from their reference places, (num_envs, points)."""
    root, now = runtime.scene["object"].root, playback(runtime).now
    poses = torch.stack([root.quat_w, now.object_quat]).unsqueeze(2)
    actual, wanted = rotate(poses, torch.eye(3, device=runtime.device))
    shift = (root.pos_w - now.object_pos).unsqueeze(1)
    return vector_norm(shift + points_b @ (actual - wanted), dim=-1)


def axis_points(runtime: ManagerRuntime, distance: float) -> Tensor:
    """Six points, at ± `distance` metres along each axis."""
    axes = distance * torch.eye(3, device=runtime.device)
    return torch.cat([axes, -axes])


def wrist_strayed(runtime: ManagerRuntime) -> Tensor:
    error = runtime.scene["hands"].bodies(PALMS).pos_w - playback(runtime).now.wrist_pos
    return (vector_norm(error, dim=-1) > WRIST_LIMIT).any(1)


def object_strayed(runtime: ManagerRuntime) -> Tensor:
    error = runtime.scene["object"].root.pos_w - playback(runtime).now.object_pos
    return vector_norm(error, dim=-1) > OBJECT_LIMIT


def object_turned(runtime: ManagerRuntime) -> Tensor:
    angle = quat_angle(runtime.scene["object"].root.quat_w, playback(runtime).now.object_quat)
    return angle > OBJECT_ANGLE_LIMIT


def reference_ended(runtime: ManagerRuntime) -> Tensor:
    return playback(runtime).frame == playback(runtime).last_frame


FAILURES = (wrist_strayed, object_strayed, object_turned)
