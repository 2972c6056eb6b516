"""What a collector hands to the learner."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from unilab_rl.replay.layout import ObservationLayout


@dataclass(frozen=True)
class EnvShape:
    layout: ObservationLayout
    action_size: int
    step_dt: float
    terms: tuple[str, ...]
    """The names of the weighted reward terms."""


@dataclass(frozen=True)
class Experience:
    """One vector step, as in `ArrayEnvState`, with observations packed by the layout."""

    action: Tensor
    reward: Tensor
    terminated: Tensor
    truncated: Tensor
    final_obs: Tensor
    obs: Tensor
    info: dict[str, Any]
    stage: tuple[int, ...]
    """The curriculum stage under which the step was taken."""

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self.action, self.reward, self.terminated, self.truncated, self.final_obs, self.obs
