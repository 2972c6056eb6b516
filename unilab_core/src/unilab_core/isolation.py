"""Keeps what one world does from reaching the others, through state or through random draws."""

import hashlib
import math
import operator
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import SimpleNamespace
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from unilab_core.masks import maybe_any

_HOLDS_NO_TASK_STATE = {*sys.stdlib_module_names, "unilab_core", "gymnasium", "mujoco"}
_MOST_ITEMS, _MOST_SHARED_VALUES = 100, 10_000
"""A longer sequence or a larger shared array is a table of data, and slow to copy each step."""

Result = TypeVar("Result")


@contextmanager
def drawing_apart(rng: torch.Generator, purpose: object, seed: int | None = None) -> Iterator[None]:
    """Inside, `rng` gives a stream fixed by `purpose` and by `seed`, or else by its own seed.

    So these draws do not depend on how many were made before, and do not move those made after.
    """
    key = repr((rng.initial_seed() if seed is None else seed, purpose))
    with _keeping_state(rng):
        rng.manual_seed(int.from_bytes(hashlib.blake2b(key.encode(), digest_size=7).digest()))
        yield


@contextmanager
def _keeping_state(rng: torch.Generator) -> Iterator[None]:
    state = rng.get_state()
    try:
        yield
    finally:
        rng.set_state(state)


class StepDraws:
    """Gives each step a stream of its own, so that one world's reset moves no other's noise."""

    def __init__(self, rng: torch.Generator) -> None:
        self._rng = rng
        self.seed, self.steps = rng.initial_seed(), 0

    def reseed(self, seed: int, mask: Tensor) -> None:
        """Seed the coming reset, and the steps too unless some world goes on with its episode."""
        self._rng.manual_seed(seed)
        if mask.all():
            self.seed, self.steps = seed, 0

    def next_step(self) -> AbstractContextManager[None]:
        """The context in which to take it."""
        self.steps += 1
        return drawing_apart(self._rng, self.steps, self.seed)


class Rewindable(Generic[Result]):
    """An observation that may keep state in the attributes of `owner`.

    A reset needs new observations, but must not advance that state in the envs that go on. So the
    last call is taken back before the reset, and made again after it, with the same random draws.
    Nothing need then be known of which axis of an array counts envs, if any does.
    """

    def __init__(
        self, observe: Callable[[], Result], owner: object, rng: torch.Generator, num_envs: int
    ) -> None:
        self._observe, self._rng, self._num_envs = observe, rng, num_envs
        self._attributes = getattr(owner, "__dict__", {})
        self._owner_id = id(owner)
        self._changes: list[_Change] = []
        self._draws: Tensor | None = None
        self._repeats_draws = False

    def __call__(self) -> Result:
        if self._repeats_draws and self._draws is not None:
            self._repeats_draws = False
            with _keeping_state(self._rng):
                self._rng.set_state(self._draws)
                return self._recorded()
        self._draws = self._rng.get_state()
        return self._recorded()

    def rewind(self, mask: Tensor) -> None:
        """Take back the last call, as the masked envs are about to be reset."""
        for change in self._changes:
            _undo(change)
        self._changes = []
        self._repeats_draws = self._draws is not None and maybe_any(~mask)

    def _recorded(self) -> Result:
        holders = list(_holders(self._attributes, self._num_envs, {self._owner_id}))
        before = [_contents(holder) for holder in holders]
        result = self._observe()
        self._changes = list(map(_Change, holders, before, map(_contents, holders)))
        return result


class _Change(NamedTuple):
    holder: Any
    """An array, a dictionary, a list or a deque."""
    before: Any
    after: Any


def _holders(value: Any, num_envs: int, seen: set[int]) -> Iterator[Any]:
    """The arrays and containers within `value` that a call could write to."""
    if id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, Tensor | np.ndarray):
        is_table = num_envs not in value.shape and math.prod(value.shape) > _MOST_SHARED_VALUES
        is_writable = (
            0 not in value.stride() if isinstance(value, Tensor) else value.flags.writeable
        )
        if is_writable and not is_table:
            yield value
    elif isinstance(value, dict | list | deque | tuple):
        if not isinstance(value, tuple):
            yield value
        if len(value) <= _MOST_ITEMS or isinstance(value, dict):
            for item in value.values() if isinstance(value, dict) else value:
                yield from _holders(item, num_envs, seen)
    elif _is_a_helper(value):
        yield from _holders(vars(value), num_envs, seen)


def _is_a_helper(value: Any) -> bool:
    package = type(value).__module__.partition(".")[0]
    is_the_tasks = package not in _HOLDS_NO_TASK_STATE or isinstance(value, SimpleNamespace)
    return is_the_tasks and hasattr(value, "__dict__") and not isinstance(value, type)


def _contents(holder: Any) -> Any:
    return holder.detach().clone() if isinstance(holder, Tensor) else holder.copy()


def _undo(change: _Change) -> None:
    """What a program has written since the call is kept."""
    holder, before, after = change
    if isinstance(holder, Tensor):
        with torch.inference_mode():  # which may write to any tensor, however it was made
            holder.copy_(torch.where(holder == after, before, holder))
    elif isinstance(holder, np.ndarray):
        np.copyto(holder, before, where=holder == after)
    elif isinstance(holder, dict):
        for key in [key for key in holder if key in after and holder[key] is after[key]]:
            if key in before:
                holder[key] = before[key]
            else:
                del holder[key]
    elif len(holder) == len(after) and all(map(operator.is_, holder, after)):
        holder.clear()
        holder.extend(before)
