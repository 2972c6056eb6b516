"""PPO, as the trainer sees it."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from unilab_core import UserError
from unilab_core.errors import notify_once
from unilab_core.masks import select
from unilab_rl.algorithms.perceptron.descent import Descent
from unilab_rl.algorithms.perceptron.network import Perceptron
from unilab_rl.algorithms.perceptron.normalizer import moments
from unilab_rl.algorithms.perceptron.tape import Tape, gather
from unilab_rl.algorithms.ppo import losses
from unilab_rl.algorithms.ppo.config import PpoCfg
from unilab_rl.algorithms.ppo.critic import Critic
from unilab_rl.contracts import Algorithm, AlgorithmSpec, Clocks, Experience, TaskShape
from unilab_rl.runs.weights import load_weights

_LOSSES = ("surrogate", "value", "entropy", "kl")


@dataclass(frozen=True)
class _Targets:
    """What stays fixed through an update. All but `log_std` are (steps, worlds, ...)."""

    advantage: Tensor
    log_density: Tensor
    log_std: Tensor
    critic_input: Tensor
    value: Tensor
    value_target: Tensor


class Ppo(Algorithm):
    """One update is all the epochs over one rollout.

    Observations' statistics change only after it, so that it starts from the policy that acted.
    """

    config = PpoCfg
    policy: Perceptron
    replay: Tape
    """The rollout under way."""
    # From `act`, for `record`.
    _mean: Tensor
    _next_state: Tensor

    def __init__(self, spec: AlgorithmSpec) -> None:
        cfg: PpoCfg = spec.setup.algo
        shape, device, worlds = spec.shape, spec.device, spec.setup.env.num_envs
        self._cfg, self._rng, self._ranks, self._device = cfg, spec.rng, spec.ranks, device
        self.spreads_time_outs = cfg.spread_time_outs
        sizes = shape.observation_sizes
        self._critic_group = "critic" if "critic" in sizes else "actor"
        self.policy = self.new_policy(cfg, shape).to(device)
        self.critic = Critic(cfg.critic, sizes[self._critic_group]).to(device)
        self.log_std = nn.Parameter(
            torch.full((shape.action_size,), math.log(cfg.initial_std), device=device)
        )
        networks = [*self.policy.parameters(), self.log_std], self.critic.parameters()
        self._descent = Descent(networks, cfg.learning_rate, cfg.max_gradient_norm, spec.ranks)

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
        steps = cfg.steps_in_a_rollout(worlds)
        self.replay = Tape(steps, worlds, fields, device, "algo.rollout_steps or env.num_envs")
        self._state = torch.zeros(worlds, self.policy.state_size, device=device)

    @classmethod
    def check(cls, setup: Any) -> None:
        cfg, worlds = setup.algo, setup.env.num_envs
        samples = worlds * math.ceil(cfg.steps_in_a_rollout(worlds) / cfg.actor.window)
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
        if (rollout := worlds * cfg.steps_in_a_rollout(worlds)) > setup.train.total_steps:
            notify_once(f"PPO learns nothing until train.total_steps holds a rollout: {rollout:,}.")

    @classmethod
    def new_policy(cls, cfg: PpoCfg, shape: TaskShape) -> Perceptron:
        return Perceptron(cfg.actor, shape)

    def begin(self, obs: Mapping[str, Tensor]) -> None:
        self.replay.cut()
        self._state.zero_()

    def act(
        self, obs: Mapping[str, Tensor], rng: torch.Generator, environment_steps: int
    ) -> Tensor:
        seen = obs[self.policy.group].to(self._device)
        self._mean, self._next_state = self.policy.step(seen, self._state)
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
        targets = self._targets()
        results = [self._descend(targets, places) for places in self._minibatches()]
        self.policy.normalizer.observe(rollout["obs"], self._ranks)
        self.critic.normalizer.observe(rollout["critic_obs"], self._ranks)
        rollout.clear()
        yield dict(zip(_LOSSES, torch.stack(results).mean(0), strict=True))

    @torch.no_grad()
    def _targets(self) -> _Targets:
        cfg, rollout, critic = self._cfg, self.replay, self.critic
        value = critic(rollout["critic_obs"])
        advantage = losses.advantages(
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
            critic.follow(returns, self._ranks)
        mean, variance = moments(advantage.flatten(), self._ranks)
        return _Targets(
            advantage=(advantage - mean) / (variance.sqrt() + 1e-8),
            log_density=losses.log_density(rollout["action"], rollout["mean"], self.log_std),
            log_std=self.log_std.clone(),
            critic_input=critic.normalizer(rollout["critic_obs"]),
            value=critic.standardized(value),
            value_target=critic.standardized(returns),
        )

    def _minibatches(self) -> Iterator[Tensor]:
        """Places in the rollout, (window, batch). A last window that would be short overlaps."""
        cfg, rollout, device = self._cfg, self.replay, self._device
        length = min(cfg.actor.window, rollout.steps)
        first_steps = torch.arange(0, rollout.steps, length, device=device)
        first_steps = first_steps.clamp_max(rollout.steps - length)
        pairs = torch.cartesian_prod(first_steps, torch.arange(rollout.worlds, device=device))
        places = rollout.windows(pairs[:, 0], pairs[:, 1], length)
        for _ in range(cfg.epochs):
            order = torch.randperm(len(pairs), generator=self._rng, device=device)
            yield from places[:, order].tensor_split(cfg.minibatches, 1)

    def _descend(self, targets: _Targets, places: Tensor) -> Tensor:
        """One gradient step. Returns its `_LOSSES`."""
        cfg, rollout = self._cfg, self.replay

        def batch(field: Tensor) -> Tensor:
            return gather(field, places)

        first_state = gather(rollout["state"], places[0])
        mean = self.policy.unroll(batch(rollout["obs"]), first_state, batch(rollout["ended"]))
        log_density = losses.log_density(batch(rollout["action"]), mean, self.log_std)
        log_ratio = log_density - batch(targets.log_density)
        surrogate = losses.surrogate_loss(log_ratio, batch(targets.advantage), cfg.clip)
        value = self.critic.layers(batch(targets.critic_input))[..., 0]
        value_loss = losses.value_loss(
            value, batch(targets.value), batch(targets.value_target), cfg.critic.clip
        )
        entropy = losses.entropy(self.log_std)
        with torch.no_grad():
            kl = losses.mean_kl(batch(rollout["mean"]), targets.log_std, mean, self.log_std)

        descent = self._descent
        descent.differentiate(surrogate + value_loss - cfg.entropy_weight * entropy, [kl])
        if cfg.target_kl is not None:
            descent.rate.copy_(losses.adapted_rate(descent.rate, kl, cfg.target_kl))
        descent.step()
        return torch.stack([surrogate, value_loss, entropy, kl]).detach()

    def scalars(self) -> dict[str, float]:
        return {
            "LearningRate/all": self._descent.rate.item(),
            "Learner/action_std": self.log_std.exp().mean().item(),
        }

    def parameters(self) -> Iterable[Tensor]:
        return [*self.policy.parameters(), self.log_std, *self.critic.parameters()]

    def state_dict(self) -> dict[str, Any]:
        return {
            "policy": self.policy.state_dict(),
            "critic": self.critic.state_dict(),
            "log_std": self.log_std.detach(),
            "descent": self._descent.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.policy.load_state_dict(state["policy"])
        self._descent.load_state_dict(state["descent"])
        self.start_from(state)

    def start_from(self, state: Mapping[str, Any] | None) -> None:
        if state is not None:
            load_weights(self.critic, state["critic"], "critic")
            self.log_std.detach().copy_(state["log_std"])
