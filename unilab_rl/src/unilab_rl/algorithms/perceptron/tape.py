"""The latest steps of every world, in the order in which they were taken."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from unilab_rl.machine.hardware import free_bytes
from unilab_rl.machine.memory import Need, require_room

_FLAGS = ("ended", "terminated")


class Tape:
    """A ring of named fields, each (steps, worlds, ...).

    There is always `ended`, which is true at an episode's last step however that came.
    """

    def __init__(
        self,
        steps: int,
        worlds: int,
        shapes: Mapping[str, tuple[int, ...]],
        device: torch.device,
        remedy: str,
    ) -> None:
        """`shapes` are for one step of one world. `remedy` names the keys that set the size."""
        self.steps, self.worlds = steps, worlds
        floats = sum(torch.Size(shape).numel() for shape in shapes.values())
        need = Need("The stored experience", 4 * floats * steps * worlds, remedy)
        require_room([need], free_bytes(device), f"on {device}", "about")
        self._fields = {
            name: torch.zeros(
                (steps, worlds, *shape),
                dtype=torch.bool if name in _FLAGS else torch.float32,
                device=device,
            )
            for name, shape in {**shapes, "ended": ()}.items()
        }
        self._written = 0

    def __len__(self) -> int:
        """The steps that it holds."""
        return min(self._written, self.steps)

    def __getitem__(self, name: str) -> Tensor:
        """A whole field. It is in order only until the ring first wraps."""
        return self._fields[name]

    def add(self, **step: Tensor) -> None:
        for name, field in self._fields.items():
            field[self._written % self.steps].copy_(step[name])
        self._written += 1

    def cut(self) -> None:
        """End every episode at the latest step."""
        if self._written:
            self._fields["ended"][(self._written - 1) % self.steps] = True

    def clear(self) -> None:
        self._written = 0

    def windows(self, first_steps: Tensor, worlds: Tensor, length: int) -> Tensor:
        """The places for `gather`, (length, batch), of runs of steps. Step 0 is the oldest held."""
        oldest = self._written - len(self)
        offsets = torch.arange(oldest, oldest + length, device=worlds.device).unsqueeze(1)
        return (first_steps + offsets) % self.steps * self.worlds + worlds

    def state_dict(self) -> dict[str, Any]:
        held = {name: field[: len(self)].clone() for name, field in self._fields.items()}
        return {"written": self._written, "fields": held}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._written = state["written"]
        for name, field in self._fields.items():
            field[: len(self)].copy_(state["fields"][name])


def gather(field: Tensor, places: Tensor) -> Tensor:
    """The entries of `field`, (steps, worlds, ...), at `Tape.windows`."""
    return field.flatten(0, 1).index_select(0, places.flatten()).unflatten(0, places.shape)
