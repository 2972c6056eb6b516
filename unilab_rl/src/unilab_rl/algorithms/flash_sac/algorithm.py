"""FlashSAC, as the trainer sees it."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from unilab_core import UserError
from unilab_rl.algorithms.flash_sac.actor import MeanAction, new_actor
from unilab_rl.algorithms.flash_sac.batching import Batcher
from unilab_rl.algorithms.flash_sac.config import FlashSacCfg
from unilab_rl.algorithms.flash_sac.exploration import NoisyExplorer
from unilab_rl.algorithms.flash_sac.learner import Learner, Sizes
from unilab_rl.algorithms.flash_sac.room import require_room_to_learn, require_room_to_start
from unilab_rl.contracts import Algorithm, AlgorithmSpec, Clocks, Experience, TaskShape
from unilab_rl.machine.hardware import can_compile, fastest_precision
from unilab_rl.replay.buffer import Replay
from unilab_rl.replay.layout import ObservationLayout
from unilab_rl.runs.weights import load_weights


class FlashSac(Algorithm):
    config = FlashSacCfg
    explorer: NoisyExplorer
    replay: Replay

    def __init__(self, spec: AlgorithmSpec) -> None:
        setup, shape, device, ranks = spec.setup, spec.shape, spec.device, spec.ranks
        self._train, self._ranks = setup.train, ranks
        layout = _layout(setup, shape)
        require_room_to_learn(setup, layout, shape.action_size, device)
        self.batcher = Batcher(spec, layout)

        train, worlds = setup.train, setup.env.num_envs * ranks.count
        learning_iterations = max(train.total_steps - train.warmup_steps, 0) / worlds
        precision = fastest_precision(device) if train.precision == "auto" else train.precision
        if train.precision == "auto" and ranks.index == 0:
            print(f"train.precision=auto chose {precision}.")
        self.learner = Learner(
            setup.algo,
            Sizes(layout.actor_size, layout.critic_size, shape.action_size),
            planned_updates=math.ceil(learning_iterations * train.updates_per_step),
            device=device,
            seed=setup.seed,
            precision=precision,
            compiled=train.compile and can_compile(device),
            graphed=train.cuda_graph and device.type == "cuda" and ranks.count == 1,
            ranks=ranks,
            rng=spec.rng,
        )
        self.policy = MeanAction(self.learner.policy)
        self.explorer = NoisyExplorer(self.learner.actor, setup, shape.action_size)
        self.replay = self.batcher.replay
        if train.compile and ranks.index == 0:
            _tell_of_compiling(device)

    @classmethod
    def check(cls, setup: Any) -> None:
        require_room_to_start(setup)

    @classmethod
    def new_policy(cls, cfg: FlashSacCfg, shape: TaskShape) -> nn.Module:
        return MeanAction(new_actor(cfg.actor, shape))

    @classmethod
    def new_explorer(cls, setup: Any, shape: TaskShape) -> NoisyExplorer:
        return NoisyExplorer(new_actor(setup.algo.actor, shape), setup, shape.action_size)

    def begin(self, obs: Mapping[str, Tensor]) -> None:
        """Episodes that a saved replay was following end as truncated."""
        self.batcher.begin(obs)

    def act(
        self, obs: Mapping[str, Tensor], rng: torch.Generator, environment_steps: int
    ) -> Tensor:
        return self.explorer.act(obs, rng, environment_steps)

    def record(self, step: Experience) -> None:
        self.batcher.add(step)

    def update(self, clocks: Clocks) -> Iterator[Mapping[str, Tensor]]:
        if self.replay.received * self._ranks.count < max(self._train.warmup_steps, 1):
            return
        learner, ratio = self.learner, self._train.updates_per_step
        due = int(ratio * clocks.iterations) - int(ratio * (clocks.iterations - 1))
        for index in range(clocks.updates, clocks.updates + due):
            batch = self.batcher.sample(learner.cfg.batch_size, learner.rng)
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
            "Learner/reward_divisor": self.batcher.scale.divisor.item(),
            "Learner/replay_size": len(self.replay),
        }

    def parameters(self) -> Iterable[Tensor]:
        return [*self.learner.actor.parameters(), *self.learner.critics.parameters()]

    def state_dict(self) -> dict[str, Any]:
        return {"learner": self.learner.state_dict(), "memory": self.batcher.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.learner.load_state_dict(state["learner"])
        self.batcher.load_state_dict(state["memory"])

    def start_from(self, state: Mapping[str, Any] | None) -> None:
        """The reward's scale starts afresh, which keeps the critics' values true to new weights."""
        learner = self.learner
        learner.actor.load_state_dict(learner.policy.state_dict())
        if state is not None:
            load_weights(learner.critics, state["learner"]["critics"], "critic")
            load_weights(learner.targets, state["learner"]["targets"], "critic")
            learner.log_alpha.detach().copy_(state["learner"]["log_alpha"])


def _layout(setup: Any, shape: TaskShape) -> ObservationLayout:
    sizes, guided = shape.observation_sizes, bool(setup.algo.guidance)
    if guided and sizes.get("suggestion") != shape.action_size:
        raise UserError(
            f"algo.guidance needs an observation group named 'suggestion', with the action's "
            f"{shape.action_size} values. Add one to the task, or set algo.guidance=0."
        )
    appended = ("suggestion",) if guided else ()
    return ObservationLayout.of(sizes, setup.replay.compact_critic, appended)


def _tell_of_compiling(device: torch.device) -> None:
    if can_compile(device):
        print("The first update compiles the learner, which can take a minute.")
    else:
        print("No C++ compiler was found, so the learner runs uncompiled and is slower.")
