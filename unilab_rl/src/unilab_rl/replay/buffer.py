"""Uniform replay that stores each observation once."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from unilab_rl.replay.windows import Transitions, fold

# An episode's end takes a second slot. With episodes shorter than 1 / _SPARE_SLOTS steps on
# average, observations run out first, and replay holds fewer transitions than its capacity.
_SPARE_SLOTS = 0.1


@dataclass(frozen=True)
class ReplayShape:
    capacity: int
    num_envs: int
    n_step: int
    observation_size: int
    action_size: int
    reward_channels: int = 1

    @property
    def rows(self) -> int:
        """Vector steps kept."""
        return math.ceil(self.capacity / self.num_envs)

    @property
    def slots(self) -> int:
        """Observations kept, with room for those of the pending windows."""
        return self.num_envs * (math.ceil(self.rows * (1 + _SPARE_SLOTS)) + 2 * (self.n_step + 1))

    def allocate(self, device: torch.device) -> tuple[Tensor, Transitions]:
        def column(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.empty(self.rows, self.num_envs, *shape, dtype=dtype, device=device)

        # The slot past the ring's end takes the writes of worlds that did not reset.
        observations = torch.empty(self.slots + 1, self.observation_size, device=device)
        slots = (column(dtype=torch.long) for _ in range(2))
        values = column(self.action_size), column(self.reward_channels), column()
        return observations, Transitions(*slots, *values)  # type: ignore[call-arg]

    @property
    def bytes(self) -> int:
        observations, columns = self.allocate(torch.device("meta"))
        return sum(tensor.nbytes for tensor in (observations, *columns))


class Replay:
    """Two rings: one of observations, and one of transitions that name them by slot number.

    Slot and row numbers count up for ever, and wrap only when they index a ring. Adding and
    sampling never wait for the device.
    """

    def __init__(self, shape: ReplayShape, gamma: float, device: torch.device) -> None:
        self.shape, self._gamma, self._device = shape, gamma, device
        self._observations, self._columns = shape.allocate(device)
        self._pending: list[tuple[Transitions, Tensor]] = []
        self._worlds = torch.arange(shape.num_envs, device=device)
        self._current = self._worlds
        self._slots_written = torch.tensor(0, device=device)
        self._oldest_row = torch.tensor(0, device=device)
        self._rows_written = 0

    @property
    def received(self) -> int:
        """Transitions stored so far, overwritten ones included."""
        return self._rows_written * self.shape.num_envs

    def __len__(self) -> int:
        return (self._rows_written - int(self._oldest_row)) * self.shape.num_envs

    def begin(self, obs: Tensor) -> None:
        """Start new episodes in every world. Those under way are truncated where they stand."""
        while self._pending:
            self._store_oldest_window()
        self._current = self._write(obs)
        self._retire_rows()

    def add(
        self,
        action: Tensor,
        reward: Tensor,
        terminated: Tensor,
        truncated: Tensor,
        final_obs: Tensor,
        obs: Tensor,
    ) -> None:
        """One vector step. `reward` is (num_envs, channels); `obs` follows any reset."""
        done = terminated | truncated
        reached = self._write(final_obs)
        step = Transitions(self._current, reached, action, reward, self._gamma * ~terminated)
        self._pending.append((step, done))
        self._current = torch.where(done, self._write_where(done, obs), reached)
        if len(self._pending) == self.shape.n_step:
            self._store_oldest_window()
        self._retire_rows()

    def drop_pending(self) -> None:
        """Forget the unfinished n-step windows, so that none spans a change of the task."""
        self._pending.clear()

    def sample(self, size: int, rng: torch.Generator) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Observations (s stacked above s′), actions, rewards and discounts, with replacement."""
        num_envs = self.shape.num_envs
        draws = torch.randint(2**62, (size,), generator=rng, device=self._device)
        held = (self._rows_written - self._oldest_row) * num_envs
        index = (self._oldest_row * num_envs + draws % held) % (self.shape.rows * num_envs)
        slot, next_slot, action, reward, discount = (
            column.flatten(0, 1).index_select(0, index) for column in self._columns
        )
        obs = self._observations.index_select(0, torch.cat([slot, next_slot]) % self.shape.slots)
        return obs, action, reward, discount

    def state_dict(self) -> dict[str, Any]:
        """Only the part of each ring that has been written."""

        def written(ring: Tensor, count: int) -> Tensor:
            # Through NumPy, so that saving takes neither a copy nor the ring's whole storage.
            return torch.from_numpy(ring[:count].cpu().numpy())

        return {
            "observations": written(self._observations[:-1], int(self._slots_written)),
            "columns": [written(column, self._rows_written) for column in self._columns],
            "pending": [(tuple(step), done) for step, done in self._pending],
            "counts": [int(self._slots_written), int(self._oldest_row), self._rows_written],
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Follow this with `begin`."""
        rings = (self._observations, *self._columns)
        for ring, saved in zip(rings, (state["observations"], *state["columns"]), strict=True):
            ring[: len(saved)] = saved
        self._pending = [
            (
                Transitions(*(part.to(self._device, copy=True) for part in step)),
                done.to(self._device, copy=True),
            )
            for step, done in state["pending"]
        ]
        slots, oldest, self._rows_written = state["counts"]
        self._slots_written.fill_(slots)
        self._oldest_row.fill_(oldest)

    def _write(self, obs: Tensor) -> Tensor:
        slots = self._slots_written + self._worlds
        self._observations.index_copy_(0, slots % self.shape.slots, obs)
        self._slots_written += self.shape.num_envs
        return slots

    def _write_where(self, mask: Tensor, obs: Tensor) -> Tensor:
        rank = mask.cumsum(0)
        slots = self._slots_written + rank - 1
        index = torch.where(mask, slots % self.shape.slots, self.shape.slots)
        self._observations.index_copy_(0, index, obs)
        self._slots_written += rank[-1]
        return slots

    def _store_oldest_window(self) -> None:
        for column, values in zip(self._columns, fold(self._pending), strict=True):
            column[self._rows_written % self.shape.rows] = values
        del self._pending[0]
        self._rows_written += 1

    def _retire_rows(self) -> None:
        """Stop sampling the rows that were overwritten, or whose observations were."""
        oldest_not_overwritten = self._rows_written - self.shape.rows
        self._oldest_row.clamp_(min=oldest_not_overwritten)

        # A step writes at most two vectors of observations, which can belong to three rows.
        suspects = self._oldest_row + torch.arange(3, device=self._device)
        exists = suspects < self._rows_written
        earliest_slot_named = self._columns.slot[suspects % self.shape.rows].amin(1)
        oldest_slot_held = self._slots_written - self.shape.slots
        has_lost_an_observation = exists & (earliest_slot_named < oldest_slot_held)
        self._oldest_row += has_lost_an_observation.sum()
