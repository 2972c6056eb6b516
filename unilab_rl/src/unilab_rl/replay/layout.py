"""How the actor's and the critic's observations share one stored row."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from unilab_core import UserError

_NOT_A_PREFIX = (
    "replay.compact_critic needs the critic's observation to begin with the actor's, and this "
    "task's does not. Set replay.compact_critic=false."
)


@dataclass(frozen=True)
class ObservationLayout:
    actor_size: int
    critic_size: int
    critic_start: int
    """0 where the critic's observation begins with the actor's, which is then stored once."""
    appended: tuple[str, ...] = ()
    """Other groups, which are stored as the end of the critic's observation."""

    @classmethod
    def of(cls, sizes: Mapping[str, int], compact: bool, appended: tuple[str, ...] = ()) -> Self:
        actor, critic = sizes["actor"], sizes.get("critic", sizes["actor"])
        if compact and critic < actor:
            raise UserError(_NOT_A_PREFIX)
        critic += sum(sizes[group] for group in appended)
        return cls(actor, critic, 0 if compact or "critic" not in sizes else actor, appended)

    @property
    def width(self) -> int:
        return self.critic_start + self.critic_size

    def check(self, obs: Mapping[str, Tensor]) -> None:
        """Refuse observations that packing would not preserve."""
        if not torch.equal(self.unpack(self.pack(obs))[0], obs["actor"]):
            raise UserError(_NOT_A_PREFIX)

    def pack(self, obs: Mapping[str, Tensor]) -> Tensor:
        critic = obs.get("critic", obs["actor"])
        before = [obs["actor"]] if self.critic_start else []
        after = [obs[group] for group in self.appended]
        return torch.cat([*before, critic, *after], 1) if before or after else critic

    def unpack(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Views of the actor's and the critic's observations."""
        return rows[:, : self.actor_size], rows[:, self.critic_start :]
