"""FlashSAC's reward scaling, and how it follows reward weights that change during training."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from unilab_core import UserError, plugins
from unilab_core.masks import maybe_any, select
from unilab_rl.contracts import AlgorithmSpec, Experience
from unilab_rl.devices import statistics_to_device, to_device

# Comparing weights waits for the device.
_MAX_STEPS_BETWEEN_CHECKS = 100


class RewardScale(nn.Module):
    """Running statistics of the discounted return G, which scale rewards to the critic's support.

    Rewards are divided by max(std(G), max(abs(G)) / `value_bound`).
    """

    returns: Tensor
    largest: Tensor
    mean: Tensor
    variance: Tensor
    count: Tensor

    def __init__(self, num_envs: int, gamma: float, value_bound: float) -> None:
        super().__init__()
        self._gamma, self._bound = gamma, value_bound
        self.register_buffer("returns", torch.zeros(num_envs).double(), persistent=False)
        for name, start in {"largest": 0, "mean": 0, "variance": 1, "count": 0}.items():
            self.register_buffer(name, torch.tensor(start).double())

    def update(self, reward: Tensor, done: Tensor) -> None:
        """Add the raw one-step rewards of a vector step, (num_envs,)."""
        self.returns = self._gamma * ~done * self.returns + reward
        self.largest = torch.maximum(self.largest, self.returns.abs().max())
        added = len(reward)
        delta, total = self.returns.mean() - self.mean, self.count + added
        self.variance = (
            self.variance * (self.count + 1e-4)
            + self.returns.var(correction=0) * added
            + delta.square() * self.count * added / total
        ) / total
        self.mean, self.count = self.mean + delta * added / total, total

    def rebase(self, returns: Tensor, mean: Tensor, variance: Tensor, needed: Tensor) -> None:
        """Adopt, if `needed`, the statistics that the same history has under another reward.

        The largest return is not known under it, and keeps its ratio to the root mean square.
        """
        old_mean_square = self.variance + self.mean.square()
        largest = (
            self.largest * ((variance + mean.square()) / old_mean_square.clamp_min(1e-16)).sqrt()
        )
        self.returns = torch.where(needed, returns, self.returns)
        self.largest = torch.where(needed, largest, self.largest)
        self.mean = torch.where(needed, mean, self.mean)
        self.variance = torch.where(needed, variance, self.variance)

    @property
    def divisor(self) -> Tensor:
        return torch.maximum((self.variance + 1e-8).sqrt(), self.largest / self._bound).float()


class RewardRelabeler(nn.Module):
    """Computes rewards from stored raw terms, under the task's current weights.

    It keeps the mean and covariance of the terms' discounted returns. A reward is linear in the
    terms, so these give the statistics that the whole history would have had under any weights.
    """

    weights: Tensor
    returns: Tensor
    sums: Tensor
    products: Tensor
    count: Tensor

    def __init__(
        self, combine: Callable[[Tensor, Tensor], Tensor], terms: int, num_envs: int, gamma: float
    ) -> None:
        super().__init__()
        self._combine, self._gamma = combine, gamma
        self.register_buffer("weights", torch.zeros(terms))
        self.register_buffer("returns", torch.zeros(num_envs, terms).double(), persistent=False)
        for name, shape in {"sums": (terms,), "products": (terms, terms), "count": ()}.items():
            self.register_buffer(name, torch.zeros(shape).double())

    def forward(self, terms: Tensor) -> Tensor:
        """Return the rewards, (batch,), of raw terms, (batch, terms)."""
        return self._combine(terms, self.weights)

    def update(self, terms: Tensor, done: Tensor) -> None:
        self.returns = self._gamma * ~done.unsqueeze(1) * self.returns + terms
        self.sums += self.returns.sum(0)
        self.products += self.returns.T @ self.returns
        self.count += len(terms)

    def set_weights(self, weights: Tensor, scale: RewardScale, new_stage: bool) -> None:
        """Adopt the task's weights and, after any change, give `scale` their statistics."""
        changed = ((weights != self.weights).any() | new_stage) & (self.count > 0)
        self.weights.copy_(weights)
        if not maybe_any(changed):
            return
        factors = self(torch.eye(len(self.weights), device=self.weights.device)).to(self.sums)
        mean = factors @ self.sums / self.count
        variance = (factors @ self.products @ factors / self.count - mean.square()).clamp_min(0)
        scale.rebase(self.returns @ factors, mean, variance, changed)


class ScaleRefresher:
    """Makes the scale follow new weights when rewards are stored as earned, and not relabelled.

    The scale must fit the old rewards for as long as the replay buffer holds any. So after a change
    of weights fresh statistics are gathered, and replace the scale's once the buffer turns over.
    """

    def __init__(self, scale: RewardScale, buffer_steps: int) -> None:
        """`scale` must be new, and `buffer_steps` is the replay capacity in vector steps."""
        self._scale, self._blank, self._buffer_steps = scale, copy.deepcopy(scale), buffer_steps
        self._check_every = min(buffer_steps, _MAX_STEPS_BETWEEN_CHECKS)
        self.weights: Tensor | None = None
        """The reward weights under which the scale's statistics began."""
        self._replacement: tuple[RewardScale, Tensor] | None = None
        self._steps = 0

    def update(self, reward: Tensor, done: Tensor, weights: Tensor) -> None:
        self._steps += 1
        if self.weights is None:
            self.weights = weights.clone()
        elif self._replacement is not None:
            fresh, fresh_weights = self._replacement
            fresh.update(reward, done)
            if self._steps == self._buffer_steps:
                self._scale.load_state_dict(fresh.state_dict())
                self._scale.returns = fresh.returns
                self.weights, self._replacement = fresh_weights, None
        elif self._steps % self._check_every == 0 and not weights.cpu().equal(self.weights.cpu()):
            self._replacement, self._steps = (copy.deepcopy(self._blank), weights.clone()), 0


class RewardPipeline:
    """Takes rewards into the replay buffer raw, and out of it relabelled and scaled."""

    def __init__(self, spec: AlgorithmSpec, buffer_steps: int) -> None:
        algo, device, combiner = spec.setup.algo, spec.device, spec.setup.replay.reward
        self._terms, self._device, self._ranks = spec.shape.reward_terms, device, spec.ranks
        # Each rank has its own replay buffer, but the statistics cover the envs of all ranks.
        num_envs = spec.setup.env.num_envs * spec.ranks.count
        scale = RewardScale(num_envs, algo.gamma, algo.critic.value_bound)
        self.scale = statistics_to_device(scale, device)
        self._refresher = ScaleRefresher(self.scale, buffer_steps)
        self._relabeler: RewardRelabeler | None = None
        if combiner is not None:
            factory = plugins.resolve("unilab_replay_rewards", combiner)
            if not self._terms:
                raise UserError("replay.reward needs weighted reward terms; this task has none.")
            combine = factory(self._terms, spec.shape.step_dt)
            relabeler = RewardRelabeler(combine, len(self._terms), num_envs, algo.gamma)
            self._relabeler = statistics_to_device(relabeler, device)

    def record(self, step: Experience, done: Tensor, new_stage: bool) -> Tensor:
        """Update the statistics, and return what to store of the reward, (num_envs, channels)."""
        all_ranks, info, device = self._ranks.concatenate, step.info, self._device
        reward, done = to_device(step.reward, device), all_ranks(done)
        stored = reward.unsqueeze(1)
        # The penalty for diverging is far beyond any return, and would shrink all other rewards.
        diverged = to_device(info["diverged"], device)
        if (relabeler := self._relabeler) is not None:
            relabeler.set_weights(to_device(info["reward_weights"], device), self.scale, new_stage)
            terms = [info["reward_terms"][name] for name in self._terms]
            stored = to_device(torch.stack(terms, 1), device)
            relabeler.update(all_ranks(select(diverged, 0, stored)), done)
            reward = relabeler(stored)
        counted = all_ranks(select(diverged, 0, reward))
        self.scale.update(counted, done)
        if relabeler is None and "reward_weights" in info:
            self._refresher.update(counted, done, info["reward_weights"])
        return stored

    def scaled(self, stored: Tensor) -> Tensor:
        """Return the scaled rewards, (batch,), of what `record` gave, (batch, channels)."""
        reward = stored[:, 0] if self._relabeler is None else self._relabeler(stored)
        return reward / self.scale.divisor

    def state_dict(self) -> dict[str, Any]:
        return {
            "scale": self.scale.state_dict(),
            "scale_weights": self._refresher.weights,
            "terms": None if self._relabeler is None else self._relabeler.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.scale.load_state_dict(state["scale"])
        self._refresher.weights = state["scale_weights"]
        if self._relabeler is not None:
            self._relabeler.load_state_dict(state["terms"])
