"""Collection and learning, in one loop with one set of clocks."""

import math
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from unilab_core import UserError
from unilab_rl.config import TrainSetup
from unilab_rl.environments import build_env
from unilab_rl.flash_sac.learner import Batch, Learner, Sizes
from unilab_rl.flash_sac.reward_scale import RewardScale
from unilab_rl.policy import ActorPolicy
from unilab_rl.replay.buffer import Replay, ReplayShape
from unilab_rl.replay.layout import ObservationLayout
from unilab_rl.training.clocks import Clocks
from unilab_rl.training.collector import Collector


def _device(name: str) -> torch.device:
    try:
        return torch.zeros(1, device=name).cpu().to(name).device
    except (RuntimeError, AssertionError, NotImplementedError) as error:
        choices = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
        raise UserError(
            f"train.device={name} is not available here. Choices: {', '.join(choices)}."
        ) from error


class Trainer:
    """Knows nothing of files or of the terminal."""

    def __init__(self, setup: TrainSetup[Any]) -> None:
        self._cfg, algo, num_envs = setup.train, setup.algo, setup.env.num_envs
        device = _device(self._cfg.device)
        env = build_env(setup)
        self._num_envs = num_envs
        self._layout = layout = ObservationLayout.of(
            env.observation_sizes, setup.replay.compact_critic
        )
        shape = ReplayShape(
            setup.replay.capacity, num_envs, setup.replay.n_step, layout.width, env.action_size
        )
        self.replay = Replay(shape, algo.gamma, device)
        learning_steps = max(self._cfg.total_steps - self._cfg.warmup_steps, 0)
        planned_updates = math.ceil(learning_steps / num_envs * self._cfg.updates_per_step)
        sizes = Sizes(layout.actor_size, layout.critic_size, env.action_size)
        self.learner = Learner(algo, sizes, planned_updates, device, setup.seed)
        self.policy = ActorPolicy(self.learner.actor, self.learner.actor_spec)
        self.reward_scale = RewardScale(num_envs, algo.gamma, algo.critic.value_bound).to(device)
        self.collector = Collector(setup, env, layout, self.learner.actor)
        self.clocks = Clocks()
        self._stage: tuple[int, ...] = ()
        self._losses: dict[str, Tensor] = {}

    def begin(self) -> None:
        self.replay.begin(self.collector.begin(self.clocks.environment_steps))

    def iterate(self) -> None:
        """One vector step, and the updates that it earns."""
        clocks = self.clocks
        step = self.collector.collect(clocks.environment_steps)
        clocks.environment_steps += self._num_envs
        clocks.iterations += 1
        if step.stage != self._stage:
            self._stage = step.stage
            self.replay.drop_pending()
        self.reward_scale.observe(step.reward, step.terminated | step.truncated)
        self.replay.add(
            step.action,
            step.reward.unsqueeze(1),
            step.terminated,
            step.truncated,
            step.final_obs,
            step.obs,
        )
        if self.replay.received >= max(self._cfg.warmup_steps, 1):
            ratio = self._cfg.updates_per_step
            for _ in range(int(ratio * clocks.iterations) - int(ratio * (clocks.iterations - 1))):
                self._losses |= self.learner.update(self.sample(), clocks.updates)
                clocks.updates += 1

    def sample(self) -> Batch:
        obs, action, reward, discount = self.replay.sample(
            self.learner.cfg.batch_size, self.learner.rng
        )
        scaled = reward[:, 0] / self.reward_scale.divisor
        return Batch(*self._layout.unpack(obs), action, scaled, discount)

    def flush_log(self) -> dict[str, float]:
        """What has happened since the last call, by TensorBoard tag."""
        scalars = self.collector.flush_log()
        scalars |= {f"Loss/{name}": loss.item() for name, loss in self._losses.items()}
        self._losses = {}
        for owner, optimizer in self.learner.optimizers.items():
            for group, rate in optimizer.learning_rates.items():
                scalars[f"LearningRate/{owner}/{group}"] = rate
        scalars["Learner/temperature"] = self.learner.log_alpha.exp().item()
        scalars["Learner/reward_divisor"] = self.reward_scale.divisor.item()
        scalars["Learner/replay_size"] = len(self.replay)
        scalars["Learner/updates"] = self.clocks.updates
        return scalars

    def state_dict(self) -> dict[str, Any]:
        """Everything but replay."""
        return {
            "clocks": asdict(self.clocks),
            "stage": self._stage,
            "actor_name": self.learner.cfg.actor.name,
            "actor_spec": asdict(self.learner.actor_spec),
            "learner": self.learner.state_dict(),
            "reward_scale": self.reward_scale.state_dict(),
            "collector": self.collector.state_dict(),
        }

    def close(self) -> None:
        self.collector.close()
