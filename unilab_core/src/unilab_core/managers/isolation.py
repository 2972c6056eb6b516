"""Keeping envs independent: a reset in one changes neither the state nor the noise of another."""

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

_LIBRARY_MODULES = {*sys.stdlib_module_names, "unilab_core", "gymnasium", "mujoco"}
"""The packages whose objects hold none of a task's own state."""
_MAX_ITEMS, _MAX_SHARED_VALUES = 100, 10_000
"""A longer sequence or a larger shared array is taken for constant data, and is not copied."""

Result = TypeVar("Result")


@contextmanager
def rng_substream(rng: torch.Generator, purpose: object, seed: int | None = None) -> Iterator[None]:
    """Inside the block, `rng` gives a stream fixed by `purpose` and by `seed` or its own seed.

    So these samples do not depend on how many came before, and do not shift those that follow.
    """
    key = repr((rng.initial_seed() if seed is None else seed, purpose))
    with _restoring_state(rng):
        rng.manual_seed(int.from_bytes(hashlib.blake2b(key.encode(), digest_size=7).digest()))
        yield


@contextmanager
def _restoring_state(rng: torch.Generator) -> Iterator[None]:
    state = rng.get_state()
    try:
        yield
    finally:
        rng.set_state(state)


class StepSeeder:
    """Gives each step its own random stream, so that one env's reset shifts no other's noise."""

    def __init__(self, rng: torch.Generator) -> None:
        self._rng = rng
        self.seed, self.steps = rng.initial_seed(), 0

    def reseed(self, seed: int, mask: Tensor) -> None:
        """Seed the coming reset, and the steps too unless some env continues its episode."""
        self._rng.manual_seed(seed)
        if mask.all():
            self.seed, self.steps = seed, 0

    def next_step(self) -> AbstractContextManager[None]:
        """Return the context in which to take the next step."""
        self.steps += 1
        return rng_substream(self._rng, self.steps, self.seed)


class RewindableObservation(Generic[Result]):
    """An observation that may keep state in the attributes of `owner`.

    A reset needs new observations, but must not advance that state in the envs that continue. So
    the last call is undone before the reset, and repeated after it with the same random samples.
    This needs no knowledge of which axis of an array counts envs, if any does.
    """

    def __init__(
        self, observe: Callable[[], Result], owner: object, rng: torch.Generator, num_envs: int
    ) -> None:
        self._observe, self._rng, self._num_envs = observe, rng, num_envs
        self._attributes = getattr(owner, "__dict__", {})
        self._owner_id = id(owner)
        self._changes: list[_Change] = []
        self._rng_state: Tensor | None = None
        self._reuse_rng_state = False

    def __call__(self) -> Result:
        if self._reuse_rng_state and self._rng_state is not None:
            self._reuse_rng_state = False
            with _restoring_state(self._rng):
                self._rng.set_state(self._rng_state)
                return self._call_and_record()
        self._rng_state = self._rng.get_state()
        return self._call_and_record()

    def rewind(self, mask: Tensor) -> None:
        """Undo the last call, since the masked envs are about to be reset."""
        for change in self._changes:
            _undo(change)
        self._changes = []
        self._reuse_rng_state = self._rng_state is not None and maybe_any(~mask)

    def _call_and_record(self) -> Result:
        parts = list(_mutable_parts(self._attributes, self._num_envs, {self._owner_id}))
        before = [_snapshot(part) for part in parts]
        result = self._observe()
        self._changes = list(map(_Change, parts, before, map(_snapshot, parts)))
        return result


class _Change(NamedTuple):
    part: Any
    """An array, a dictionary, a list or a deque."""
    before: Any
    after: Any


def _mutable_parts(value: Any, num_envs: int, seen: set[int]) -> Iterator[Any]:
    """Yield the arrays and containers within `value` that a call could write to."""
    if id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, Tensor | np.ndarray):
        is_table = num_envs not in value.shape and math.prod(value.shape) > _MAX_SHARED_VALUES
        is_writable = (
            0 not in value.stride() if isinstance(value, Tensor) else value.flags.writeable
        )
        if is_writable and not is_table:
            yield value
    elif isinstance(value, dict | list | deque | tuple):
        if not isinstance(value, tuple):
            yield value
        if len(value) <= _MAX_ITEMS or isinstance(value, dict):
            for item in value.values() if isinstance(value, dict) else value:
                yield from _mutable_parts(item, num_envs, seen)
    elif _is_task_object(value):
        yield from _mutable_parts(vars(value), num_envs, seen)


def _is_task_object(value: Any) -> bool:
    package = type(value).__module__.partition(".")[0]
    belongs_to_task = package not in _LIBRARY_MODULES or isinstance(value, SimpleNamespace)
    return belongs_to_task and hasattr(value, "__dict__") and not isinstance(value, type)


def _snapshot(part: Any) -> Any:
    return part.detach().clone() if isinstance(part, Tensor) else part.copy()


def _undo(change: _Change) -> None:
    """Restore the values from before the call, except where a program has written since."""
    part, before, after = change
    if isinstance(part, Tensor):
        with torch.inference_mode():  # this mode may write to any tensor, however it was made
            part.copy_(torch.where(part == after, before, part))
    elif isinstance(part, np.ndarray):
        np.copyto(part, before, where=part == after)
    elif isinstance(part, dict):
        for key in [key for key in part if key in after and part[key] is after[key]]:
            if key in before:
                part[key] = before[key]
            else:
                del part[key]
    elif len(part) == len(after) and all(map(operator.is_, part, after)):
        part.clear()
        part.extend(before)
