"""Reward terms, each (num_envs,)."""

from collections.abc import Callable

from torch import Tensor
from torch.linalg import vector_norm

from unilab_chord.control.failures import position_errors
from unilab_chord.mdp.contacts import Grasp
from unilab_chord.mdp.following import OffsetAction
from unilab_chord.mdp.observations import finger_goal
from unilab_chord.mdp.parts import Parts
from unilab_chord.mdp.playback import Playback
from unilab_chord.mdp.tracking import axis_points, point_errors
from unilab_core import TermContext, mdp

_KEYPOINT_SCALE, _POSITION_SCALE = 0.1, 0.04


def object_keypoints(runtime: TermContext, parts: Parts, playback: Playback) -> Tensor:
    """The points are a metre out, so 0.1 rad costs about as much as 8 cm."""
    errors = point_errors(parts, playback, axis_points(1.0, runtime.device))
    return (errors / -_KEYPOINT_SCALE).exp().mean((1, 2))


def object_position(runtime: TermContext, parts: Parts, playback: Playback) -> Tensor:
    """Not in the published task, whose keypoints let a few centimetres go for a better angle."""
    return (position_errors(parts.tracked, playback.recorded) / -_POSITION_SCALE).exp().mean(1)


def hand_keypoints(runtime: TermContext, parts: Parts, playback: Playback) -> Tensor:
    error = parts.keypoints.pos_w - playback.now.hand_keypoints
    return (vector_norm(error, dim=-1) / -_KEYPOINT_SCALE).exp().mean(1)


def finger_joints(runtime: TermContext, parts: Parts, playback: Playback) -> Tensor:
    errors = finger_goal(runtime, parts, playback).unflatten(1, (parts.hands, -1))
    return (-vector_norm(errors, dim=-1)).exp().mean(1)


def wrench_support(runtime: TermContext, grasp: Grasp) -> Tensor:
    return grasp.scores.support


def missed_contact(runtime: TermContext, grasp: Grasp) -> Tensor:
    return grasp.scores.missed


def unintended_contact(runtime: TermContext, grasp: Grasp) -> Tensor:
    return grasp.scores.unintended


def action_rate(runtime: TermContext, residual: OffsetAction) -> Tensor:
    return (residual.stretched - residual.previous).square().sum((1, 2))


def action_size(runtime: TermContext, residual: OffsetAction) -> Tensor:
    return residual.stretched.square().sum((1, 2))


def log_contributions(runtime: TermContext) -> dict[str, Tensor]:
    """Each term as it enters the reward, and their sum with and without the termination's."""
    rewards = runtime.rewards
    weighted = runtime.step_dt * rewards.weights.unsqueeze(1) * rewards.values
    shares = dict(zip(rewards.names, weighted, strict=True))
    shares["total"] = weighted.sum(0)
    shares["dense"] = shares["total"] - shares["termination"]
    return {f"ChordReward/{name}": value for name, value in shares.items()}


TERMS: dict[str, Callable[..., Tensor]] = {
    "object_keypoints": object_keypoints,
    "object_position": object_position,
    "hand_keypoints": hand_keypoints,
    "finger_joints": finger_joints,
    "wrench_support": wrench_support,
    "missed_contact": missed_contact,
    "unintended_contact": unintended_contact,
    "termination": mdp.terminated,
    "action_rate": action_rate,
    "action_size": action_size,
}
