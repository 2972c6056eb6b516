"""Collection and learning, in one loop with one set of clocks."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

from torch import Tensor

from unilab_core import UserError
from unilab_rl.config import TrainSetup
from unilab_rl.flash_sac.learner import Learner, Sizes
from unilab_rl.hardware import can_compile, fastest_precision, find_device, use_threads
from unilab_rl.policy import ActorPolicy
from unilab_rl.ranks import ALONE, Ranks
from unilab_rl.replay.memory import Memory
from unilab_rl.sizes import require_room_to_collect, require_room_to_learn
from unilab_rl.training.clocks import Clocks
from unilab_rl.training.collector import Collector
from unilab_rl.training.episodes import EpisodeLog
from unilab_rl.training.remote import RemoteCollector

_SEEDS_APART = 1_000_003
_UPDATES_BETWEEN_LOOKS = 16


def open_collector(setup: TrainSetup[Any], ranks: Ranks) -> Collector | RemoteCollector:
    require_room_to_collect(setup, ranks)
    own = setup.model_copy(update={"seed": (setup.seed + _SEEDS_APART * ranks.index) % 2**32})
    return (
        RemoteCollector(own, ranks.count) if setup.train.collector == "process" else Collector(own)
    )


class Trainer:
    """Knows nothing of files or of the terminal."""

    def __init__(
        self, setup: TrainSetup[Any], collector: Collector | RemoteCollector, ranks: Ranks = ALONE
    ) -> None:
        self._cfg = cfg = setup.train
        self._num_envs, self._collector, self.ranks = (
            setup.env.num_envs * ranks.count,
            collector,
            ranks,
        )
        device, env = find_device(cfg.device), collector.shape
        use_threads(cfg.threads)
        if env.action_size == 0:
            raise UserError(f"The task {setup.task.name!r} has no actions, so nothing to learn.")
        require_room_to_learn(setup, env, device)
        self.memory = Memory(setup, env, device, ranks)
        learning_iterations = max(cfg.total_steps - cfg.warmup_steps, 0) / self._num_envs
        self.compiled = cfg.compile and can_compile(device)
        self.learner = Learner(
            setup.algo,
            Sizes(env.layout.actor_size, env.layout.critic_size, env.action_size),
            math.ceil(learning_iterations * cfg.updates_per_step),
            device,
            setup.seed,
            fastest_precision(device) if cfg.precision == "auto" else cfg.precision,
            self.compiled,
            graphed=cfg.cuda_graph and device.type == "cuda" and ranks.count == 1,
            ranks=ranks,
        )
        self.policy = ActorPolicy(self.learner.policy, self.learner.actor_spec)
        self.clocks = Clocks()
        self._episodes = EpisodeLog()
        self._losses: dict[str, Tensor] = {}

    def begin(self) -> None:
        """Start new episodes. Those that a saved replay was following end as truncated."""
        self.ranks.announce("begin")
        self.memory.begin(self._collector.begin(self.clocks.environment_steps))

    def iterate(self, stopping: Callable[[], object] = lambda: False) -> None:
        """One vector step, and the updates that it earns, unless a long row of them is stopped."""
        self.ranks.announce("iterate")
        clocks, learner = self.clocks, self.learner
        step = self._collector.collect(clocks.environment_steps, learner.actor)
        clocks.environment_steps += self._num_envs
        clocks.iterations += 1
        self.memory.add(step)
        self._episodes.record(step)
        if self.memory.replay.received * self.ranks.count >= max(self._cfg.warmup_steps, 1):
            ratio = self._cfg.updates_per_step
            earned = int(ratio * clocks.iterations) - int(ratio * (clocks.iterations - 1))
            for done in range(earned):
                # The ranks update together, so they must also stop together.
                looking = done and done % _UPDATES_BETWEEN_LOOKS == 0
                if looking and any(self.ranks.gather(stopping())):
                    break
                batch = self.memory.sample(learner.cfg.batch_size, learner.rng)
                self._losses |= learner.update(batch, clocks.updates)
                clocks.updates += 1
            if self.ranks.count > 1:
                self.ranks.average(learner.running_statistics())

    def flush_log(self) -> dict[str, float]:
        """What has happened since the last call, by TensorBoard tag."""
        scalars = self._episodes.flush()
        scalars |= {f"Loss/{name}": loss.item() for name, loss in self._losses.items()}
        self._losses = {}
        for owner, optimizer in self.learner.optimizers.items():
            for group, rate in optimizer.learning_rates.items():
                scalars[f"LearningRate/{owner}/{group}"] = rate
        scalars["Learner/temperature"] = self.learner.log_alpha.exp().item()
        scalars["Learner/reward_divisor"] = self.memory.scale.divisor.item()
        scalars["Learner/replay_size"] = len(self.memory.replay)
        scalars["Learner/updates"] = self.clocks.updates
        return scalars

    def require_finite(self) -> None:
        weights = [*self.learner.actor.parameters(), *self.learner.critics.parameters()]
        if not all(weight.isfinite().all() for weight in weights):
            raise UserError(
                f"The learner's weights are not finite after {self.clocks.updates:,} updates. "
                "Check the size of the task's observations and rewards, or lower "
                "algo.learning_rate. Earlier checkpoints are untouched."
            )

    def state_dict(self) -> dict[str, Any]:
        """Everything but replay."""
        self.ranks.announce("state_dict")
        own = {"collector": self._collector.state_dict(), "rng": self.learner.rng.get_state()}
        return {
            "clocks": asdict(self.clocks),
            "actor_name": self.learner.cfg.actor.name,
            "actor_spec": asdict(self.learner.actor_spec),
            "learner": self.learner.state_dict(),
            "memory": self.memory.state_dict(),
            "ranks": self.ranks.gather(own),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if len(state["ranks"]) != self.ranks.count:
            raise UserError(
                f"The run had {len(state['ranks'])} rank(s), and must be resumed with as many."
            )
        own = state["ranks"][self.ranks.index]
        self.clocks = Clocks(**state["clocks"])
        self.learner.load_state_dict(state["learner"] | {"rng": own["rng"]})
        self.memory.load_state_dict(state["memory"])
        self._collector.load_state_dict(own["collector"])
