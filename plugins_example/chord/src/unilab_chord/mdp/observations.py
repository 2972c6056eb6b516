"""Observation terms. Hands are ordered right, left, except in `contacts`."""

import torch
from torch import Tensor

from unilab_chord.mdp.contacts import contacts_in
from unilab_chord.mdp.parts import parts
from unilab_chord.mdp.playback import playback
from unilab_chord.mdp.residual import residual
from unilab_core import ManagerRuntime
from unilab_core.spatial import quat_canonical, quat_inv, quat_mul, rotate_inv

_YOUNG_STEPS = 20


def wrist_pos(runtime: ManagerRuntime) -> Tensor:
    return parts(runtime).palms.pos_w


def wrist_quat(runtime: ManagerRuntime) -> Tensor:
    return quat_canonical(parts(runtime).palms.quat_w)


def wrist_vel_b(runtime: ManagerRuntime) -> Tensor:
    """Per hand, the linear velocity of the palm's centre of mass, then its angular velocity."""
    palms = parts(runtime).palms
    return rotate_inv(palms.quat_w.unsqueeze(2), palms.com_vel_w.unflatten(2, (2, 3)))


def finger_pos(runtime: ManagerRuntime) -> Tensor:
    """Each joint's range mapped to [-1, 1]."""
    fingers = parts(runtime).fingers
    lower, upper = fingers.limits.T
    return (fingers.pos - lower) * (2 / (upper - lower)) - 1


def finger_vel(runtime: ManagerRuntime) -> Tensor:
    return parts(runtime).fingers.vel


def object_pos(runtime: ManagerRuntime) -> Tensor:
    return parts(runtime).objects.pos_w


def object_quat(runtime: ManagerRuntime) -> Tensor:
    return parts(runtime).objects.quat_w


def wrist_goal_b(runtime: ManagerRuntime) -> Tensor:
    now, quat = playback(runtime).now, wrist_quat(runtime)
    return torch.cat(_goal_b(wrist_pos(runtime), quat, now.wrist_pos, now.wrist_quat), -1)


def finger_goal(runtime: ManagerRuntime) -> Tensor:
    return playback(runtime).now.finger_pos.flatten(1) - parts(runtime).fingers.pos


def object_goal_b(runtime: ManagerRuntime) -> Tensor:
    """Every body's offset, then every body's turn."""
    now = playback(runtime).now
    goals = _goal_b(object_pos(runtime), object_quat(runtime), now.object_pos, now.object_quat)
    return torch.cat([goal.flatten(1) for goal in goals], 1)


def last_action(runtime: ManagerRuntime) -> Tensor:
    return residual(runtime).stretched


def last_targets(runtime: ManagerRuntime) -> Tensor:
    return residual(runtime).targets


def contacts_b(runtime: ManagerRuntime) -> Tensor:
    """Left points, left directions, right points, right directions, each in its palm's frame."""
    palms = parts(runtime).palms
    contacts = contacts_in(runtime, palms.pos_w.unsqueeze(2), palms.quat_w.unsqueeze(2))
    return torch.stack(contacts, 2).flip(1)


def progress(runtime: ManagerRuntime) -> Tensor:
    """The applied and the curriculum's assistance, the episode's age, and the reference's phase."""
    state = playback(runtime)
    applied, age = state.assist, (state.age / _YOUNG_STEPS).clamp_max(1)
    scheduled = torch.full_like(applied, state.stage.assist)
    return torch.stack([applied, scheduled, age, state.frame / state.last_frame], 1)


def object_vel_w(runtime: ManagerRuntime) -> Tensor:
    return parts(runtime).objects.com_vel_w


def _goal_b(pos: Tensor, quat: Tensor, goal_pos: Tensor, goal_quat: Tensor) -> list[Tensor]:
    turn = quat_mul(quat_inv(quat), quat_canonical(goal_quat))
    return [rotate_inv(quat, goal_pos - pos), turn]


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
