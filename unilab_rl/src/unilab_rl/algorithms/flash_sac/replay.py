"""A uniform replay buffer of n-step transitions, which stores each observation once."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from unilab_core import UserError

_NOT_A_PREFIX = (
    "replay.compact_critic needs the critic's observation to begin with the actor's, and this "
    "task's does not. Set replay.compact_critic=false."
)

# An episode's end takes a second slot. With episodes shorter than 1 / _SPARE_SLOTS steps on
# average, observations run out first, and replay holds fewer transitions than its capacity.
_SPARE_SLOTS = 0.1


@dataclass(frozen=True)
class ObservationLayout:
    """How the actor's and the critic's observations share one stored row."""

    actor_size: int
    critic_size: int
    critic_start: int
    """The critic's first column, which is 0 if its observation begins with the actor's."""
    appended: tuple[str, ...] = ()
    """Further groups, which are stored as the end of the critic's observation."""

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
        """Return the groups as rows, (num_envs, width)."""
        critic = obs.get("critic", obs["actor"])
        before = [obs["actor"]] if self.critic_start else []
        after = [obs[group] for group in self.appended]
        return torch.cat([*before, critic, *after], 1) if before or after else critic

    def unpack(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return views of the actor's and the critic's observations in `rows`."""
        return rows[:, : self.actor_size], rows[:, self.critic_start :]


class Transitions(NamedTuple):
    """A transition for each env, which refers to its observations by their slots in the buffer."""

    slot: Tensor
    next_slot: Tensor
    action: Tensor
    reward: Tensor
    """The task's reward or its raw terms, (num_envs, channels)."""
    discount: Tensor
    """The factor on the value of the observation at `next_slot`."""


def _n_step_transitions(window: Sequence[tuple[Transitions, Tensor]]) -> Transitions:
    """Join consecutive one-step transitions, each with its `done`, up to an episode's end."""
    joined = window[-1][0]
    for step, done in reversed(window[:-1]):
        continuing_discount = step.discount * ~done
        joined = step._replace(
            next_slot=torch.where(done, step.next_slot, joined.next_slot),
            reward=step.reward + continuing_discount.unsqueeze(1) * joined.reward,
            discount=torch.where(done, step.discount, step.discount * joined.discount),
        )
    return joined


@dataclass(frozen=True)
class ReplayShape:
    """The dimensions of a replay buffer."""

    capacity: int
    num_envs: int
    n_step: int
    observation_size: int
    action_size: int
    reward_channels: int = 1

    @property
    def rows(self) -> int:
        """The number of vector steps held."""
        return math.ceil(self.capacity / self.num_envs)

    @property
    def slots(self) -> int:
        """The number of observations held, those of unfinished n-step windows included."""
        return self.num_envs * (math.ceil(self.rows * (1 + _SPARE_SLOTS)) + 2 * (self.n_step + 1))

    def allocate(self, device: torch.device) -> tuple[Tensor, Transitions]:
        def column(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.empty(self.rows, self.num_envs, *shape, dtype=dtype, device=device)

        # A slot past the ring's end absorbs the writes of envs that did not reset.
        observations = torch.empty(self.slots + 1, self.observation_size, device=device)
        return observations, Transitions(
            slot=column(dtype=torch.long),
            next_slot=column(dtype=torch.long),
            action=column(self.action_size),
            reward=column(self.reward_channels),
            discount=column(),
        )

    @property
    def bytes(self) -> int:
        observations, columns = self.allocate(torch.device("meta"))
        return sum(tensor.nbytes for tensor in (observations, *columns))


class ReplayBuffer:
    """Two rings: one of observations, and one of transitions that refer to them by slot number.

    Slot and row numbers only ever increase, and wrap when they index a ring. Adding and sampling
    never synchronise with the device.
    """

    def __init__(self, shape: ReplayShape, gamma: float, device: torch.device) -> None:
        self.shape, self._gamma, self._device = shape, gamma, device
        self._observations, self._columns = shape.allocate(device)
        self._pending: list[tuple[Transitions, Tensor]] = []
        self._env_ids = torch.arange(shape.num_envs, device=device)
        self._current_slots = self._env_ids
        self._slots_written = torch.tensor(0, device=device)
        self._oldest_row = torch.tensor(0, device=device)
        self._rows_written = 0

    @property
    def total_added(self) -> int:
        """The number of transitions stored so far, overwritten ones included."""
        return self._rows_written * self.shape.num_envs

    def __len__(self) -> int:
        return (self._rows_written - int(self._oldest_row)) * self.shape.num_envs

    def begin(self, obs: Tensor) -> None:
        """Start a new episode in every env, and truncate those that were under way."""
        while self._pending:
            self._store_oldest_window()
        self._current_slots = self._write(obs)
        self._drop_overwritten_rows()

    def add(
        self,
        action: Tensor,
        reward: Tensor,
        terminated: Tensor,
        truncated: Tensor,
        final_obs: Tensor,
        next_obs: Tensor,
    ) -> None:
        """Add a vector step. `reward` is (num_envs, channels), and `next_obs` follows any reset."""
        done = terminated | truncated
        reached = self._write(final_obs)
        step = Transitions(self._current_slots, reached, action, reward, self._gamma * ~terminated)
        self._pending.append((step, done))
        self._current_slots = torch.where(done, self._write_masked(done, next_obs), reached)
        if len(self._pending) == self.shape.n_step:
            self._store_oldest_window()
        self._drop_overwritten_rows()

    def drop_pending(self) -> None:
        """Forget the unfinished n-step windows, so that none spans a change of the task."""
        self._pending.clear()

    def sample(self, size: int, rng: torch.Generator) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return observations (s above s′), actions, rewards and discounts, with replacement."""
        num_envs = self.shape.num_envs
        random = torch.randint(2**62, (size,), generator=rng, device=self._device)
        held = (self._rows_written - self._oldest_row) * num_envs
        index = (self._oldest_row * num_envs + random % held) % (self.shape.rows * num_envs)
        slot, next_slot, action, reward, discount = (
            column.flatten(0, 1).index_select(0, index) for column in self._columns
        )
        obs = self._observations.index_select(0, torch.cat([slot, next_slot]) % self.shape.slots)
        return obs, action, reward, discount

    def state_dict(self) -> dict[str, Any]:
        """Return the part of each ring that has been written."""

        def written(ring: Tensor, count: int) -> Tensor:
            # Going through NumPy makes torch save this slice alone, without copying it.
            return torch.from_numpy(ring[:count].cpu().numpy())

        return {
            "observations": written(self._observations[:-1], int(self._slots_written)),
            "columns": [written(column, self._rows_written) for column in self._columns],
            "pending": [(tuple(step), done) for step, done in self._pending],
            "counts": [int(self._slots_written), int(self._oldest_row), self._rows_written],
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore the buffer. Call `begin` before adding to it."""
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
        slots = self._slots_written + self._env_ids
        self._observations.index_copy_(0, slots % self.shape.slots, obs)
        self._slots_written += self.shape.num_envs
        return slots

    def _write_masked(self, mask: Tensor, obs: Tensor) -> Tensor:
        count = mask.cumsum(0)
        slots = self._slots_written + count - 1
        index = torch.where(mask, slots % self.shape.slots, self.shape.slots)
        self._observations.index_copy_(0, index, obs)
        self._slots_written += count[-1]
        return slots

    def _store_oldest_window(self) -> None:
        for column, values in zip(self._columns, _n_step_transitions(self._pending), strict=True):
            column[self._rows_written % self.shape.rows] = values
        del self._pending[0]
        self._rows_written += 1

    def _drop_overwritten_rows(self) -> None:
        """Stop sampling the rows that were overwritten, or whose observations were."""
        oldest_not_overwritten = self._rows_written - self.shape.rows
        self._oldest_row.clamp_(min=oldest_not_overwritten)

        # A step writes at most two vectors of observations, which can belong to three rows.
        candidates = self._oldest_row + torch.arange(3, device=self._device)
        exists = candidates < self._rows_written
        earliest_slot_named = self._columns.slot[candidates % self.shape.rows].amin(1)
        oldest_slot_held = self._slots_written - self.shape.slots
        has_lost_an_observation = exists & (earliest_slot_named < oldest_slot_held)
        self._oldest_row += has_lost_an_observation.sum()
