"""What terms are written against: their base classes, and the context that they receive."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from unilab_core.errors import UserError, look_up, unknown
from unilab_core.masks import sample_uniform
from unilab_core.sim.scene import Scene


class Stateful:
    """A term with state, built as `cls(runtime, **params)`.

    Its `__call__` takes only `mask` for an event, `environment_steps` for a curriculum, and
    otherwise nothing.

    An observation is called once a step. Before a reset, that call's changes to its attributes are
    undone, and after the reset it is called again. So keep its state in attributes.
    """

    def reset(self, mask: Tensor) -> None:
        """Start a new episode in the masked envs, (num_envs,) bool, and only in those."""

    def state_dict(self) -> dict[str, Any]:
        """Return the tensors and numbers to keep in a checkpoint. Episodes are not kept."""
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore what `state_dict` returned."""


class Slider(NamedTuple):
    """One number of a command that a user may set in a viewer."""

    label: str
    """The slider's name, with its unit."""
    low: float
    """The lowest value."""
    high: float
    """The highest value."""


class Command(Stateful):
    """A goal that changes over time, such as a target velocity or a frame of a recording.

    Its `reset` runs after the reset events, so it sees the new pose and may write to the scene.
    """

    def advance(self) -> None:
        """Advance by one control step. It runs after rewards and before observations."""

    def sliders(self) -> Sequence[Slider]:
        """Return the sliders by which a viewer's user may drive this command, if any."""
        return ()

    def steer(self, values: Tensor) -> None:
        """Take the `sliders`' values, (num_envs, sliders).

        While a user drives, it runs after every `advance` and `reset`.
        """
        raise UserError(f"{type(self).__name__} has `sliders`, so it must define `steer`.")


class Action(Stateful, ABC):
    """A term that turns `size` consecutive values of the action vector into controls."""

    size: int
    """The number of values for one env, which may be 0. Set it in the class or the constructor."""

    @abstractmethod
    def apply(self, action: Tensor) -> None:
        """Set controls once per control step, from (num_envs, size) values in [-1, 1]."""

    def holding(self) -> Tensor | float:
        """Return the action that keeps the controls as a reset left them, (num_envs, size).

        A term with a `delay` is given it until the episode's first action arrives.
        """
        return 0.0

    def describe(self) -> dict[str, Any]:
        """Describe the mapping to controls for an export, in plain values and tensors."""
        return {}


class FeedbackAction(Action):
    """An action that also reads the scene and updates controls before every physics substep."""

    reads_only_coordinates = False
    """Whether `before_substep` reads only joints and free roots, which makes substeps cheaper."""

    @abstractmethod
    def before_substep(self) -> None:
        """Update controls from the scene's current state. It runs before each physics substep."""


CommandT = TypeVar("CommandT", bound=Command)
ActionT = TypeVar("ActionT", bound=Action)


class Commands:
    """A task's commands."""

    terms: dict[str, Any]
    """Each `Command` by name, in the order of the config."""

    def __init__(self) -> None:
        self.terms = {}

    def __getitem__(self, name: str) -> Any:
        """Return the command of that name."""
        return look_up("command", name, self.terms)


class Actions:
    """A task's action terms, and the policy's last two actions."""

    terms: dict[str, Any]
    """Each `Action` by name, in the order of their values."""
    size: int
    """The total number of action values for one env."""
    current: Tensor
    """The last action, clamped to [-1, 1], (num_envs, size). It is zero after a reset."""
    previous: Tensor
    """The action before `current`, (num_envs, size). It is zero after a reset."""


class Terminations:
    """The episodes that end in this step. Rewards and metrics may read it."""

    terminated: Tensor
    """The envs that failed, including those that diverged, (num_envs,) bool."""
    truncated: Tensor
    """The envs that a `time_out` term truncated, (num_envs,) bool.

    The time limit is not included.
    """


class Rewards(ABC):
    """A task's reward terms and their weights."""

    names: tuple[str, ...]
    """The terms' names, in the order of the config."""
    weights: Tensor
    """The weights per second, (terms,). Change them with `set_weight`."""
    values: Tensor
    """The terms' values in the last step, before weights and dt, (terms, num_envs)."""

    @abstractmethod
    def set_weight(self, name: str, weight: float) -> None:
        """Change one term's weight from the next step on, as a curriculum may.

        A weight that the config's `env.rewards` sets stays as it is, with a notice.
        """


class Observations:
    """A task's observation groups."""

    sizes: dict[str, int]
    """The number of values in each group."""
    current: dict[str, Tensor]
    """The latest observations by group, (num_envs, size). Reading them changes nothing."""


class TermContext:
    """The first argument of every term, by convention called `runtime`.

    Any other parameter of a term is resolved to a handle, once, if its annotation asks for one:

    - `Entity` or a sensor's class: the one that `params` names.
    - A view such as `Joints` or `Bodies`: the parts that `params` names of the term's one `Entity`
      parameter, or else all of them.
    - A subclass of `Command` or `Action`: the one that `params` names. With no name and no default,
      the only one of that class.

    Terms are built in the order commands, actions, events, terminations, rewards, metrics,
    observations and curricula. A constructor may read only what is built before it.
    """

    scene: Scene
    """The entities and sensors."""
    num_envs: int
    """The number of parallel envs."""
    device: torch.device
    """The device of every tensor."""
    step_dt: float
    """The control timestep in seconds."""
    rng: torch.Generator
    """The seeded generator, which is the only source of randomness that terms should use."""
    case: Tensor
    """The index among the task's `cases` that each env plays from its next reset, (num_envs,).

    An evaluation sets it. Otherwise env i has case i, modulo their count. In training a task may
    sample its own.
    """
    commands: Commands
    """The commands. `commands["name"]` returns one without checking its class."""
    actions: Actions
    """The action terms, and the last two actions."""
    terminations: Terminations
    """The episodes that end in this step."""
    rewards: Rewards
    """The reward terms' weights and latest values."""
    observations: Observations
    """The latest observations."""

    stateful: dict[str, Stateful]
    """Every term with state, by its path in the config, in the order of resetting."""
    logs: list[Callable[[], Mapping[str, Any]]]
    """The functions that log each step: the config's, and any that a term's constructor appends."""

    def uniform(self, low: float | Tensor, high: float | Tensor, *shape: int) -> Tensor:
        """Sample uniformly from [low, high) with `rng`, (num_envs, *shape)."""
        return sample_uniform(self.rng, low, high, self.num_envs, *shape)

    def command(self, name: str | None, kind: type[CommandT]) -> CommandT:
        """Return the command `name`, checked to be a `kind`. With None, return the only one."""
        return _choose("command", self.commands.terms, name, kind)

    def action(self, name: str | None, kind: type[ActionT]) -> ActionT:
        """Return the action `name`, checked to be a `kind`. With None, return the only one."""
        return _choose("action", self.actions.terms, name, kind)


def _choose(noun: str, terms: Mapping[str, Any], name: str | None, kind: type) -> Any:
    matching = [key for key, term in terms.items() if isinstance(term, kind)]
    choices = ", ".join(matching) or "none"
    if name is None:
        if len(matching) > 1:
            raise UserError(f"Several {noun}s are of class {kind.__name__}. Name one: {choices}.")
        if not matching:
            raise UserError(
                f"No {noun} of class {kind.__name__} is built before this term. "
                f"The {noun}s so far: {', '.join(terms) or 'none'}."
            )
        return terms[matching[0]]
    if name not in terms:
        raise UserError(unknown(noun, name, matching))
    if name not in matching:
        raise UserError(
            f"The {noun} {name!r} is of class {type(terms[name]).__name__}, "
            f"not {kind.__name__}. Choices: {choices}."
        )
    return terms[name]
