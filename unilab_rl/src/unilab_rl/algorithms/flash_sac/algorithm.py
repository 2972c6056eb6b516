"""FlashSAC as an `Algorithm`: it explores, fills the replay buffer and feeds the learner."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from unilab_core import UserError
from unilab_rl.algorithms.flash_sac.config import FlashSacCfg
from unilab_rl.algorithms.flash_sac.learner import Batch, Learner, Sizes
from unilab_rl.algorithms.flash_sac.networks import DeterministicActor, build_actor
from unilab_rl.algorithms.flash_sac.replay import ObservationLayout, ReplayBuffer, ReplayShape
from unilab_rl.algorithms.flash_sac.rewards import RewardPipeline
from unilab_rl.algorithms.optimizers import updates_due
from unilab_rl.contracts import Algorithm, AlgorithmSpec, Clocks, Experience, TaskShape
from unilab_rl.devices import can_compile, fastest_precision, is_cpu, to_device
from unilab_rl.memory import require_memory, usable_bytes
from unilab_rl.policies import load_weights

_CPU = torch.device("cpu")
_STEPS_BETWEEN_LAYOUT_CHECKS = 100
# A weight, its target or average, two copies of its gradient and Adam's two moments, in float32.
_BYTES_PER_WEIGHT = 6 * 4


class RepeatedNoise:
    """Gaussian noise for each env, repeated for L steps, where P(L) ∝ L⁻² and all share L."""

    def __init__(self, shape: tuple[int, int], max_length: int) -> None:
        self._shape = shape
        self._length_weights = torch.arange(1.0, max_length + 1) ** -2
        self._lengths: list[int] = []
        self._noise = torch.empty(0)
        self._steps_left = 0

    def next(self, rng: torch.Generator) -> Tensor:
        if self._steps_left == 0:
            if not self._lengths:
                # The host needs the lengths, so many are sampled for each sync with the device.
                weights = self._length_weights.to(rng.device)
                self._lengths = (weights.multinomial(1024, True, generator=rng) + 1).tolist()
            self._steps_left = self._lengths.pop()
            self._noise = torch.randn(self._shape, generator=rng, device=rng.device)
        self._steps_left -= 1
        return self._noise


class RepeatedNoiseExplorer:
    """Samples the actor's tanh-Gaussian, after a warm-up that may be uniform."""

    def __init__(self, actor: nn.Module, setup: Any, action_size: int) -> None:
        self.network = actor
        train = setup.train
        self._uniform_until = train.warmup_steps if train.warmup_actions == "uniform" else 0
        self._shape = (setup.env.num_envs, action_size)
        self._noise = RepeatedNoise(self._shape, setup.algo.max_noise_hold)

    def act(
        self, obs: Mapping[str, Tensor], rng: torch.Generator, environment_steps: int
    ) -> Tensor:
        if environment_steps < self._uniform_until:
            return 2 * torch.rand(self._shape, generator=rng, device=rng.device) - 1
        network_device = next(self.network.parameters()).device
        mean, log_std = self.network(obs["actor"].to(network_device))
        mean, std = mean.to(rng.device), log_std.to(rng.device).exp()
        return torch.addcmul(mean, std, self._noise.next(rng)).tanh()


class FlashSac(Algorithm):
    """Off-policy soft actor-critic, with categorical critics and weights of bounded norm."""

    config = FlashSacCfg
    explorer: RepeatedNoiseExplorer
    replay: ReplayBuffer

    def __init__(self, spec: AlgorithmSpec) -> None:
        setup, shape, device = spec.setup, spec.shape, spec.device
        self._train, self._device, self._ranks = setup.train, device, spec.ranks
        self._layout = _observation_layout(setup, shape)
        channels = 1 if setup.replay.reward is None else len(shape.reward_terms)
        replay_shape = _replay_shape(setup, self._layout.width, shape.action_size, channels)
        _require_memory_for_networks(setup.algo, device)
        _require_memory_for_replay(replay_shape, device)
        if setup.train.save_replay and device != _CPU:  # saving copies the buffer to the host
            _require_memory_for_replay(replay_shape, _CPU)

        self.rewards = RewardPipeline(spec, replay_shape.rows)
        self.replay = ReplayBuffer(replay_shape, setup.algo.gamma, device)
        self.learner = _build_learner(spec, self._layout)
        self.policy = DeterministicActor(self.learner.ema_actor)
        self.explorer = RepeatedNoiseExplorer(self.learner.actor, setup, shape.action_size)
        self._stage: tuple[int, ...] | None = None
        self._steps_recorded = 0

    @classmethod
    def check(cls, setup: Any) -> None:
        # The task's sizes are not known yet, so these are lower bounds.
        if is_cpu(setup.train.device):
            _require_memory_for_networks(setup.algo, _CPU)
            size, capacity = _replay_shape(setup, 0, 0, 1).bytes, setup.replay.capacity
            require_memory("Replay", size, _CPU, f"replay.capacity ({capacity:,})")

    @classmethod
    def new_policy(cls, cfg: FlashSacCfg, shape: TaskShape) -> nn.Module:
        actor = build_actor(cfg.actor, shape.observation_sizes["actor"], shape.action_size)
        return DeterministicActor(actor)

    @classmethod
    def new_explorer(cls, setup: Any, shape: TaskShape) -> RepeatedNoiseExplorer:
        actor = build_actor(setup.algo.actor, shape.observation_sizes["actor"], shape.action_size)
        return RepeatedNoiseExplorer(actor, setup, shape.action_size)

    def begin(self, obs: Mapping[str, Tensor]) -> None:
        self._layout.check(obs)
        self.replay.begin(self._layout.pack(obs).to(self._device))

    def act(
        self, obs: Mapping[str, Tensor], rng: torch.Generator, environment_steps: int
    ) -> Tensor:
        return self.explorer.act(obs, rng, environment_steps)

    def record(self, step: Experience) -> None:
        layout, device = self._layout, self._device
        if self._steps_recorded % _STEPS_BETWEEN_LAYOUT_CHECKS == 0:
            layout.check(step.next_obs)
        self._steps_recorded += 1
        new_stage = self._stage is not None and step.stage != self._stage
        self._stage = step.stage
        if new_stage:
            self.replay.drop_pending()
        terminated = to_device(step.terminated, device)
        truncated = to_device(step.truncated, device)
        self.replay.add(
            action=to_device(step.action, device),
            reward=self.rewards.record(step, terminated | truncated, new_stage),
            terminated=terminated,
            truncated=truncated,
            final_obs=to_device(layout.pack(step.final_obs), device),
            next_obs=to_device(layout.pack(step.next_obs), device),
        )

    def sample(self, size: int, rng: torch.Generator) -> Batch:
        """Return a batch from the replay buffer, with its rewards scaled."""
        obs, action, reward, discount = self.replay.sample(size, rng)
        return Batch(*self._layout.unpack(obs), action, self.rewards.scaled(reward), discount)

    def update(self, clocks: Clocks) -> Iterator[Mapping[str, Tensor]]:
        if self.replay.total_added * self._ranks.count < max(self._train.warmup_steps, 1):
            return
        learner, due = self.learner, updates_due(self._train.updates_per_step, clocks.iterations)
        for index in range(clocks.updates, clocks.updates + due):
            batch = self.sample(learner.cfg.batch_size, learner.rng)
            yield learner.update(batch, index)
        if self._ranks.count > 1:
            self._ranks.average(learner.running_statistics())

    def scalars(self) -> dict[str, float]:
        rates = {
            f"LearningRate/{owner}/{group}": rate
            for owner, optimizer in self.learner.optimizers.items()
            for group, rate in optimizer.learning_rates.items()
        }
        return rates | {
            "Learner/temperature": self.learner.log_alpha.exp().item(),
            "Learner/reward_divisor": self.rewards.scale.divisor.item(),
            "Learner/replay_size": len(self.replay),
        }

    def parameters(self) -> Iterable[Tensor]:
        return [*self.learner.actor.parameters(), *self.learner.critics.parameters()]

    def state_dict(self) -> dict[str, Any]:
        memory = {"stage": self._stage, **self.rewards.state_dict()}
        return {"learner": self.learner.state_dict(), "memory": memory}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.learner.load_state_dict(state["learner"])
        self._stage = state["memory"]["stage"]
        self.rewards.load_state_dict(state["memory"])

    def start_from(self, state: Mapping[str, Any] | None) -> None:
        """Load the critics and the temperature, but not the scale: reward weights may differ."""
        learner = self.learner
        learner.actor.load_state_dict(learner.ema_actor.state_dict())
        if state is not None:
            load_weights(learner.critics, state["learner"]["critics"], "critic")
            load_weights(learner.target_critics, state["learner"]["targets"], "critic")
            learner.log_alpha.detach().copy_(state["learner"]["log_alpha"])


def _observation_layout(setup: Any, shape: TaskShape) -> ObservationLayout:
    sizes, guided = shape.observation_sizes, bool(setup.algo.guidance)
    if guided and sizes.get("suggestion") != shape.action_size:
        raise UserError(
            f"algo.guidance needs an observation group named 'suggestion', with the action's "
            f"{shape.action_size} values. Add one to the task, or set algo.guidance=0."
        )
    appended = ("suggestion",) if guided else ()
    return ObservationLayout.of(sizes, setup.replay.compact_critic, appended)


def _build_learner(spec: AlgorithmSpec, layout: ObservationLayout) -> Learner:
    train, device, ranks = spec.setup.train, spec.device, spec.ranks
    total_envs = spec.setup.env.num_envs * ranks.count
    learning_iterations = max(train.total_steps - train.warmup_steps, 0) / total_envs
    precision = fastest_precision(device) if train.precision == "auto" else train.precision
    compiled = train.compile and can_compile(device)
    if ranks.index == 0:
        if train.precision == "auto":
            print(f"train.precision=auto chose {precision}.")
        if compiled:
            print("The first update compiles the learner, which can take a minute.")
        elif train.compile:
            print("No C++ compiler was found, so the learner runs uncompiled and is slower.")
    return Learner(
        spec.setup.algo,
        Sizes(layout.actor_size, layout.critic_size, spec.shape.action_size),
        planned_updates=math.ceil(learning_iterations * train.updates_per_step),
        device=device,
        rng=spec.rng,
        precision=precision,
        compiled=compiled,
        cuda_graph=train.cuda_graph and device.type == "cuda" and ranks.count == 1,
        ranks=ranks,
    )


def _replay_shape(setup: Any, observations: int, actions: int, channels: int) -> ReplayShape:
    cfg, num_envs = setup.replay, setup.env.num_envs
    return ReplayShape(cfg.capacity, num_envs, cfg.n_step, observations, actions, channels)


def _require_memory_for_replay(shape: ReplayShape, device: torch.device) -> None:
    fitting = int(shape.capacity * usable_bytes(device) / shape.bytes)
    keys = f"replay.capacity from {shape.capacity:,} to {fitting:,} or less"
    require_memory("Replay", shape.bytes, device, keys)


def _require_memory_for_networks(cfg: FlashSacCfg, device: torch.device) -> None:
    """Check the residual blocks, of 8 × width² weights each, and an update's activations."""
    for name, members, network in (("actor", 1, cfg.actor), ("critic", 2, cfg.critic)):
        width, blocks = network.width, network.blocks
        size = _BYTES_PER_WEIGHT * members * blocks * 8 * width**2
        keys = f"algo.{name}.width ({width:,}) or algo.{name}.blocks ({blocks})"
        require_memory(f"The {name}", size, device, keys)
    floats = cfg.batch_size * 2 * (cfg.critic.width + cfg.critic.atoms)  # of two critics
    keys = f"algo.batch_size ({cfg.batch_size:,}) or algo.critic.atoms ({cfg.critic.atoms:,})"
    require_memory("An update", 4 * floats, device, keys)
