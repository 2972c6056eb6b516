"""All that changes as one rank trains."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from unilab_core import UserError
from unilab_core.errors import notify
from unilab_rl.collection.collector import Collector
from unilab_rl.collection.remote import RemoteCollector
from unilab_rl.config import TrainSetup, algorithm_named
from unilab_rl.contracts import AlgorithmSpec, Clocks
from unilab_rl.machine.hardware import find_device, restore_generator, use_threads
from unilab_rl.machine.ranks import ALONE, TorchRanks
from unilab_rl.runs.checkpoints import require_storable
from unilab_rl.runs.weights import start_from
from unilab_rl.training.divergence import DivergenceLog
from unilab_rl.training.episodes import EpisodeLog


class TrainingState:
    """The worlds, the algorithm and the clocks. It knows nothing of files or of the terminal."""

    def __init__(
        self,
        setup: TrainSetup[Any],
        collector: Collector | RemoteCollector,
        ranks: TorchRanks = ALONE,
        resuming: bool = False,
        description: Mapping[str, Any] | None = None,
        device: torch.device | None = None,
    ) -> None:
        """The last three are as in `AlgorithmSpec`. The device defaults to the config's."""
        self.collector, self.ranks = collector, ranks
        self.worlds = setup.env.num_envs * ranks.count
        """Of all the ranks together."""
        device, shape = device or find_device(setup.train.device), collector.shape
        self.device = device
        if isinstance(collector, Collector) and collector.env.device.type != "cpu":
            _tell_if_apart(collector.env.device, device)
        use_threads(setup.train.threads)
        if shape.action_size == 0:
            raise UserError(f"The task {setup.task.name!r} has no actions, so nothing to learn.")
        self._rng = torch.Generator(device).manual_seed(setup.seed + ranks.index)
        build = algorithm_named(setup.algo.name)
        spec = AlgorithmSpec(setup, shape, device, self._rng, ranks, resuming, description)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(setup.seed)
            self.algorithm = build(spec)
        if setup.train.init_from and not resuming:
            start_from(setup.train.init_from, self.algorithm, spec)
        self._algorithm_state()  # now, rather than at the first checkpoint
        self.clocks = Clocks()
        self.episodes, self.divergence = EpisodeLog(), DivergenceLog(setup.env.num_envs)
        self.losses: dict[str, Tensor | float] = {}
        """The latest of each, since they were last logged."""

    def flush_log(self) -> dict[str, float]:
        """What has happened since the last call, by tag."""
        losses, self.losses = self.losses, {}
        return {
            **self.episodes.flush(),
            **self.divergence.flush(),
            **{f"Loss/{name}": _as_number(loss) for name, loss in losses.items()},
            **self.algorithm.scalars(),
            "Learner/updates": self.clocks.updates,
        }

    def require_finite(self) -> None:
        if not all(weight.isfinite().all() for weight in self.algorithm.parameters()):
            raise UserError(
                f"The learner's weights are not finite after {self.clocks.updates:,} updates. "
                "Check the size of the task's observations and rewards, or lower "
                "algo.learning_rate. Earlier checkpoints are untouched."
            )

    def state_dict(self) -> dict[str, Any]:
        """Everything but replay. All the ranks call it together."""
        own = {"collector": self.collector.state_dict(), "rng": self._rng.get_state()}
        return {
            "clocks": asdict(self.clocks),
            "algorithm": self._algorithm_state(),
            "ranks": self.ranks.gather(own),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if len(state["ranks"]) != self.ranks.count:
            raise UserError(
                f"The run had {len(state['ranks'])} rank(s), and must be resumed with as many."
            )
        own = state["ranks"][self.ranks.index]
        self.clocks = Clocks(**state["clocks"])
        self.algorithm.load_state_dict(state["algorithm"])
        restore_generator(self._rng, own["rng"])
        self.collector.load_state_dict(own["collector"])

    def _algorithm_state(self) -> dict[str, Any]:
        state = self.algorithm.state_dict()
        require_storable(state, "The algorithm's state_dict()")
        return state


def _tell_if_apart(worlds: torch.device, learner: torch.device) -> None:
    if worlds != learner:
        notify(
            f"The worlds are on {worlds} and the learner on {learner}, so every step is copied "
            f"between them. Set train.device={worlds}."
        )


def _as_number(loss: Tensor | float) -> float:
    return loss.item() if isinstance(loss, Tensor) else float(loss)
