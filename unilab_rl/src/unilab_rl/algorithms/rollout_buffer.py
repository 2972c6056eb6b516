"""The buffer of consecutive steps that PPO and distillation learn from."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from unilab_rl.memory import require_memory

_BOOL_FIELDS = ("ended", "terminated")


class RolloutBuffer:
    """A ring buffer of named fields, each (steps, num_envs, ...).

    It always has the field `ended`, which marks an episode's last step, terminated or truncated.
    """

    def __init__(
        self,
        steps: int,
        num_envs: int,
        shapes: Mapping[str, tuple[int, ...]],
        device: torch.device,
        size_keys: str,
    ) -> None:
        """`shapes` are those of one transition. `size_keys` are named if the buffer is too big."""
        self.steps, self.num_envs = steps, num_envs
        floats = sum(torch.Size(shape).numel() for shape in shapes.values())
        require_memory("The rollout buffer", 4 * floats * steps * num_envs, device, size_keys)
        self._fields = {
            name: torch.zeros(
                (steps, num_envs, *shape),
                dtype=torch.bool if name in _BOOL_FIELDS else torch.float32,
                device=device,
            )
            for name, shape in {**shapes, "ended": ()}.items()
        }
        self._written = 0

    def __len__(self) -> int:
        """Return the number of vector steps held."""
        return min(self._written, self.steps)

    def __getitem__(self, name: str) -> Tensor:
        """Return a whole field, which is in time order only until the ring first wraps."""
        return self._fields[name]

    def add(self, **step: Tensor) -> None:
        for name, field in self._fields.items():
            field[self._written % self.steps].copy_(step[name])
        self._written += 1

    def end_episodes(self) -> None:
        """Mark the latest step as the last of every env's episode."""
        if self._written:
            self._fields["ended"][(self._written - 1) % self.steps] = True

    def clear(self) -> None:
        self._written = 0

    def sequence_indices(self, first_steps: Tensor, env_ids: Tensor, length: int) -> Tensor:
        """Return the indices of sequences for `gather`, (length, batch). Step 0 is the oldest."""
        oldest = self._written - len(self)
        offsets = torch.arange(oldest, oldest + length, device=env_ids.device).unsqueeze(1)
        return (first_steps + offsets) % self.steps * self.num_envs + env_ids

    def state_dict(self) -> dict[str, Any]:
        held = {name: field[: len(self)].clone() for name, field in self._fields.items()}
        return {"written": self._written, "fields": held}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._written = state["written"]
        for name, field in self._fields.items():
            field[: len(self)].copy_(state["fields"][name])


def gather(field: Tensor, indices: Tensor) -> Tensor:
    """Return the entries of `field`, (steps, num_envs, ...), at `sequence_indices`."""
    return field.flatten(0, 1).index_select(0, indices.flatten()).unflatten(0, indices.shape)
