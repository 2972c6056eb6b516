"""What `unilab-play` hands to a renderer that runs the playback loop itself."""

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
    """A checkpoint whose policy is in memory, so that its file may be deleted."""

    path: Path
    """The file that the checkpoint came from."""
    policy: Callable[[Mapping[str, Tensor]], Tensor]
    """The checkpoint's deterministic policy."""


@runtime_checkable
class CheckpointPolicy(Protocol):
    """A run's policy, which switches from one checkpoint to another only in `hand_over`."""

    current: LoadedCheckpoint | None
    """The checkpoint that acts.

    While it is None, as before a run's first, do not call the policy.
    """
    upcoming: LoadedCheckpoint | None
    """The checkpoint that `hand_over` would switch to."""
    following: bool
    """Whether `poll` loads each new checkpoint."""
    problem: str
    """The reason that the last requested checkpoint did not load, or an empty string."""

    def __call__(self, obs: Mapping[str, Tensor]) -> Tensor:
        """Map observation groups, each (num_envs, size), to actions, (num_envs, action_size)."""

    def paths(self) -> dict[str, Path]:
        """Return the available checkpoints by name, oldest first."""

    def choose(self, name: str) -> None:
        """Make one of `paths` the upcoming one, and stop following."""

    def follow(self, following: bool) -> None:
        """Start or stop following the training, and drop the upcoming checkpoint."""

    def poll(self) -> None:
        """Make the newest checkpoint the upcoming one, if following or if there is none yet."""

    def hand_over(self) -> None:
        """Switch to the upcoming checkpoint and to its step's curriculum. Reset afterwards."""


@dataclass(frozen=True)
class Playback(Generic[EnvT]):
    """A task and a policy, ready to play. Annotate it as `Playback[ArrayRLEnv]`, for example."""

    env: EnvT
    """An `ArrayRLEnv`, or a `ManagerBasedEnv` for a task with no episodes.

    It has not been reset yet. The command closes it.
    """
    policy: CheckpointPolicy | None
    """The policy, or None for the zero action."""
    pause_on_done: bool = False
    """Whether to pause on the frame that ends an episode."""
    grid: bool = False
    """Whether to show every env."""


@runtime_checkable
class InteractiveRenderer(Protocol):
    """A `Renderer` that runs the playback loop, to offer controls such as pausing."""

    @property
    def is_closed(self) -> bool:
        """Whether the user or the program has closed the window."""

    def render(self) -> None:
        """Draw the scene's current state."""

    def close(self) -> None:
        """Close the window."""

    def take_over(self, playback: Playback[Any]) -> None:
        """Reset, step and draw the environment until the user has finished. `close` follows."""
