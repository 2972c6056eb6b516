"""Rewards, failures and scores: how far the robot is from the goal."""

import torch
from torch import Tensor

from unilab_core import TermContext
from unilab_core.spatial import quat_angle
from unilab_humanoid.playback import Playback

# The time constant of an inverted pendulum that is 0.7 m long.
_FALL_SECONDS = 0.27
# A hand or foot that is this much higher than another counts 1/e as much as a support.
_SUPPORT_HEIGHT = 0.1


def anchor_pos(runtime: TermContext, playback: Playback, std: float) -> Tensor:
    return _closeness(_global_offsets(playback)[:, playback.anchor, None].norm(dim=-1), std)


def anchor_orientation(runtime: TermContext, playback: Playback, std: float) -> Tensor:
    return _closeness(quat_angle(*_anchor_quats(playback))[:, None], std)


def body_pos(runtime: TermContext, playback: Playback, std: float) -> Tensor:
    return _closeness(_relative_distances(playback), std)


def body_orientation(runtime: TermContext, playback: Playback, std: float) -> Tensor:
    angles = quat_angle(playback.anchored_goal()[1], playback.bodies.quat_w)
    return _closeness(angles[:, playback.scored], std)


def body_lin_vel(runtime: TermContext, playback: Playback, std: float) -> Tensor:
    return _closeness(_velocity_errors(playback)[..., :3].norm(dim=-1), std)


def body_ang_vel(runtime: TermContext, playback: Playback, std: float) -> Tensor:
    return _closeness(_velocity_errors(playback)[..., 3:].norm(dim=-1), std)


def balance(runtime: TermContext, playback: Playback, std: float) -> Tensor:
    return torch.exp(-balance_error_w(playback).norm(dim=-1) / std)


def balance_error_w(playback: Playback) -> Tensor:
    """How far the capture point is from its place over the supports, in metres, (num_envs, 2).

    That point is where the body's mass will come to rest unless it steps. It moves at once when a
    foot pushes, while the pose shows the same mistake only half a second later.
    """
    pos = playback.anchored_goal()[0]
    offsets = (playback.bodies.pos_w - pos)[..., :2]
    heading_for = offsets[:, playback.scored] + _FALL_SECONDS * _velocity_errors(playback)[..., :2]
    support = (-pos[:, playback.extremities, 2:] / _SUPPORT_HEIGHT).softmax(1)
    return heading_for.mean(1) - (support * offsets[:, playback.extremities]).sum(1)


def anchor_height_lost(runtime: TermContext, playback: Playback, metres: float) -> Tensor:
    return _global_offsets(playback)[:, playback.anchor, 2].abs() > metres


def anchor_tilt_lost(runtime: TermContext, playback: Playback, difference: float) -> Tensor:
    """Whether the cosines of the anchor's and the goal's tilts differ by more than that."""
    wanted, actual = (1 - 2 * quat[:, 1:3].square().sum(1) for quat in _anchor_quats(playback))
    return (wanted - actual).abs() > difference


def extremity_height_lost(runtime: TermContext, playback: Playback, metres: float) -> Tensor:
    return (_global_offsets(playback)[:, playback.extremities, 2].abs() > metres).any(1)


def balance_lost(runtime: TermContext, playback: Playback, metres: float) -> Tensor:
    return balance_error_w(playback).norm(dim=-1) > metres


def anchor_orientation_lost(runtime: TermContext, playback: Playback, radians: float) -> Tensor:
    return quat_angle(*_anchor_quats(playback)) > radians


def finished(runtime: TermContext, playback: Playback) -> Tensor:
    return playback.goal == playback.last_frame


def succeeded(runtime: TermContext, playback: Playback) -> Tensor:
    return finished(runtime, playback) & ~runtime.terminations.terminated


def progress(runtime: TermContext, playback: Playback) -> Tensor:
    """The share of the clip that lies behind."""
    return playback.goal / playback.last_frame


def global_error_cm(runtime: TermContext, playback: Playback) -> Tensor:
    """The bodies' mean distance from where they were recorded."""
    return 100 * _global_offsets(playback)[:, playback.scored].norm(dim=-1).mean(1)


def relative_error_cm(runtime: TermContext, playback: Playback) -> Tensor:
    """The same, once the anchor's drift along the floor and in heading is taken out."""
    return 100 * _relative_distances(playback).mean(1)


def _closeness(errors: Tensor, std: float) -> Tensor:
    """From (num_envs, bodies) errors to 1 where there are none, and towards 0."""
    return torch.exp(-errors.square().mean(1) / std**2)


def _global_offsets(playback: Playback) -> Tensor:
    return playback.bodies.pos_w - playback.reference.body_pos[playback.goal]


def _relative_distances(playback: Playback) -> Tensor:
    return (playback.bodies.pos_w - playback.anchored_goal()[0])[:, playback.scored].norm(dim=-1)


def _anchor_quats(playback: Playback) -> tuple[Tensor, Tensor]:
    wanted = playback.reference.body_quat[playback.goal]
    return wanted[:, playback.anchor], playback.bodies.quat_w[:, playback.anchor]


def _velocity_errors(playback: Playback) -> Tensor:
    errors = playback.bodies.com_vel_w - playback.reference.body_vel[playback.goal]
    return errors[:, playback.scored]
