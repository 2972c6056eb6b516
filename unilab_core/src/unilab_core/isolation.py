"""Keeps what one world does from reaching the others, through state or through random draws."""

import hashlib
import operator
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from unilab_core.compiling.marks import NotRecordableError, is_recording, side_effect

_HOLDS_NO_TASK_STATE = {*sys.stdlib_module_names, "unilab_core", "gymnasium", "mujoco"}
# A longer list or dictionary is a table of data, which would be slow to go through at each reset.
_MOST_ITEMS = 1000


@contextmanager
def drawing_apart(rng: torch.Generator, purpose: object, seed: int | None = None) -> Iterator[None]:
    """Inside, `rng` gives a stream fixed by `purpose` and by `seed`, or else by its own seed.

    So these draws do not depend on how many were made before, and do not move those made after.
    """
    detour = _Detour(rng, purpose, seed)
    detour.begin()
    try:
        yield
    finally:
        detour.end()


class _Detour:
    def __init__(self, rng: torch.Generator, purpose: object, seed: int | None) -> None:
        self._rng, self._purpose, self._seed = rng, purpose, seed

    @side_effect
    def begin(self) -> None:
        rng = self._rng
        key = repr((rng.initial_seed() if self._seed is None else self._seed, self._purpose))
        self._state = rng.get_state()
        rng.manual_seed(int.from_bytes(hashlib.blake2b(key.encode(), digest_size=7).digest()))

    @side_effect
    def end(self) -> None:
        self._rng.set_state(self._state)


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


@contextmanager
def advancing_only(mask: Tensor, owner: object) -> Iterator[None]:
    """Undo, outside the masked worlds, what the block does to the attributes of `owner`.

    That covers arrays with an axis of worlds, the first of that length, also inside containers
    and helper objects. Counters that all worlds share, such as a ring's index, are put back.
    """
    if mask.is_cpu and not is_recording() and mask.all():
        yield
        return
    attributes = getattr(owner, "__dict__", {})
    before = _remember(attributes, len(mask), {id(owner)})
    yield
    _merge(before, attributes, mask)


class _Remembered(NamedTuple):
    value: Any
    contents: Any
    """A copy of an array, what is remembered of a container's items, or None."""


def _items_of(value: Any) -> Any:
    """The container in which `value` may keep state, or None."""
    if isinstance(value, dict | list | deque) or type(value) is tuple:
        return value if len(value) <= _MOST_ITEMS else None
    package = type(value).__module__.partition(".")[0]
    if package in _HOLDS_NO_TASK_STATE and not isinstance(value, SimpleNamespace):
        return None
    return None if isinstance(value, type) else getattr(value, "__dict__", None)


def _remember(value: Any, num_envs: int, seen: set[int]) -> _Remembered:
    if isinstance(value, Tensor | np.ndarray):
        if value.shape and num_envs not in value.shape:
            return _Remembered(value, None)
        return _Remembered(value, value.clone() if isinstance(value, Tensor) else value.copy())
    items = _items_of(value)
    if items is None or id(value) in seen:
        return _Remembered(value, None)
    seen.add(id(value))
    if isinstance(items, dict):
        return _Remembered(value, {key: _remember(items[key], num_envs, seen) for key in items})
    return _Remembered(value, [_remember(item, num_envs, seen) for item in items])


def _merge(before: _Remembered, now: Any, mask: Tensor) -> Any:
    """What should stand in the place of `now`. Containers are mended in place."""
    if type(now) is not type(before.value):
        return now
    if isinstance(now, int | float) and not isinstance(now, bool):
        if is_recording() and now != before.value:  # it would stand if every world were reset
            raise NotRecordableError("an observation counts with a Python number")
        return before.value
    if before.contents is None:
        return now
    if isinstance(now, Tensor | np.ndarray):
        return _merge_arrays(before, now, mask)
    items = _items_of(now)
    if isinstance(items, dict):
        for key in items.keys() & before.contents.keys():
            if (merged := _merge(before.contents[key], items[key], mask)) is not items[key]:
                items[key] = merged
    elif items is not None:
        return _merge_sequences(before.contents, items, mask)
    return now


def _merge_sequences(before: list[_Remembered], now: Any, mask: Tensor) -> Any:
    """A history of arrays that grew is cut back to its length, from its oldest end."""
    added = len(now) - len(before)
    if added < 0 or (added and all(item.contents is None for item in before)):
        return now
    merged = [_merge(old, new, mask) for old, new in zip(before, list(now)[added:], strict=True)]
    if isinstance(now, tuple):
        return now if all(map(operator.is_, merged, now)) else tuple(merged)
    now.clear()
    now.extend(merged)
    return now


def _merge_arrays(before: _Remembered, now: Any, mask: Tensor) -> Any:
    old, in_place = before.contents, now is before.value
    if now.shape != old.shape:
        return now
    if now.shape:
        later_axes = now.ndim - now.shape.index(len(mask)) - 1
        advanced = mask.view(-1, *[1] * later_axes)
    else:
        advanced = mask.all()
    if isinstance(now, np.ndarray):
        values = np.where(advanced.numpy(force=True), now, old)
        if in_place and now.flags.writeable:
            now[...] = values
        return now if in_place else values
    merged = torch.where(advanced.to(now.device), now, old)
    if in_place and 0 not in now.stride():  # an expanded tensor cannot have been written to
        with torch.inference_mode():  # which may write to any tensor, however it was made
            now.copy_(merged)
    return now if in_place else merged
