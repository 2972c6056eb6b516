"""What a term may read and change. Tensors have worlds first, unless their shapes say otherwise."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from unilab_core.contracts.terms import Action, Command
from unilab_core.errors import UserError, unknown

SceneT = TypeVar("SceneT")
CommandT = TypeVar("CommandT", bound=Command)
ActionT = TypeVar("ActionT", bound=Action)


class Commands:
    """A task's commands."""

    terms: dict[str, Any]
    """Each `Command` by name, in the order of the config."""

    def __getitem__(self, name: str | Command) -> Any:
        """The command of that name. A command is returned as it is."""
        if isinstance(name, Command):
            return name
        if name not in self.terms:
            raise UserError(unknown("command", name, self.terms))
        return self.terms[name]


class Actions:
    """A task's actions, and what the policy has asked of them."""

    terms: dict[str, Any]
    """Each `Action` by name, in the order of their values."""
    size: int
    """How many values they take together."""
    current: Tensor
    """The last action, clamped to [-1, 1], (num_envs, size). It is zero after a reset."""
    previous: Tensor
    """The action before `current`, (num_envs, size). It is zero after a reset."""


class Terminations:
    """Which episodes end in this step. Rewards and metrics may read it."""

    terminated: Tensor
    """Worlds that failed, diverged ones included, (num_envs,) bool."""
    truncated: Tensor
    """Worlds that a `time_out` term cut short, (num_envs,) bool. It leaves out the time limit."""


class Rewards(ABC):
    """A task's reward terms and their weights."""

    names: tuple[str, ...]
    """The terms' names, in the order of the config."""
    weights: Tensor
    """Per second, (terms,). Change them with `set_weight`."""
    values: Tensor
    """The last step's terms, unweighted and before dt, (terms, num_envs)."""

    @abstractmethod
    def set_weight(self, name: str, weight: float) -> None:
        """Change one term's weight from the next step on, as a curriculum may.

        A weight that the config's `env.rewards` sets stays as it is, with a notice.
        """


class Observations:
    """A task's groups of observations."""

    sizes: dict[str, int]
    """How many values each group has."""
    current: dict[str, Tensor]
    """The latest observations by group, (num_envs, size). Reading them changes nothing."""


class Context(ABC, Generic[SceneT]):
    """A term's first argument. Terms annotate it as `TermContext`, whose scene is a `Scene`.

    Terms are built in the order commands, actions, events, terminations, rewards, metrics,
    observations and curricula. A constructor may read only what is built before it.
    """

    scene: SceneT
    """The entities and sensors."""
    num_envs: int
    """How many worlds there are."""
    device: torch.device
    """Where every tensor is."""
    step_dt: float
    """Seconds per control step."""
    rng: torch.Generator
    """The only source of randomness that terms should use."""
    case: Tensor
    """Which of the task's `cases` each world is to play from its next reset, (num_envs,).

    An evaluation sets it, and otherwise world i has case i, modulo their count. In training a task
    may draw its own.
    """
    commands: Commands
    """`commands["name"]` is a command, with its class unchecked."""
    actions: Actions
    """The action terms, and the last two actions."""
    terminations: Terminations
    """Which episodes end in this step."""
    rewards: Rewards
    """The reward terms' weights and latest values."""
    observations: Observations
    """The latest observations."""

    @abstractmethod
    def uniform(self, low: float | Tensor, high: float | Tensor, *shape: int) -> Tensor:
        """Seeded draws from [low, high), (num_envs, *shape)."""

    def command(self, name: str | None, kind: type[CommandT]) -> CommandT:
        """The command called `name`, checked to be a `kind`. With None, the only one that is."""
        return _choose("command", self.commands.terms, name, kind)

    def action(self, name: str | None, kind: type[ActionT]) -> ActionT:
        """The action called `name`, checked to be a `kind`. With None, the only one that is."""
        return _choose("action", self.actions.terms, name, kind)


def _choose(noun: str, terms: Mapping[str, Any], name: str | None, kind: type) -> Any:
    fitting = [key for key, term in terms.items() if isinstance(term, kind)]
    choices = ", ".join(fitting) or "none"
    if name is None:
        if len(fitting) > 1:
            raise UserError(f"Several {noun}s are of class {kind.__name__}. Name one: {choices}.")
        if not fitting:
            raise UserError(
                f"No {noun} of class {kind.__name__} is built before this term. "
                f"The {noun}s so far: {', '.join(terms) or 'none'}."
            )
        return terms[fitting[0]]
    if name not in terms:
        raise UserError(unknown(noun, name, fitting))
    if name not in fitting:
        raise UserError(
            f"The {noun} {name!r} is of class {type(terms[name]).__name__}, "
            f"not {kind.__name__}. Choices: {choices}."
        )
    return terms[name]
