"""Observation terms, and the groups that they form. A function's name is its term's name.

Hands are ordered right, left, except in `contacts_b`. Shapes leave out the first axis, the env.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.linalg import vector_norm

from unilab_chord.mdp import relative
from unilab_chord.mdp.actions import OffsetAction
from unilab_chord.mdp.playback import ClipPlayback, SceneParts
from unilab_chord.mdp.tracking import (
    ObjectTracker,
    in_hand_pose_error,
    object_pose_error,
    root_velocity_error,
    wrist_pose_error,
)
from unilab_chord.settings import ChordSettings
from unilab_core import TermContext
from unilab_core.managers import ObservationGroup, ObservationTerm
from unilab_core.spatial import quat_canonical, quat_inv, quat_mul, rotate_inv

_AGE_SCALE = 20
_LENGTH_SCALE, _ANGLE_SCALE, _CLIP = 0.02, 0.2, 5.0
"""The `grasp` interface counts in these metres and radians, up to this many."""
_DRIFT_SECONDS = 0.1


def observation_groups(cfg: ChordSettings, has_hinge: bool) -> dict[str, ObservationGroup]:
    """Return the actor's and the critic's groups and, with `task.tracker`, a student's."""

    def terms(*functions: Callable[..., Tensor]) -> dict[str, ObservationTerm]:
        return {function.__name__: ObservationTerm(function) for function in functions}

    critic = terms(progress, object_vel_w)
    student = terms(tracked_error, wrist_error, finger_goal, last_action, offset, planned_grasp)
    if cfg.interface == "relative":
        actor = terms(relative.fingertip_error, relative.palm_error, relative.body_error)
        actor |= terms(relative.body_drift, relative.wrist_load, relative.digit_give)
        actor |= terms(relative.link_forces, relative.plan_correction, offset, planned_grasp)
        if has_hinge:
            actor |= terms(relative.hinge_error)
        if cfg.references is None:  # Among many clips, a place in one means nothing.
            actor |= terms(relative.phase)
            student |= terms(relative.phase)
        critic = terms(relative.dynamics)
    elif cfg.interface == "joints":
        actor = terms(wrist_pos, wrist_quat, wrist_vel_b, finger_pos, finger_vel)
        actor |= terms(object_pos, object_quat, wrist_goal_b, finger_goal, object_goal_b)
        actor |= terms(last_action, last_targets, contacts_b)
        if cfg.arm:
            actor |= terms(arm_pos)
    else:
        grasp = terms(correction, last_action, planned_grasp)
        actor = terms(object_error, slip, object_drift, wrist_sag, wrist_leeway, finger_give)
        actor |= grasp | terms(grip)
        student = terms(tracked_sizes, wrist_sag, finger_give) | grasp
    groups = {
        "actor": ObservationGroup(actor),
        "critic": ObservationGroup(critic, extends="actor"),
    }
    if cfg.tracker:
        groups["student"] = ObservationGroup(student)
    return groups


# The `joints` interface has the published task's observations.


def wrist_pos(runtime: TermContext, parts: SceneParts) -> Tensor:
    """The palms' positions in the world frame, (H, 3)."""
    return parts.palms.pos_w


def wrist_quat(runtime: TermContext, parts: SceneParts) -> Tensor:
    """The palms' orientations in the world frame, with w ≥ 0, (H, 4)."""
    return quat_canonical(parts.palms.quat_w)


def wrist_vel_b(runtime: TermContext, parts: SceneParts) -> Tensor:
    """The linear and angular velocities of each palm's centre of mass, in its frame, (H, 2, 3)."""
    velocities_w = parts.palms.com_vel_w.unflatten(2, (2, 3))
    return rotate_inv(parts.palms.quat_w.unsqueeze(2), velocities_w)


def finger_pos(runtime: TermContext, parts: SceneParts) -> Tensor:
    """The joints' angles, with each range mapped to [−1, 1], (H × J,)."""
    lower, upper = parts.fingers.nominal_limits.T
    return (parts.fingers.pos - lower) * (2 / (upper - lower)) - 1


def finger_vel(runtime: TermContext, parts: SceneParts) -> Tensor:
    """The joints' velocities, in rad/s, (H × J,)."""
    return parts.fingers.vel


def object_pos(runtime: TermContext, parts: SceneParts) -> Tensor:
    """The bodies' positions in the world frame, (B, 3)."""
    return parts.objects.pos_w


def object_quat(runtime: TermContext, parts: SceneParts) -> Tensor:
    """The bodies' orientations in the world frame, with the simulator's sign, (B, 4)."""
    return parts.objects.quat_w


def wrist_goal_b(runtime: TermContext, parts: SceneParts, playback: ClipPlayback) -> Tensor:
    """Each wrist's goal pose in its palm's frame, (H, 7)."""
    palms, now = parts.palms, playback.now
    goal = _goal_b(palms.pos_w, quat_canonical(palms.quat_w), now.wrist_pos, now.wrist_quat)
    return torch.cat(goal, -1)


def finger_goal(runtime: TermContext, parts: SceneParts, playback: ClipPlayback) -> Tensor:
    """The joints' goals minus their angles, (H × J,)."""
    return playback.now.finger_pos.flatten(1) - parts.fingers.pos


def object_goal_b(runtime: TermContext, parts: SceneParts, playback: ClipPlayback) -> Tensor:
    """The bodies' goals in their own frames: every position, then every quaternion, (7 × B,)."""
    objects, now = parts.objects, playback.now
    pos, quat = _goal_b(objects.pos_w, objects.quat_w, now.object_pos, now.object_quat)
    return torch.cat([pos.flatten(1), quat.flatten(1)], 1)


def last_action(runtime: TermContext, residual: OffsetAction) -> Tensor:
    """The last action, after any nonlinearity, (H, ·)."""
    return residual.stretched


def last_targets(runtime: TermContext, residual: OffsetAction) -> Tensor:
    """The last targets of each wrist's pose and its motors, (H, 7 + M)."""
    return residual.targets


def contacts_b(runtime: TermContext, parts: SceneParts) -> Tensor:
    """The contact points and force directions in each palm's frame, left first, (H, 2, B, ·, 3)."""
    palms = parts.palms
    contacts = parts.contacts_in_frames(palms.pos_w.unsqueeze(2), palms.quat_w.unsqueeze(2))
    return torch.stack(contacts, 2).flip(1)


def arm_pos(runtime: TermContext, parts: SceneParts) -> Tensor:
    """The arms' joint angles, (H, A)."""
    return parts.wrists.joint_pos


def _goal_b(
    pos: Tensor, quat: Tensor, goal_pos: Tensor, goal_quat: Tensor
) -> tuple[Tensor, Tensor]:
    return rotate_inv(quat, goal_pos - pos), quat_mul(quat_inv(quat), quat_canonical(goal_quat))


# Only the critic sees these.


def progress(runtime: TermContext, playback: ClipPlayback) -> Tensor:
    """The applied and the scheduled assistance, the episode's age and the clip's phase, (4,)."""
    applied = playback.assist
    scheduled = torch.full_like(applied, playback.stage.assist)
    age = (playback.age / _AGE_SCALE).clamp_max(1)
    return torch.stack([applied, scheduled, age, playback.frame / playback.last_frame], 1)


def object_vel_w(runtime: TermContext, parts: SceneParts) -> Tensor:
    """The linear and angular velocities of each centre of mass, in the world frame, (B, 6)."""
    return parts.objects.com_vel_w


# The `grasp` interface says how each grasp is faring, but not which clip it is or which way it
# faces. So what is learned on one clip holds for others.


def object_error(runtime: TermContext, parts: SceneParts, playback: ClipPlayback) -> Tensor:
    """The magnitudes of each hand's object's error from the recording, (H, 3)."""
    return _magnitudes(object_pose_error(parts, playback))


def slip(runtime: TermContext, parts: SceneParts, playback: ClipPlayback) -> Tensor:
    """The magnitudes of each object's error from its planned pose in the palm, (H, 3)."""
    return _magnitudes(in_hand_pose_error(parts, playback))


def object_drift(runtime: TermContext, parts: SceneParts, playback: ClipPlayback) -> Tensor:
    """The magnitudes by which each object would leave the plan's motion in 0.1 s, (H, 3)."""
    held = playback.now.held[..., : len(parts.roots)]
    return _magnitudes(_DRIFT_SECONDS * held @ root_velocity_error(parts, playback))


def wrist_sag(runtime: TermContext, parts: SceneParts, playback: ClipPlayback) -> Tensor:
    """The magnitudes of each wrist's error from the plan, (H, 3)."""
    return _magnitudes(wrist_pose_error(parts, playback))


def wrist_leeway(runtime: TermContext, parts: SceneParts, playback: ClipPlayback) -> Tensor:
    """Each wrist's distance from the recording, in units of 0.1 m, (H,). It fails at 1.5."""
    return vector_norm(parts.palms.pos_w - playback.now.recorded_wrist_pos, dim=-1) / 0.1


def finger_give(runtime: TermContext, parts: SceneParts, playback: ClipPlayback) -> Tensor:
    """The norm of the motors' error from the plan, and its part along the squeeze, (H, 2)."""
    errors = parts.motor_errors(playback.now.finger_pos)
    along = (errors * torch.nn.functional.normalize(playback.now.squeeze, dim=-1, eps=1e-3)).sum(-1)
    return (torch.stack([vector_norm(errors, dim=-1), along], -1) / _ANGLE_SCALE).clamp(
        -_CLIP, _CLIP
    )


def correction(runtime: TermContext, residual: OffsetAction) -> Tensor:
    """The magnitudes of the offset that the policy has built up, (H, 3)."""
    return _magnitudes(residual.offset)


def planned_grasp(runtime: TermContext, playback: ClipPlayback) -> Tensor:
    """Whether the plan touches, how far it has lifted, and its squeeze in radians, (H, 3)."""
    now = playback.now
    return torch.stack([now.touching, now.carrying, vector_norm(now.squeeze, dim=-1)], -1)


def grip(runtime: TermContext, parts: SceneParts) -> Tensor:
    """The log of 1 + the contact forces in N, and 5 × the fraction of links that touch, (H, 2)."""
    forces = vector_norm(parts.contacts.force_w, dim=-1).sum(2).unflatten(1, (parts.num_hands, -1))
    return torch.stack([forces.sum(2).log1p(), 5 * (forces > 0).float().mean(2)], -1)


def _magnitudes(pose_error: Tensor) -> Tensor:
    """Return a pose error's scaled distance, upward component and angle, (..., 3)."""
    shift, turn = pose_error[..., :3] / _LENGTH_SCALE, pose_error[..., 3:] / _ANGLE_SCALE
    each = vector_norm(shift, dim=-1), shift[..., 2], vector_norm(turn, dim=-1)
    return torch.stack(each, -1).clamp(-_CLIP, _CLIP)


# A student sees only what a real robot has: encoders, its own actions, a tracker and the plan.


def tracked_error(
    runtime: TermContext, parts: SceneParts, playback: ClipPlayback, tracker: ObjectTracker
) -> Tensor:
    """Each hand's object's pose error from the recording, as the tracker sees it, (H, 6)."""
    return object_pose_error(parts, playback, tracker)


def tracked_sizes(
    runtime: TermContext, parts: SceneParts, playback: ClipPlayback, tracker: ObjectTracker
) -> Tensor:
    """The magnitudes of `tracked_error`, (H, 3)."""
    return _magnitudes(object_pose_error(parts, playback, tracker))


def wrist_error(runtime: TermContext, parts: SceneParts, playback: ClipPlayback) -> Tensor:
    """Each palm's pose error from the plan, which follows from the encoders, (H, 6)."""
    return wrist_pose_error(parts, playback)


def offset(runtime: TermContext, residual: OffsetAction) -> Tensor:
    """The offset that the policy's own actions have built up, (H, ·)."""
    return residual.offset
