"""The interfaces of learning algorithms and loggers. Importing this module does not load torch."""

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
    """The sizes and the timing of a task, which are all that an algorithm knows of it."""

    observation_sizes: Mapping[str, int]
    """The size of each observation group. There is always an `actor` group."""
    action_size: int
    """The number of values in one env's action."""
    step_dt: float
    """The duration of a control step, in seconds."""
    reward_terms: Sequence[str] = ()
    """The names of the reward terms, for a task whose reward is dt × Σ weight × term."""


@dataclass(frozen=True)
class Experience:
    """One vector step: a transition for each env.

    Its tensors have envs on the first axis and are never overwritten. They are on the envs'
    device, or on the host if another process collected them.
    """

    obs: Mapping[str, Tensor]
    """The observations that were acted on, by group, each (num_envs, size)."""
    action: Tensor
    """The action before the environment clamped it to [-1, 1], (num_envs, action_size)."""
    reward: Tensor
    """The reward of each env, (num_envs,)."""
    terminated: Tensor
    """Whether the episode reached a terminal state, whose value is zero, (num_envs,) bool."""
    truncated: Tensor
    """Whether the episode timed out, so that `final_obs` is bootstrapped, (num_envs,) bool."""
    final_obs: Mapping[str, Tensor]
    """The observations that the action led to, before any reset."""
    next_obs: Mapping[str, Tensor]
    """The observations to act on next: `final_obs`, or the first of a new episode."""
    info: Mapping[str, Any]
    """The step's `ArrayEnvState.info`."""
    stage: tuple[int, ...]
    """The curriculum stage under which the step was taken."""


@dataclass
class Clocks:
    """The three counters of a run. The trainer advances them, and an algorithm only reads them."""

    environment_steps: int = 0
    """The transitions collected over all envs and ranks. Budgets, curricula and logs use it."""
    iterations: int = 0
    """The vector steps taken, each of which steps every env once."""
    updates: int = 0
    """The updates that `Algorithm.update` has yielded."""


class Ranks(Protocol):
    """The processes of a data-parallel run under `torchrun`.

    Every rank must make the same calls in the same order. In a single process they cost nothing.
    """

    @property
    def index(self) -> int:
        """The rank of this process, counted from 0."""

    @property
    def count(self) -> int:
        """The number of processes."""

    def average(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor, such as a gradient, by its mean over the ranks."""

    def concatenate(self, tensor: Tensor) -> Tensor:
        """Return every rank's `tensor`, joined along the first axis in rank order."""


@dataclass(frozen=True)
class AlgorithmSpec:
    """Everything that an algorithm is built from."""

    setup: Any
    """The run's whole config. `setup.algo` is an instance of the algorithm's `config`."""
    shape: TaskShape
    """The task's observation and action sizes."""
    device: torch.device
    """The device to learn on, from `train.device`."""
    rng: torch.Generator
    """This rank's random generator for learning, on `device`. It is saved with the run."""
    ranks: Ranks
    """The run's processes. Each has `env.num_envs` envs, and all start with the same weights."""
    resuming: bool = False
    """Whether `load_state_dict` is about to be called."""
    description: Mapping[str, Any] | None = None
    """The `describe()` of the evaluation environment on rank 0, and None on the other ranks."""


class Checkpointable(Protocol):
    """An object whose state is tensors and plain values."""

    def state_dict(self) -> dict[str, Any]:
        """Return the state."""

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore the state that `state_dict` returned."""


class Explorer(Protocol):
    """The exploration policy of an algorithm, of which a collector process holds a copy."""

    @property
    def network(self) -> nn.Module:
        """The module that holds all that is learned. The copy loads its state before each step."""

    def act(
        self, obs: Mapping[str, Tensor], rng: torch.Generator, environment_steps: int
    ) -> Tensor:
        """Return exploratory actions, as `Algorithm.act` does."""


class Algorithm(ABC):
    """The base class of learning algorithms.

    The trainer calls `act`, `record` and `update` once in each iteration. It seeds torch while the
    algorithm is built, and takes care of clocks, checkpoints, evaluation, export and logs.
    """

    config: ClassVar[type[Any]]
    """The model of the `algo` section, which is a subclass of `AlgoCfg`."""
    policy: nn.Module
    """The deterministic network that is evaluated, played and exported, from `new_policy`."""
    explorer: Explorer | None = None
    """The exploration policy, which `train.collector=process` needs beside `new_explorer`."""
    replay: Checkpointable | None = None
    """A buffer that is too large for every checkpoint. It is saved when a run stops cleanly."""
    spreads_time_outs: bool = False
    """Whether the first episodes are shortened at random, so that envs do not time out together."""

    @abstractmethod
    def __init__(self, spec: AlgorithmSpec) -> None:
        """Build the networks on `spec.device`, and set `policy`."""

    @classmethod
    @abstractmethod
    def new_policy(cls, cfg: Any, shape: TaskShape) -> nn.Module:
        """Return an untrained `policy` for the `algo` section `cfg`, to load saved weights into.

        It maps the `actor` group, (batch, size), to deterministic actions in [-1, 1]. A network
        that reads another group, or that is recurrent, subclasses `PolicyNetwork`.
        """

    @abstractmethod
    def act(
        self, obs: Mapping[str, Tensor], rng: torch.Generator, environment_steps: int
    ) -> Tensor:
        """Return exploratory actions, (num_envs, action_size).

        Gradients are off. `obs` and `rng` are on the envs' device, and `rng` is saved with the run.
        """

    @abstractmethod
    def record(self, step: Experience) -> None:
        """Store the transitions that followed from the last action."""

    @abstractmethod
    def update(self, clocks: Clocks) -> Iterator[Mapping[str, Tensor | float]]:
        """Make the updates that are due, if any, and yield each one's losses by name.

        The latest losses are logged as `Loss/NAME`. A stopping run may not exhaust the generator.
        """

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """Return all that resuming needs, `policy`'s weights included, as tensors and plain values.

        Every rank resumes from the state of rank 0.
        """

    @abstractmethod
    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore the state that `state_dict` returned."""

    def begin(self, obs: Mapping[str, Tensor]) -> None:  # noqa: B027
        """Take the first observations after every env is reset, as a run starts or resumes."""

    def start_from(self, state: Mapping[str, Any] | None) -> None:  # noqa: B027
        """Load any other weights, such as a critic's, after `--init-from` has loaded `policy`.

        `state` is the earlier run's `state_dict`, or None if that run used another algorithm.
        """

    def scalars(self) -> Mapping[str, float]:
        """Return further values to log, by tag. It is called every `train.log_every` steps."""
        return {}

    def parameters(self) -> Iterable[Tensor]:
        """Return the weights that must stay finite. A NaN in one ends the run without saving."""
        return self.policy.parameters()

    @classmethod  # noqa: B027
    def check(cls, setup: Any) -> None:
        """Raise a `UserError` for an unusable config, before the task prepares its files."""

    @classmethod
    def new_explorer(cls, setup: Any, shape: TaskShape) -> Explorer:
        """Return an untrained `explorer`. An algorithm that does not define it collects inline."""
        raise NotImplementedError


@dataclass(frozen=True)
class LoggerSpec:
    """Everything that a logger is built from."""

    folder: Path
    """The run's folder. Write through `unilab_core.runs.Folder`, which follows no link out."""
    setup: Any
    """The run's whole config."""
    resumed_at: int | None
    """The resumed checkpoint's environment steps, or None in a new run. Later logs are stale."""


class Logger(ABC):
    """The base class of loggers, which run on rank 0. One that raises is dropped with a warning."""

    @abstractmethod
    def log(self, scalars: Mapping[str, float], environment_steps: int) -> None:
        """Record values by tag, such as `Episode/return`. The tags vary from call to call."""

    def log_evaluation(
        self, scores: Mapping[str, float], environment_steps: int, wall_seconds: float
    ) -> None:
        """Record an evaluation's scores. By default they are passed to `log` as `Eval/NAME`."""
        self.log({f"Eval/{name}": score for name, score in scores.items()}, environment_steps)

    def say(self, message: str) -> None:  # noqa: B027
        """Record a line of text that is meant for the user."""

    def finish(self, summary: Mapping[str, Any]) -> None:  # noqa: B027
        """Record the contents of `summary.json`, once the run has stopped cleanly."""

    def close(self) -> None:  # noqa: B027
        """Release files and connections. It is called however the run ends."""
