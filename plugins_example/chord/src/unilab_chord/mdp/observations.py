"""Observation terms. Hands are ordered right, left, except in `contacts_b`."""

import torch
from torch import Tensor

from unilab_chord.mdp.contacts import contacts_in
from unilab_chord.mdp.following import OffsetAction
from unilab_chord.mdp.parts import Parts
from unilab_chord.mdp.playback import Playback
from unilab_core import TermContext
from unilab_core.spatial import quat_canonical, quat_inv, quat_mul, rotate_inv

_YOUNG_STEPS = 20


def wrist_pos(runtime: TermContext, parts: Parts) -> Tensor:
    return parts.palms.pos_w


def wrist_quat(runtime: TermContext, parts: Parts) -> Tensor:
    return quat_canonical(parts.palms.quat_w)


def wrist_vel_b(runtime: TermContext, parts: Parts) -> Tensor:
    """Per hand, the linear velocity of the palm's centre of mass, then its angular velocity."""
    velocities_w = parts.palms.com_vel_w.unflatten(2, (2, 3))  # (num_envs, hands, 2, 3)
    return rotate_inv(parts.palms.quat_w.unsqueeze(2), velocities_w)


def arm_pos(runtime: TermContext, parts: Parts) -> Tensor:
    return parts.wrists.joint_pos


def finger_pos(runtime: TermContext, parts: Parts) -> Tensor:
    """Each joint's range mapped to [-1, 1]."""
    fingers = parts.fingers
    lower, upper = fingers.nominal_limits.T
    return (fingers.pos - lower) * (2 / (upper - lower)) - 1


def finger_vel(runtime: TermContext, parts: Parts) -> Tensor:
    return parts.fingers.vel


def object_pos(runtime: TermContext, parts: Parts) -> Tensor:
    return parts.objects.pos_w


def object_quat(runtime: TermContext, parts: Parts) -> Tensor:
    return parts.objects.quat_w


def wrist_goal_b(runtime: TermContext, parts: Parts, playback: Playback) -> Tensor:
    """Per hand, the offset and then the turn to the reference's wrist."""
    palms, now = parts.palms, playback.now
    offset, turn = _goal_b(palms.pos_w, quat_canonical(palms.quat_w), now.wrist_pos, now.wrist_quat)
    return torch.cat([offset, turn], -1)


def finger_goal(runtime: TermContext, parts: Parts, playback: Playback) -> Tensor:
    return playback.now.finger_pos.flatten(1) - parts.fingers.pos


def object_goal_b(runtime: TermContext, parts: Parts, playback: Playback) -> Tensor:
    """Every body's offset, then every body's turn."""
    objects, now = parts.objects, playback.now
    offset, turn = _goal_b(objects.pos_w, objects.quat_w, now.object_pos, now.object_quat)
    return torch.cat([offset.flatten(1), turn.flatten(1)], 1)


def last_action(runtime: TermContext, residual: OffsetAction) -> Tensor:
    return residual.stretched


def last_targets(runtime: TermContext, residual: OffsetAction) -> Tensor:
    return residual.targets


def contacts_b(runtime: TermContext, parts: Parts) -> Tensor:
    """Left points, left directions, right points, right directions, each in its palm's frame."""
    palms = parts.palms
    points, directions = contacts_in(parts, palms.pos_w.unsqueeze(2), palms.quat_w.unsqueeze(2))
    right_first = torch.stack([points, directions], 2)  # (num_envs, hands, 2, bodies, links, 3)
    return right_first.flip(1)


def progress(runtime: TermContext, playback: Playback) -> Tensor:
    """The applied and the curriculum's assistance, the episode's age, and the reference's phase."""
    applied = playback.assist
    scheduled = torch.full_like(applied, playback.stage.assist)
    age = (playback.age / _YOUNG_STEPS).clamp_max(1)
    phase = playback.frame / playback.last_frame
    return torch.stack([applied, scheduled, age, phase], 1)


def object_vel_w(runtime: TermContext, parts: Parts) -> Tensor:
    return parts.objects.com_vel_w


def _goal_b(
    pos: Tensor, quat: Tensor, goal_pos: Tensor, goal_quat: Tensor
) -> tuple[Tensor, Tensor]:
    """The offset, (..., 3), and the turn, (..., 4), from a pose to its goal, in its own frame."""
    offset = rotate_inv(quat, goal_pos - pos)
    turn = quat_mul(quat_inv(quat), quat_canonical(goal_quat))
    return offset, turn


ACTOR = (
    wrist_pos,
    wrist_quat,
    wrist_vel_b,
    finger_pos,
    finger_vel,
    object_pos,
    object_quat,
    wrist_goal_b,
    finger_goal,
    object_goal_b,
    last_action,
    last_targets,
    contacts_b,
)
CRITIC_CONTEXT = (progress, object_vel_w)
