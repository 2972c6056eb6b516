"""What an environment tells those who step it."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor


class EnvShape:
    """The sizes of a batched environment, which are fixed once it is built."""

    num_envs: int
    """How many worlds are stepped together."""
    device: torch.device
    """Where every tensor is."""
    step_dt: float
    """Seconds per control step."""
    observation_sizes: dict[str, int]
    """How many values each group of observations has for one world."""
    action_size: int
    """How many values an action has for one world."""


@dataclass(frozen=True)
class ArrayEnvState:
    """The result of a step or a reset. Later steps never overwrite its tensors."""

    obs: dict[str, Tensor]
    """What to act on next, by group, (num_envs, size). After an auto-reset, the new episode's."""
    reward: Tensor
    """(num_envs,)."""
    terminated: Tensor
    """The episode failed or was completed, and has no future, (num_envs,) bool."""
    truncated: Tensor
    """The episode was cut short, (num_envs,) bool. Never set together with `terminated`."""
    final_obs: dict[str, Tensor]
    """What the step led to, before any reset. It equals `obs` where the episode goes on."""
    info: dict[str, Any]
    """After a step:

    - `reward_terms`: name to (num_envs,), unweighted and before the multiplication by dt;
    - `reward_weights`: the current weights of the environment's `weighted_terms`, if it has any;
    - `terminations`: name to (num_envs,) bool;
    - `metrics`: name to (num_envs,), each world's score for its episode so far;
    - `diverged`: (num_envs,) bool, the worlds that went non-finite. They are terminated, with
      zero observations and a reward that is no better than any failure's;
    - `log`: name to value. Trainers draw the latest of a scalar, such as `Curriculum/*`, and
      the mean over steps and worlds of a (num_envs,) tensor.
    """

    @property
    def done(self) -> Tensor:
        """The episode ended in either way, (num_envs,) bool."""
        return self.terminated | self.truncated


@dataclass(frozen=True)
class StepOutcome:
    """What a task reports of one control step. See `ArrayEnvState` for shapes."""

    obs: dict[str, Tensor]
    """What the step led to, by group."""
    reward: Tensor
    """The step's reward, with any multiplication by dt done."""
    terminated: Tensor
    """Worlds whose episode failed or was completed."""
    truncated: Tensor | None = None
    """Worlds whose episode the task cuts short. The time limit is added to them."""
    diverged: Tensor | None = None
    """Worlds whose physics went non-finite. Rewards and observations are checked anyway."""
    info: dict[str, Any] = field(default_factory=dict)
    """Any of the entries of `ArrayEnvState.info`. Those left out are empty."""
