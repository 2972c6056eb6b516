"""Reward terms, each (num_envs,)."""

from torch import Tensor
from torch.linalg import vector_norm

from unilab_chord.mdp.observations import finger_goal
from unilab_chord.mdp.parts import parts
from unilab_chord.mdp.playback import playback
from unilab_chord.mdp.residual import residual
from unilab_chord.mdp.tracking import axis_points, point_errors, position_errors
from unilab_core import ManagerRuntime, mdp

_KEYPOINT_SCALE, _POSITION_SCALE = 0.1, 0.04


def object_keypoints(runtime: ManagerRuntime) -> Tensor:
    """The points are a metre out, so 0.1 rad costs about as much as 8 cm."""
    errors = point_errors(runtime, axis_points(runtime, 1.0))
    return (errors / -_KEYPOINT_SCALE).exp().mean((1, 2))


def object_position(runtime: ManagerRuntime) -> Tensor:
    """Not in the published task, whose keypoints let a few centimetres go for a better angle."""
    return (position_errors(runtime) / -_POSITION_SCALE).exp().mean(1)


def hand_keypoints(runtime: ManagerRuntime) -> Tensor:
    error = parts(runtime).keypoints.pos_w - playback(runtime).now.hand_keypoints
    return (vector_norm(error, dim=-1) / -_KEYPOINT_SCALE).exp().mean(1)


def finger_joints(runtime: ManagerRuntime) -> Tensor:
    errors = finger_goal(runtime).unflatten(1, (parts(runtime).hands, -1))
    return (-vector_norm(errors, dim=-1)).exp().mean(1)


def wrench_support(runtime: ManagerRuntime) -> Tensor:
    return runtime.commands["grasp"].scores.support


def missed_contact(runtime: ManagerRuntime) -> Tensor:
    return runtime.commands["grasp"].scores.missed


def unintended_contact(runtime: ManagerRuntime) -> Tensor:
    return runtime.commands["grasp"].scores.unintended


def action_rate(runtime: ManagerRuntime) -> Tensor:
    return (residual(runtime).stretched - residual(runtime).previous).square().sum((1, 2))


def action_size(runtime: ManagerRuntime) -> Tensor:
    return residual(runtime).stretched.square().sum((1, 2))


def log_contributions(runtime: ManagerRuntime) -> dict[str, Tensor]:
    """Each term as it enters the reward, and their sum with and without the termination's."""
    rewards = runtime.rewards
    weighted = runtime.step_dt * rewards.weights.unsqueeze(1) * rewards.values
    shares = dict(zip(rewards.names, weighted, strict=True))
    shares["total"] = weighted.sum(0)
    shares["dense"] = shares["total"] - shares["termination"]
    return {f"ChordReward/{name}": value for name, value in shares.items()}


TERMS = {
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
