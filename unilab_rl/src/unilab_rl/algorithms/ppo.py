"""Proximal policy optimisation (Schulman et al., 2017), with GAE and an adaptive learning rate."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn

from unilab_core import Config, UserError
from unilab_core.errors import notify_once
from unilab_core.masks import select
from unilab_rl.algorithms.mlp import (
    Mlp,
    MlpPolicy,
    MlpPolicyCfg,
    Normalizer,
    Widths,
    mean_and_variance,
)
from unilab_rl.algorithms.optimizers import ClippedAdam
from unilab_rl.algorithms.rollout_buffer import RolloutBuffer, gather
from unilab_rl.config import AlgoCfg
from unilab_rl.contracts import Algorithm, AlgorithmSpec, Clocks, Experience, Ranks, TaskShape
from unilab_rl.policies import load_weights

_DEFAULT_ROLLOUT_STEPS, _MIN_DEFAULT_TRANSITIONS = 24, 2048

_LR_FACTOR, _MIN_LR, _MAX_LR = 1.5, 1e-5, 1e-2

_LOSS_NAMES = ("surrogate", "value", "entropy", "kl")


class ValueCfg(Config):
    """The `algo.critic` section of PPO."""

    hidden: Widths = (128, 128)
    """The widths of the critic's hidden layers. It reads the `critic` group, or else `actor`."""
    normalize_returns: bool = True
    """Whether value targets are normalised (PopArt), so that the rewards' scale does not matter."""
    clip: float | None = Field(default=0.2, gt=0)
    """The clip range of the value loss. None turns value clipping off."""


class PpoCfg(AlgoCfg):
    """The `algo` section of PPO."""

    name: str = "ppo"
    """The algorithm's name, which selects these keys."""
    actor: MlpPolicyCfg = MlpPolicyCfg()
    critic: ValueCfg = ValueCfg()
    rollout_steps: int | None = Field(default=None, ge=1, le=10**7)
    """The steps per env in a rollout. None is 24, or a multiple that gives 2,048 transitions."""
    spread_time_outs: bool = True
    """Whether the first episodes are shortened at random, so that envs do not time out together."""
    epochs: int = Field(default=5, ge=1, le=1000)
    """The number of epochs over each rollout."""
    minibatches: int = Field(default=4, ge=1, le=10**6)
    """The number of minibatches in each epoch."""
    gamma: float = Field(default=0.99, ge=0, le=1)
    """The discount factor γ, per control step."""
    gae_lambda: float = Field(default=0.95, ge=0, le=1)
    """The λ of generalised advantage estimation (GAE)."""
    clip: float = Field(default=0.2, gt=0)
    """PPO's clip range ε, for the probability ratio."""
    entropy_weight: float = Field(default=0.002, ge=0)
    """The coefficient of the entropy bonus."""
    initial_std: float = Field(default=0.5, gt=0, le=100)
    """The initial standard deviation of the Gaussian policy, whose actions span [−1, 1]."""
    learning_rate: float = Field(default=1e-3, gt=0)
    """Adam's initial learning rate."""
    target_kl: float | None = Field(default=0.01, gt=0)
    """The target KL divergence of the adaptive learning rate. None keeps the rate fixed."""
    max_gradient_norm: float = Field(default=1.0, gt=0)
    """The norm to which the actor's gradient, and separately the critic's, is clipped."""

    def rollout_length(self, num_envs: int) -> int:
        """Return the steps per env in a rollout, with the default worked out."""
        multiple = math.ceil(_MIN_DEFAULT_TRANSITIONS / (_DEFAULT_ROLLOUT_STEPS * num_envs))
        return self.rollout_steps or _DEFAULT_ROLLOUT_STEPS * multiple


def gae(
    reward: Tensor,
    value: Tensor,
    final_value: Tensor,
    terminated: Tensor,
    ended: Tensor,
    gamma: float,
    gae_lambda: float,
) -> Tensor:
    """Return the generalised advantage estimates Â(t) = δ(t) + γλ·Â(t + 1), (steps, num_envs).

    `final_value` is the value of the observation that each step led to before any reset, so an
    episode that timed out is bootstrapped from where it stopped.
    """
    advantage = reward + gamma * final_value * ~terminated - value  # the TD errors δ
    decay = gamma * gae_lambda * ~ended
    for step in reversed(range(len(advantage) - 1)):
        advantage[step].addcmul_(decay[step], advantage[step + 1])
    return advantage


def gaussian_log_prob(action: Tensor, mean: Tensor, log_std: Tensor) -> Tensor:
    """Return the log density of each row of `action`, (..., actions), in a diagonal Gaussian."""
    standardized = (action - mean) * (-log_std).exp()
    constant = log_std.sum() + len(log_std) * math.log(2 * math.pi) / 2
    return -standardized.square().sum(-1) / 2 - constant


def gaussian_entropy(log_std: Tensor) -> Tensor:
    return log_std.sum() + len(log_std) * math.log(2 * math.pi * math.e) / 2


def gaussian_kl(old_mean: Tensor, old_log_std: Tensor, mean: Tensor, log_std: Tensor) -> Tensor:
    """Return KL(old ‖ new) between diagonal Gaussians, averaged over the rows of the means."""
    squared_shift = (mean - old_mean).square().flatten(0, -2).mean(0)
    variance_ratio = ((2 * old_log_std).exp() + squared_shift) * (-2 * log_std).exp()
    return (log_std - old_log_std + (variance_ratio - 1) / 2).sum()


def surrogate_loss(log_ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """Return the clipped surrogate loss −mean(min(r·Â, clip(r, 1 − ε, 1 + ε)·Â))."""
    ratio = log_ratio.exp()
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage).mean()


def value_loss(value: Tensor, old_value: Tensor, target: Tensor, clip: float | None) -> Tensor:
    """Return the mean squared error, taking the larger of the clipped and unclipped errors."""
    error = (value - target).square()
    if clip is None:
        return error.mean()
    clipped = old_value + (value - old_value).clamp(-clip, clip)
    return torch.maximum(error, (clipped - target).square()).mean()


def adapt_learning_rate(rate: Tensor, kl: Tensor, target_kl: float) -> Tensor:
    """Return a lower rate if `kl` is over twice the target, and a higher one if under half."""
    lower = (rate / _LR_FACTOR).clamp_min(_MIN_LR).minimum(rate)
    higher = (rate * _LR_FACTOR).clamp_max(_MAX_LR).maximum(rate)
    return torch.where(kl > 2 * target_kl, lower, torch.where(kl < target_kl / 2, higher, rate))


class ValueFunction(nn.Module):
    """The critic V(s), whose `layers` predict returns normalised by their running statistics."""

    def __init__(self, cfg: ValueCfg, observation_size: int) -> None:
        super().__init__()
        self.normalizer = Normalizer(observation_size)
        self.layers = Mlp(observation_size, cfg.hidden, 1)
        self.returns = Normalizer(1)

    def forward(self, obs: Tensor) -> Tensor:
        """Return the values in the rewards' own units, (...,), for `obs` of (..., size)."""
        return self.layers(self.normalizer(obs))[..., 0] * self.returns.scale + self.returns.mean

    def normalize(self, values: Tensor) -> Tensor:
        return (values - self.returns.mean) / self.returns.scale

    @torch.no_grad()
    def update_return_statistics(self, returns: Tensor, ranks: Ranks) -> None:
        """Add `returns` to the statistics, and rescale the head so no value changes (PopArt)."""
        head, mean, scale = self.layers.head, self.returns.mean.clone(), self.returns.scale.clone()
        self.returns.update(returns.unsqueeze(-1), ranks)
        head.weight *= scale / self.returns.scale
        head.bias.copy_(self.normalize(head.bias * scale + mean))


@dataclass(frozen=True)
class _Targets:
    """What stays fixed through an update. All but `old_log_std` are (steps, num_envs, ...)."""

    advantage: Tensor
    old_log_prob: Tensor
    old_log_std: Tensor
    critic_input: Tensor
    old_value: Tensor
    value_target: Tensor


class Ppo(Algorithm):
    """PPO with a Gaussian policy, whose standard deviations do not depend on the observation.

    One update is all the epochs over one rollout.
    """

    config = PpoCfg
    policy: MlpPolicy
    replay: RolloutBuffer
    """The rollout that is being collected."""
    # `act` leaves these for `record`.
    _mean: Tensor
    _next_state: Tensor

    def __init__(self, spec: AlgorithmSpec) -> None:
        cfg: PpoCfg = spec.setup.algo
        shape, device, num_envs = spec.shape, spec.device, spec.setup.env.num_envs
        self._cfg, self._rng, self._ranks, self._device = cfg, spec.rng, spec.ranks, device
        self.spreads_time_outs = cfg.spread_time_outs
        sizes = shape.observation_sizes
        self._critic_group = "critic" if "critic" in sizes else "actor"
        self.policy = self.new_policy(cfg, shape).to(device)
        self.critic = ValueFunction(cfg.critic, sizes[self._critic_group]).to(device)
        self.log_std = nn.Parameter(
            torch.full((shape.action_size,), math.log(cfg.initial_std), device=device)
        )
        networks = [*self.policy.parameters(), self.log_std], self.critic.parameters()
        self.optimizer = ClippedAdam(networks, cfg.learning_rate, cfg.max_gradient_norm, spec.ranks)

        fields = {
            "obs": (sizes[self.policy.group],),
            "state": (self.policy.state_size,),
            "critic_obs": (sizes[self._critic_group],),
            "final_critic_obs": (sizes[self._critic_group],),
            "mean": (shape.action_size,),
            "action": (shape.action_size,),
            "reward": (),
            "terminated": (),
        }
        steps = cfg.rollout_length(num_envs)
        self.replay = RolloutBuffer(
            steps, num_envs, fields, device, "algo.rollout_steps or env.num_envs"
        )
        self._state = torch.zeros(num_envs, self.policy.state_size, device=device)

    @classmethod
    def check(cls, setup: Any) -> None:
        cfg, num_envs = setup.algo, setup.env.num_envs
        samples = num_envs * math.ceil(cfg.rollout_length(num_envs) / cfg.actor.sequence_length)
        if samples < cfg.minibatches:
            kind = "sequence(s)" if cfg.actor.recurrent else "transition(s)"
            raise UserError(
                f"A rollout of {samples} {kind} cannot make {cfg.minibatches} minibatches. "
                "Lower algo.minibatches, or raise env.num_envs or algo.rollout_steps."
            )
        if cfg.target_kl is not None and cfg.epochs * cfg.minibatches == 1:
            raise UserError(
                "With one gradient step in an update, the KL divergence before it is always 0 and "
                "the learning rate would only rise. Set algo.target_kl=null."
            )
        if (rollout := num_envs * cfg.rollout_length(num_envs)) > setup.train.total_steps:
            notify_once(f"PPO learns nothing until train.total_steps holds a rollout: {rollout:,}.")

    @classmethod
    def new_policy(cls, cfg: PpoCfg, shape: TaskShape) -> MlpPolicy:
        return MlpPolicy(cfg.actor, shape)

    def begin(self, obs: Mapping[str, Tensor]) -> None:
        self.replay.end_episodes()
        self._state.zero_()

    def act(
        self, obs: Mapping[str, Tensor], rng: torch.Generator, environment_steps: int
    ) -> Tensor:
        inputs = obs[self.policy.group].to(self._device)
        self._mean, self._next_state = self.policy.step(inputs, self._state)
        mean, std = self._mean.to(rng.device), self.log_std.exp().to(rng.device)
        return mean.addcmul(std, torch.randn(mean.shape, generator=rng, device=rng.device))

    def record(self, step: Experience) -> None:
        ended = (step.terminated | step.truncated).to(self._device)
        self.replay.add(
            obs=step.obs[self.policy.group],
            state=self._state,
            critic_obs=step.obs[self._critic_group],
            final_critic_obs=step.final_obs[self._critic_group],
            mean=self._mean,
            action=step.action,
            reward=step.reward,
            terminated=step.terminated,
            ended=ended,
        )
        self._state.copy_(select(ended, 0, self._next_state))

    def update(self, clocks: Clocks) -> Iterator[Mapping[str, Tensor]]:
        rollout = self.replay
        if len(rollout) < rollout.steps:
            return
        targets = self._compute_targets()
        losses = [self._gradient_step(targets, indices) for indices in self._minibatches()]
        # The observation statistics change last, so the update starts from the policy that acted.
        self.policy.normalizer.update(rollout["obs"], self._ranks)
        self.critic.normalizer.update(rollout["critic_obs"], self._ranks)
        rollout.clear()
        yield dict(zip(_LOSS_NAMES, torch.stack(losses).mean(0), strict=True))

    @torch.no_grad()
    def _compute_targets(self) -> _Targets:
        cfg, rollout, critic = self._cfg, self.replay, self.critic
        value = critic(rollout["critic_obs"])
        advantage = gae(
            rollout["reward"],
            value,
            critic(rollout["final_critic_obs"]),
            rollout["terminated"],
            rollout["ended"],
            cfg.gamma,
            cfg.gae_lambda,
        )
        returns = value + advantage
        if cfg.critic.normalize_returns:
            critic.update_return_statistics(returns, self._ranks)
        mean, variance = mean_and_variance(advantage.flatten(), self._ranks)
        return _Targets(
            advantage=(advantage - mean) / (variance.sqrt() + 1e-8),
            old_log_prob=gaussian_log_prob(rollout["action"], rollout["mean"], self.log_std),
            old_log_std=self.log_std.clone(),
            critic_input=critic.normalizer(rollout["critic_obs"]),
            old_value=critic.normalize(value),
            value_target=critic.normalize(returns),
        )

    def _minibatches(self) -> Iterator[Tensor]:
        """Yield the rollout indices of every epoch's minibatches, each (sequence length, batch).

        A last sequence that would be short overlaps the one before it instead.
        """
        cfg, rollout, device = self._cfg, self.replay, self._device
        length = min(cfg.actor.sequence_length, rollout.steps)
        first_steps = torch.arange(0, rollout.steps, length, device=device)
        first_steps = first_steps.clamp_max(rollout.steps - length)
        pairs = torch.cartesian_prod(first_steps, torch.arange(rollout.num_envs, device=device))
        indices = rollout.sequence_indices(pairs[:, 0], pairs[:, 1], length)
        for _ in range(cfg.epochs):
            order = torch.randperm(len(pairs), generator=self._rng, device=device)
            yield from indices[:, order].tensor_split(cfg.minibatches, 1)

    def _gradient_step(self, targets: _Targets, indices: Tensor) -> Tensor:
        """Take one step on a minibatch, and return its losses in the order of `_LOSS_NAMES`."""
        cfg, rollout = self._cfg, self.replay

        def batch(field: Tensor) -> Tensor:
            return gather(field, indices)

        first_state = gather(rollout["state"], indices[0])
        mean = self.policy.unroll(batch(rollout["obs"]), first_state, batch(rollout["ended"]))
        log_prob = gaussian_log_prob(batch(rollout["action"]), mean, self.log_std)
        log_ratio = log_prob - batch(targets.old_log_prob)
        surrogate = surrogate_loss(log_ratio, batch(targets.advantage), cfg.clip)

        value = self.critic.layers(batch(targets.critic_input))[..., 0]
        critic_loss = value_loss(
            value, batch(targets.old_value), batch(targets.value_target), cfg.critic.clip
        )

        entropy = gaussian_entropy(self.log_std)
        with torch.no_grad():
            kl = gaussian_kl(batch(rollout["mean"]), targets.old_log_std, mean, self.log_std)

        self.optimizer.backward(surrogate + critic_loss - cfg.entropy_weight * entropy, [kl])
        if cfg.target_kl is not None:
            rate = self.optimizer.learning_rate
            rate.copy_(adapt_learning_rate(rate, kl, cfg.target_kl))
        self.optimizer.step()
        return torch.stack([surrogate, critic_loss, entropy, kl]).detach()

    def scalars(self) -> dict[str, float]:
        return {
            "LearningRate/all": self.optimizer.learning_rate.item(),
            "Learner/action_std": self.log_std.exp().mean().item(),
        }

    def parameters(self) -> Iterable[Tensor]:
        return [*self.policy.parameters(), self.log_std, *self.critic.parameters()]

    def state_dict(self) -> dict[str, Any]:
        return {
            "policy": self.policy.state_dict(),
            "critic": self.critic.state_dict(),
            "log_std": self.log_std.detach(),
            "descent": self.optimizer.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.policy.load_state_dict(state["policy"])
        self.optimizer.load_state_dict(state["descent"])
        self.start_from(state)

    def start_from(self, state: Mapping[str, Any] | None) -> None:
        if state is not None:
            load_weights(self.critic, state["critic"], "critic")
            self.log_std.detach().copy_(state["log_std"])
