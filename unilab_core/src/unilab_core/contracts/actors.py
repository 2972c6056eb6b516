"""What a learner and an actor network agree on. Importing it does not load torch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

if TYPE_CHECKING:
    from torch import Tensor, nn

Policy = Callable[[Mapping[str, "Tensor"]], "Tensor"]
"""Observation groups, each (num_envs, size), to actions in [-1, 1], (num_envs, action_size)."""


@runtime_checkable
class RecurrentPolicy(Protocol):
    """A `Policy` whose actions may depend on the episode so far, as a recurrent one's do."""

    def forget(self, worlds: Tensor | None = None) -> None:
        """These worlds, (num_envs,) bool, have started new episodes. None means all."""


@dataclass(frozen=True)
class ActorSpec:
    """What an actor is built for. `options` is the config's `algo.actor.options`, unchecked."""

    observation_size: int
    """How many values the actor reads for one world."""
    action_size: int
    """How many it gives."""
    width: int
    """The config's `algo.actor.width`: units in a hidden layer."""
    blocks: int
    """The config's `algo.actor.blocks`: how deep the network is."""
    options: Mapping[str, Any]
    """The actor's own settings."""


@dataclass(frozen=True)
class ParamGroup:
    """An optimizer group, whose learning rate is always the schedule's times `lr_multiplier`."""

    name: str
    """Its name in logs, as in `LearningRate/actor/NAME`."""
    parameters: Sequence[nn.Parameter]
    """The actor's parameters that belong to it."""
    lr_multiplier: float = 1.0
    """Its learning rate as a multiple of the schedule's."""
