"""The interfaces of learning algorithms and loggers. Importing it does not load torch."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

if TYPE_CHECKING:
    import torch
    from torch import Tensor, nn


@dataclass(frozen=True)
class TaskShape:
    """What an algorithm knows of a task."""

    observation_sizes: Mapping[str, int]
    """By group. There is always `actor`, which is what the policy sees."""
    action_size: int
    """Values in one world's action."""
    step_dt: float
    """Seconds per control step."""
    reward_terms: Sequence[str] = ()
    """The terms' names, where the reward is dt × Σ weight × term."""


@dataclass(frozen=True)
class Experience:
    """One step of every world. Tensors have worlds first, and are never overwritten.

    They are on the worlds' device, or on the host if another process collected them.
    """

    obs: Mapping[str, Tensor]
    """What was acted on, by group."""
    action: Tensor
    """As the algorithm gave it, before the environment clamped it to [-1, 1]."""
    reward: Tensor
    """(num_envs,)."""
    terminated: Tensor
    """The episode has no future, so nothing is to be bootstrapped, (num_envs,) bool."""
    truncated: Tensor
    """The episode was cut short, so `final_obs` still has a value, (num_envs,) bool."""
    final_obs: Mapping[str, Tensor]
    """What the action led to, before any reset."""
    next_obs: Mapping[str, Tensor]
    """What is acted on next: `final_obs`, or a new episode's first observation."""
    info: Mapping[str, Any]
    """As `ArrayEnvState.info`."""
    stage: tuple[int, ...]
    """The curriculum stage under which the step was taken."""


@dataclass
class Clocks:
    """The three counters of a run. The trainer advances them; an algorithm only reads them."""

    environment_steps: int = 0
    """Transitions collected, summed over worlds and ranks. Budgets, curricula and logs use it."""
    iterations: int = 0
    """Steps of all the worlds together."""
    updates: int = 0
    """Those that `Algorithm.update` has reported."""


class Ranks(Protocol):
    """A run's processes under `torchrun`. All must make the same calls; alone, each is free."""

    @property
    def index(self) -> int:
        """Of this process, from 0."""

    @property
    def count(self) -> int:
        """How many processes there are."""

    def average(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor, such as a gradient, by its mean over the ranks."""

    def concatenate(self, tensor: Tensor) -> Tensor:
        """Every rank's rows, in the order of the ranks."""


@dataclass(frozen=True)
class AlgorithmSpec:
    """What an algorithm is built from."""

    setup: Any
    """The run's whole config. `setup.algo` is an instance of the algorithm's `config`."""
    shape: TaskShape
    """The task's sizes."""
    device: torch.device
    """Where to learn, from `train.device`."""
    rng: torch.Generator
    """For the draws of learning, on `device`. It is this rank's own, and is saved with the run."""
    ranks: Ranks
    """Each has its own `env.num_envs` worlds, and all start with the same weights."""
    resuming: bool = False
    """Whether `load_state_dict` is about to be called."""
    description: Mapping[str, Any] | None = None
    """The `describe()` of an evaluation's environment. None past the first rank."""


class Saved(Protocol):
    """Anything whose state is tensors and plain values."""

    def state_dict(self) -> dict[str, Any]:
        """The state."""

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore what `state_dict` gave."""


class Explorer(Protocol):
    """The part of an algorithm that acts in training, for a copy in another process."""

    @property
    def network(self) -> nn.Module:
        """All that learning changes. The copy takes its state before each step."""

    def act(
        self, obs: Mapping[str, Tensor], rng: torch.Generator, environment_steps: int
    ) -> Tensor:
        """As `Algorithm.act`."""


class Algorithm(ABC):
    """Acts, takes in experience, updates, saves and gives a policy.

    The trainer calls `act`, `record` and `update` once in each iteration. It seeds torch while the
    algorithm is built, and sees to clocks, checkpoints, evaluation, export and logs.
    """

    config: ClassVar[type[Any]]
    """The model of the `algo` section: a subclass of the trainer's `AlgoCfg`."""
    policy: nn.Module
    """What is evaluated, played and exported, as `new_policy` builds it."""
    explorer: Explorer | None = None
    """With this and `new_explorer`, `train.collector=process` acts while the algorithm learns."""
    replay: Saved | None = None
    """Experience that is too large for every checkpoint. It is saved when a run stops cleanly."""
    spreads_time_outs: bool = False
    """Cut the first episodes short at random, so that one step holds every stage of an episode."""

    @abstractmethod
    def __init__(self, spec: AlgorithmSpec) -> None:
        """Build the networks on `spec.device`, and set `policy`."""

    @classmethod
    @abstractmethod
    def new_policy(cls, cfg: Any, shape: TaskShape) -> nn.Module:
        """An untrained network for the `algo` section `cfg`, to load a checkpoint's `policy` into.

        It maps the `actor` group, (batch, size), to deterministic actions in [-1, 1]. To read
        another group, or to have a memory, subclass the trainer's `PolicyNetwork`.
        """

    @abstractmethod
    def act(
        self, obs: Mapping[str, Tensor], rng: torch.Generator, environment_steps: int
    ) -> Tensor:
        """Exploring actions, (num_envs, action_size). Gradients are off.

        `obs` and `rng` are on the worlds' device, and `rng` is saved with the run.
        """

    @abstractmethod
    def record(self, step: Experience) -> None:
        """Take in what followed from the last action."""

    @abstractmethod
    def update(self, clocks: Clocks) -> Iterator[Mapping[str, Tensor | float]]:
        """Make the updates that are due, if any, and yield each one's losses by name.

        The latest are logged as `Loss/NAME`. A run that is stopping may not ask for the rest.
        """

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """What resuming needs, as tensors and plain values. The first rank's serves them all.

        Include the weights of `policy`: the trainer does not restore them.
        """

    @abstractmethod
    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore what `state_dict` gave."""

    def begin(self, obs: Mapping[str, Tensor]) -> None:  # noqa: B027
        """Every world has started a new episode, as a run starts or resumes."""

    def start_from(self, state: Mapping[str, Any] | None) -> None:  # noqa: B027
        """`--init-from` has loaded `policy`. Take any other weights, such as a critic's.

        `state` is the earlier run's `state_dict`, or None if that was another algorithm's.
        """

    def scalars(self) -> Mapping[str, float]:
        """More to log, by tag. It is asked once in `train.log_every` steps."""
        return {}

    def parameters(self) -> Iterable[Tensor]:
        """The weights that must stay finite. If one does not, the run ends without saving."""
        return self.policy.parameters()

    @classmethod  # noqa: B027
    def check(cls, setup: Any) -> None:
        """Refuse a config with a `UserError`, before the task spends time on preparing."""

    @classmethod
    def new_explorer(cls, setup: Any, shape: TaskShape) -> Explorer:
        """An untrained `explorer`. Without one, `train.collector=process` collects inline."""
        raise NotImplementedError


@dataclass(frozen=True)
class LoggerSpec:
    """What a logger is built from."""

    folder: Path
    """The run's. Write in it through `unilab_core.runs.Folder`, which follows no link out of it."""
    setup: Any
    """The run's whole config."""
    resumed_at: int | None
    """The checkpoint's environment steps, after which anything logged is void. None for a start."""


class Logger(ABC):
    """Hears of a run's progress, on the first rank. One that raises is dropped, with a warning."""

    @abstractmethod
    def log(self, scalars: Mapping[str, float], environment_steps: int) -> None:
        """Take values by tag, such as `Episode/return`. The tags vary from call to call."""

    def log_evaluation(
        self, scores: Mapping[str, float], environment_steps: int, wall_seconds: float
    ) -> None:
        """Take an evaluation's scores. By default they go to `log`, as `Eval/NAME`."""
        self.log({f"Eval/{name}": score for name, score in scores.items()}, environment_steps)

    def say(self, message: str) -> None:  # noqa: B027
        """Take a line that is meant for the user."""

    def finish(self, summary: Mapping[str, Any]) -> None:  # noqa: B027
        """The run has stopped cleanly, and this is its `summary.json`."""

    def close(self) -> None:  # noqa: B027
        """Release files and connections. It is called however the run ends."""
