"""Rewards, failures and scores: how far the robot is from the goal."""

import torch
from torch import Tensor

from unilab_core import TermContext
from unilab_core.spatial import quat_angle
from unilab_humanoid.playback import Playback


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


def anchor_height_lost(runtime: TermContext, playback: Playback, metres: float) -> Tensor:
    return _global_offsets(playback)[:, playback.anchor, 2].abs() > metres


def anchor_tilt_lost(runtime: TermContext, playback: Playback, difference: float) -> Tensor:
    """Whether the cosines of the anchor's and the goal's tilts differ by more than that."""
    wanted, actual = (1 - 2 * quat[:, 1:3].square().sum(1) for quat in _anchor_quats(playback))
    return (wanted - actual).abs() > difference


def extremity_height_lost(runtime: TermContext, playback: Playback, metres: float) -> Tensor:
    return (_global_offsets(playback)[:, playback.extremities, 2].abs() > metres).any(1)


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
