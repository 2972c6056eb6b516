"""The classes that terms with state derive from."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from torch import Tensor


class Stateful:
    """A term with state, built as `cls(runtime, **params)`.

    Its `__call__` takes neither of those: only `mask` for an event, `environment_steps` for a
    curriculum, and otherwise nothing.

    An observation is called once a step. Before a reset, what that call did to its attributes is
    taken back, and after the reset it is called again. So keep its state in attributes.
    """

    def reset(self, mask: Tensor) -> None:
        """Start a new episode in the masked worlds, (num_envs,) bool, and only in those."""

    def state_dict(self) -> dict[str, Any]:
        """What must survive a checkpoint, as tensors and numbers. Episodes do not survive."""
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore what `state_dict` gave."""


class Command(Stateful):
    """`reset` runs after the reset events, so it sees the new pose and may write to the scene."""

    def advance(self) -> None:
        """Move on by one control step: after rewards, and before observations."""


class Action(Stateful, ABC):
    """Owns `size` consecutive values of the action vector, which may be none."""

    size: int
    """How many values it takes for one world. Set it in the class or in the constructor."""

    @abstractmethod
    def apply(self, action: Tensor) -> None:
        """Set controls once per control step, from (num_envs, size) values in [-1, 1]."""

    def holding(self) -> Tensor | float:
        """The values that keep the controls as a reset has just left them, (num_envs, size).

        A term with a `delay` is given them until the episode's first action arrives.
        """
        return 0.0

    def describe(self) -> dict[str, Any]:
        """How values become controls, for an export: plain values, and tensors for large tables."""
        return {}


class FeedbackAction(Action):
    """An action that also reads the scene and updates controls before every physics substep."""

    reads_only_coordinates = False
    """Set it if `before_substep` reads only joints and free roots: substeps are then cheaper."""

    @abstractmethod
    def before_substep(self) -> None:
        """Update controls from the scene as it is now. It runs `substeps` times in a step."""
