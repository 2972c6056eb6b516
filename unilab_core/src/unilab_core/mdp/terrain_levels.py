"""The command that moves each world up and down a terrain's levels."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.linalg import vector_norm

from unilab_core.errors import UserError
from unilab_core.managers import Command
from unilab_core.managers.context import TermContext
from unilab_core.masks import assign, select
from unilab_core.sim import Entity

_GOOD_SHARE, _POOR_SHARE = 0.7, 0.4
"""Of the commanded distance: what earns a harder level, and what falls short."""


class TerrainLevels(Command):
    """Starts each episode on a tile: its origin is added to the pose that the reset events gave.

    An episode that does not fail, covers 70% of the commanded distance in the commanded directions
    and gets halfway from the spawn patch to the tile's edge earns the next level, or a random one
    after the last. One that fails, or covers under 40%, goes down a level. `velocity` is an earlier
    command whose `value` starts with forward and sideways m/s.

    `levels` fixes the rows to spread the worlds over, with no curriculum. -1 is the hardest.
    """

    level: Tensor
    """Each world's row of the terrain, (num_envs,) long. It starts at 0."""
    column: Tensor
    """Each world's column, which never changes, (num_envs,) long."""

    def __init__(
        self,
        runtime: TermContext,
        entity: Entity | str,
        velocity: Command | str,
        levels: int | Sequence[int] | None = None,
    ) -> None:
        self._runtime, self._root = runtime, runtime.scene[entity].root
        self._velocity = runtime.commands[velocity]
        terrain = runtime.scene.terrain
        self._origins = terrain.origins
        self._rows, columns = terrain.origins.shape[:2]
        self._patch = terrain.cfg.spawn_size / 2
        self._far_enough = (self._patch + terrain.cfg.tile_size / 2) / 2
        self._adapts = levels is None
        self._worlds = torch.arange(runtime.num_envs, device=runtime.device)
        rows = torch.tensor(_checked(0 if levels is None else levels, self._rows))
        self.level = rows.to(runtime.device)[self._worlds // columns % len(rows)]
        self.column = self._worlds % columns
        self._start = self._origins[self.level, self.column]
        # Metres in this episode: commanded, covered as commanded, and the farthest from the start.
        self._distances = torch.zeros(runtime.num_envs, 3, device=runtime.device)
        self._under_way = torch.zeros(runtime.num_envs, dtype=torch.bool, device=runtime.device)
        runtime.logs.append(self._log)

    def reset(self, mask: Tensor) -> None:
        if self._adapts:
            self.level = select(mask & self._under_way, self._earned_level(), self.level)
            assign(self._distances, mask, 0)
            self._under_way &= ~mask
        assign(self._start, mask, self._origins[self.level, self.column])
        self._root.write_pose_w(self._root.pos_w + self._start, self._root.quat_w, mask)

    def advance(self) -> None:
        if not self._adapts:
            return
        wanted, dt = self._velocity.value[:, :2], self._runtime.step_dt
        speed = vector_norm(wanted, dim=1)
        along = (self._root.lin_vel_b[:, :2] * wanted).sum(1) / speed.clamp_min(1e-6)
        commanded, covered, farthest = self._distances.unbind(1)
        commanded += dt * speed
        covered += dt * along
        farthest.clamp_(min=(self._root.pos_w - self._start)[:, :2].abs().amax(1))
        self._under_way.fill_(True)

    def state_dict(self) -> dict[str, Any]:
        return {"level": self.level.clone()} if self._adapts else {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """With more worlds than were saved, the saved levels repeat."""
        if self._adapts:
            saved = torch.as_tensor(state["level"], device=self.level.device)
            self.level = saved[self._worlds % len(saved)].clamp(0, self._rows - 1)
            self._under_way.fill_(False)

    def _earned_level(self) -> Tensor:
        commanded, covered, farthest = self._distances.unbind(1)
        failed = self._runtime.terminations.terminated
        fell_short = (covered < _POOR_SHARE * commanded) & (commanded > self._patch)
        did_well = (covered >= _GOOD_SHARE * commanded) & (farthest >= self._far_enough)
        level = torch.where(failed | fell_short, self.level - 1, self.level + did_well)
        anywhere = self._runtime.uniform(0, self._rows).long().clamp_max(self._rows - 1)
        return torch.where(level < self._rows, level.clamp_min(0), anywhere)

    def _log(self) -> dict[str, Tensor]:
        return {"Curriculum/terrain_level": self.level.float().mean()}


def _checked(levels: int | Sequence[int], rows: int) -> list[int]:
    chosen = list(levels) if isinstance(levels, Sequence) else [levels]
    if not chosen or not all(isinstance(row, int) and -rows <= row < rows for row in chosen):
        raise UserError(f"levels must be from 0 to {rows - 1}, or -1 for the last, not {levels!r}.")
    return [row % rows for row in chosen]
