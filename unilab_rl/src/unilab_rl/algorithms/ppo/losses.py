"""PPO's arithmetic. Distributions are Gaussians with a deviation for each action."""

import math

import torch
from torch import Tensor

_RATE_FACTOR, _LEAST_RATE, _MOST_RATE = 1.5, 1e-5, 1e-2


def advantages(
    reward: Tensor,
    value: Tensor,
    final_value: Tensor,
    terminated: Tensor,
    ended: Tensor,
    gamma: float,
    gae_lambda: float,
) -> Tensor:
    """Generalised advantage estimates. All tensors are (steps, worlds).

    `final_value` is that of what each step led to before any reset, so an episode that timed out
    is bootstrapped from where it stopped.
    """
    estimates = reward + gamma * final_value * ~terminated - value
    carried = gamma * gae_lambda * ~ended
    for step in reversed(range(len(estimates) - 1)):
        estimates[step].addcmul_(carried[step], estimates[step + 1])
    return estimates


def log_density(action: Tensor, mean: Tensor, log_std: Tensor) -> Tensor:
    """Of each row of `action`, (..., actions)."""
    deviations = (action - mean) * (-log_std).exp()
    constant = log_std.sum() + len(log_std) * math.log(2 * math.pi) / 2
    return -deviations.square().sum(-1) / 2 - constant


def entropy(log_std: Tensor) -> Tensor:
    return log_std.sum() + len(log_std) * math.log(2 * math.pi * math.e) / 2


def mean_kl(old_mean: Tensor, old_log_std: Tensor, mean: Tensor, log_std: Tensor) -> Tensor:
    """KL(old ‖ new), averaged over the rows of the means."""
    moved = (mean - old_mean).square().flatten(0, -2).mean(0)
    spread = ((2 * old_log_std).exp() + moved) * (-2 * log_std).exp()
    return (log_std - old_log_std + (spread - 1) / 2).sum()


def surrogate_loss(log_ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    ratio = log_ratio.exp()
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage).mean()


def value_loss(value: Tensor, old_value: Tensor, target: Tensor, clip: float | None) -> Tensor:
    error = (value - target).square()
    if clip is None:
        return error.mean()
    held = old_value + (value - old_value).clamp(-clip, clip)
    return torch.maximum(error, (held - target).square()).mean()


def adapted_rate(rate: Tensor, kl: Tensor, target_kl: float) -> Tensor:
    """Slower above twice the target, and faster below half of it."""
    slower = (rate / _RATE_FACTOR).clamp_min(_LEAST_RATE).minimum(rate)
    faster = (rate * _RATE_FACTOR).clamp_max(_MOST_RATE).maximum(rate)
    return torch.where(kl > 2 * target_kl, slower, torch.where(kl < target_kl / 2, faster, rate))
