"""What `unilab-play` hands to a renderer that runs the playing itself."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar, runtime_checkable

if TYPE_CHECKING:
    from torch import Tensor

__all__ = ["CheckpointPolicy", "InteractiveRenderer", "LoadedCheckpoint", "Playback"]

EnvT = TypeVar("EnvT")


@dataclass(frozen=True)
class LoadedCheckpoint:
    """A checkpoint whose policy is in memory, so that its file may go."""

    path: Path
    """The file that it came from."""
    policy: Callable[[Mapping[str, Tensor]], Tensor]
    """Its deterministic policy."""


@runtime_checkable
class CheckpointPolicy(Protocol):
    """A run's policy, which changes from one checkpoint to another only in `hand_over`."""

    current: LoadedCheckpoint | None
    """The one that acts. None, and so not to be called, until a followed run has saved one."""
    upcoming: LoadedCheckpoint | None
    """The one that `hand_over` would put in charge."""
    following: bool
    """Whether `poll` takes up each new checkpoint."""
    problem: str
    """Why the last one asked for did not load, or nothing."""

    def __call__(self, obs: Mapping[str, Tensor]) -> Tensor:
        """Observation groups, each (num_envs, size), to actions, (num_envs, action_size)."""

    def paths(self) -> dict[str, Path]:
        """The checkpoints to choose from, by name, oldest first."""

    def choose(self, name: str) -> None:
        """Make one of `paths` the upcoming one, and stop following."""

    def follow(self, following: bool) -> None:
        """Start or stop following the training. It forgets the upcoming checkpoint."""

    def poll(self) -> None:
        """Make the newest checkpoint the upcoming one, if following or still without any."""

    def hand_over(self) -> None:
        """Put the upcoming checkpoint in charge, with the curricula at its step. Reset after it."""


@dataclass(frozen=True)
class Playback(Generic[EnvT]):
    """A task and a policy, ready to play. Annotate it as `Playback[ArrayRLEnv]`, for example."""

    env: EnvT
    """An `ArrayRLEnv`, or a `ManagerBasedEnv` for a task with no episodes. It is yet to be reset.

    The command closes it.
    """
    policy: CheckpointPolicy | None
    """None stands for the zero action."""
    pause_on_done: bool = False
    """The user asks to stop on the frame that ends an episode."""
    grid: bool = False
    """The user asks to see every world."""


@runtime_checkable
class InteractiveRenderer(Protocol):
    """A `Renderer` with one more method, for controls such as pausing or choosing a checkpoint."""

    @property
    def is_closed(self) -> bool:
        """True once the user or the program has closed the window."""

    def render(self) -> None:
        """Show the scene as it is now."""

    def close(self) -> None:
        """Close the window."""

    def take_over(self, playback: Playback[Any]) -> None:
        """Reset, step and show the environment until the user has finished. `close` follows."""
