"""All that changes as one rank trains: its envs, algorithm, clocks and episode statistics."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from unilab_core import UserError
from unilab_core.envs import FirstBlowUp, reward_shares
from unilab_core.errors import notify
from unilab_rl.checkpoints import require_storable
from unilab_rl.collection import Collector, ProcessCollector
from unilab_rl.config import TrainSetup, find_algorithm
from unilab_rl.contracts import AlgorithmSpec, Clocks, Experience, TaskShape
from unilab_rl.devices import find_device, restore_generator, set_threads
from unilab_rl.distributed import SINGLE_PROCESS, TorchRanks
from unilab_rl.training.warm_start import warm_start

_MIN_DIVERGED_TO_STOP, _RECENT_EPISODES_PER_ENV = 20, 10


class TrainingState:
    """The envs, the algorithm and the clocks of one rank. It writes no files and no logs."""

    def __init__(
        self,
        setup: TrainSetup[Any],
        collector: Collector | ProcessCollector,
        ranks: TorchRanks = SINGLE_PROCESS,
        resuming: bool = False,
        description: Mapping[str, Any] | None = None,
        device: torch.device | None = None,
    ) -> None:
        """The last three arguments are as in `AlgorithmSpec`. `device` defaults to the config's."""
        self.collector, self.ranks = collector, ranks
        self.total_envs = setup.env.num_envs * ranks.count
        """The number of envs over all ranks."""
        device, shape = device or find_device(setup.train.device), collector.shape
        self.device = device
        if isinstance(collector, Collector):
            _notify_of_copies(collector.env.device, device)
        set_threads(setup.train.threads)
        if shape.action_size == 0:
            raise UserError(f"The task {setup.task.name!r} has no actions, so nothing to learn.")
        self._rng = torch.Generator(device).manual_seed(setup.seed + ranks.index)
        algorithm_class = find_algorithm(setup.algo.name)
        spec = AlgorithmSpec(setup, shape, device, self._rng, ranks, resuming, description)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(setup.seed)
            self.algorithm = algorithm_class(spec)
        if setup.train.init_from and not resuming:
            warm_start(setup.train.init_from, self.algorithm, spec)
        self._algorithm_state()  # an unstorable state is refused before training begins
        self.clocks = Clocks()
        self.episodes, self.divergence = (
            EpisodeStatistics(shape),
            DivergenceStatistics(setup.env.num_envs),
        )
        self.losses: dict[str, Tensor | float] = {}
        """The latest value of each loss since the last log."""

    def flush_log(self) -> dict[str, float]:
        """Return the scalars to log since the last call, by tag."""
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
        """Return everything but the replay buffer. All ranks must call it together."""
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


def _notify_of_copies(envs: torch.device, learner: torch.device) -> None:
    if envs.type != "cpu" and envs != learner:
        notify(
            f"The envs are on {envs} and the learner on {learner}, so every step is copied "
            f"between them. Set train.device={envs}."
        )


def _as_number(loss: Tensor | float) -> float:
    return loss.item() if isinstance(loss, Tensor) else float(loss)


class EpisodeStatistics:
    """Averages values over steps, and results over finished episodes, without a device sync."""

    def __init__(self, shape: TaskShape) -> None:
        self._shape = shape
        self._weights: Tensor | None = None
        self._return: Tensor | float = 0.0
        self._length: Tensor | float = 0.0
        self._totals: dict[tuple[str, ...], tuple[Tensor, Tensor]] = {}
        self._latest: dict[str, Tensor | float] = {}

    def record(self, step: Experience) -> None:
        done, info = step.terminated | step.truncated, step.info
        total, length = self._return + step.reward, self._length + torch.ones_like(step.reward)
        self._return, self._length = total * ~done, length * ~done
        per_step = {f"RewardTerm/{name}": value for name, value in info["reward_terms"].items()}
        shares = reward_shares(info, self._shape.reward_terms, self._shape.step_dt)
        per_step |= {f"RewardShare/{name}": share for name, share in shares.items()}
        self._weights = info.get("reward_weights")
        for name, value in info["log"].items():
            per_env = isinstance(value, Tensor) and value.shape == done.shape
            (per_step if per_env else self._latest)[name] = value
        self._accumulate({"Reward/total": step.reward, **per_step}, ~info["diverged"])
        per_episode = {
            "Episode/return": total,
            "Episode/length": length,
            **{f"Episode/{name}": value for name, value in info["metrics"].items()},
            **{f"Termination/{name}": value for name, value in info["terminations"].items()},
            "Termination/diverged": info["diverged"],
        }
        self._accumulate(per_episode, done)

    def flush(self) -> dict[str, float]:
        """Return the means since the last call, without those that had no samples."""
        scalars = {name: float(value) for name, value in self._latest.items()}
        for names, (sums, count) in self._totals.items():
            if count:
                scalars.update(zip(names, (sums / count).tolist(), strict=True))
        self._totals, self._latest = {}, {}
        return scalars

    def reward_weights(self) -> dict[str, float]:
        """Return each reward term's weight in the latest step."""
        weights = [] if self._weights is None else self._weights.tolist()
        return {
            name: float(f"{w:.6g}")
            for name, w in zip(self._shape.reward_terms, weights, strict=False)
        }

    def _accumulate(self, values: dict[str, Tensor], counted: Tensor) -> None:
        sums, count = self._totals.get(tuple(values), (0, 0))
        added = torch.where(counted, torch.stack(list(values.values())), 0).sum(1)
        self._totals[tuple(values)] = sums + added, count + counted.sum()


class DivergenceStatistics:
    """Counts the training episodes that go non-finite, and where they do.

    Its rates count the episodes under way too, since those that diverge are the first to end.
    """

    def __init__(self, num_envs: int) -> None:
        self._num_envs = num_envs
        self._pending: dict[str, Tensor] = {}
        self._totals: Counter[str] = Counter()
        self._recent_ended = self._recent_diverged = 0.0
        self.first_blow_up = FirstBlowUp()

    def record(self, step: Experience) -> None:
        self.first_blow_up.record(step.info)
        masks = {"ended": step.terminated | step.truncated, "diverged": step.info["diverged"]}
        masks |= step.info.get("non_finite", {})
        for name, count in zip(masks, torch.stack(list(masks.values())).sum(1), strict=True):
            self._pending[name] = self._pending.get(name, 0) + count

    def flush(self) -> dict[str, float]:
        """Return each source's fraction of the episodes that have ended since the last call."""
        counts = {name: int(count) for name, count in self._pending.items()}
        self._totals.update(counts)
        self._pending, ended = {}, counts.get("ended", 0)
        horizon = _RECENT_EPISODES_PER_ENV * max(self._num_envs, _MIN_DIVERGED_TO_STOP)
        decay = max(1 - ended / horizon, 0)
        self._recent_ended = decay * self._recent_ended + ended
        self._recent_diverged = decay * self._recent_diverged + counts.get("diverged", 0)
        return {f"NonFinite/{name}": counts.get(name, 0) / ended for name in self.sources if ended}

    @property
    def sources(self) -> list[str]:
        """The sources so far, such as `physics` or `rewards.NAME`, the most frequent first."""
        counted = self._totals.most_common()
        return [name for name, count in counted if count and name not in ("ended", "diverged")]

    @property
    def rate(self) -> float:
        """The fraction of all flushed episodes that diverged."""
        return self._totals["diverged"] / (self._totals["ended"] + self._num_envs)

    @property
    def recent_rate(self) -> float:
        """The fraction of recent episodes that diverged, with older ones decaying."""
        return self._recent_diverged / (self._recent_ended + self._num_envs)

    @property
    def is_excessive(self) -> bool:
        """Whether most recent episodes diverged, so that training should stop."""
        return self._recent_diverged >= _MIN_DIVERGED_TO_STOP and self.recent_rate > 0.5
