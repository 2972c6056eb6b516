"""Refuses more worlds than fit in memory, before they are built."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

import psutil
import torch

from unilab_core import UserError
from unilab_rl.collection.environments import build_env, gpu_for_worlds
from unilab_rl.config import TrainSetup
from unilab_rl.contracts import Ranks
from unilab_rl.machine.hardware import USABLE_SHARE, free_bytes
from unilab_rl.machine.memory import in_units
from unilab_rl.machine.memory_limits import free_address_space, free_memory
from unilab_rl.machine.ranks import ALONE

# Several times what a world of two hands takes. If that much is free, nothing is measured.
_AMPLE_MEMORY, _AMPLE_ADDRESS_SPACE = 2e6, 64e6
# The same on a batched backend, whose solver has scratch for every world.
_AMPLE_WITH_SCRATCH = 8e6
_FEWEST_MEASURED, _MOST_MEASURED = 2, 130


@dataclass(frozen=True)
class _Store:
    """Something of which worlds take bytes."""

    name: str
    free: float
    copies: int
    """How many environments draw on it."""
    ample: float
    """More than any one world is expected to take."""
    taken: Callable[[], float]
    """Counted from any fixed level."""


def require_room_to_collect(setup: TrainSetup[Any], ranks: Ranks = ALONE) -> None:
    """For training's worlds and, on the first rank, those of every evaluator."""
    evaluators = 0 if ranks.index else _most_evaluators(setup)
    in_this_process = max(1, evaluators + (setup.train.collector == "inline"))
    _require_room_for_worlds(setup, evaluators + 1, in_this_process)


def require_room_to_evaluate(setup: TrainSetup[Any]) -> None:
    _require_room_for_worlds(setup, 1, 1)


def _most_evaluators(setup: TrainSetup[Any]) -> int:
    """The run's own, one for each other condition of its review, and one for a baseline."""
    if (review := setup.task.selection_rule()) is None:
        return 1
    own = dict(setup.task)
    others = sum({**own, **changes} != own for changes in review.conditions.values())
    return 1 + others + any(review.baselines.values())


def _require_room_for_worlds(setup: TrainSetup[Any], sets: int, in_this_process: int) -> None:
    """There are `sets` environments of `env.num_envs` worlds."""
    worlds, stores = setup.env.num_envs, _stores(setup, sets, in_this_process)
    rooms = [store.free / store.copies for store in stores]
    safe = min(room / store.ample for store, room in zip(stores, rooms, strict=True))
    if worlds <= max(safe, 2 * _FEWEST_MEASURED):
        return
    shortages = [
        (math.floor(USABLE_SHARE * room / each), store.name, store.copies, each, room)
        for store, each, room in zip(stores, _measure_a_world(setup, stores), rooms, strict=True)
        if worlds * each > room
    ]
    if shortages:
        fitting, kind, count, each, room = min(shortages)
        copies = f", in {count} copies for training and evaluation" if count > 1 else ""
        raise UserError(
            f"{worlds:,} worlds need about {in_units(count * worlds * each)} of {kind}{copies}, "
            f"where {in_units(count * room)} is free. "
            f"Lower env.num_envs to {max(fitting, 1):,} or less."
        )


def _stores(setup: TrainSetup[Any], sets: int, in_this_process: int) -> list[_Store]:
    process = psutil.Process()
    ample = _AMPLE_MEMORY if setup.env.backend == "mujoco" else _AMPLE_WITH_SCRATCH
    if gpu := gpu_for_worlds(setup):
        # The driver's count, since a backend's allocations need not be torch's.
        return [_Store("GPU memory", free_bytes(gpu), sets, ample, lambda: -free_bytes(gpu))]
    return [
        _Store("memory", free_memory(), sets, ample, lambda: process.memory_info().rss),
        _Store(
            "address space (ulimit)",
            free_address_space(),
            in_this_process,
            _AMPLE_ADDRESS_SPACE,
            lambda: process.memory_info().vms,
        ),
    ]


def _measure_a_world(setup: TrainSetup[Any], stores: Sequence[_Store]) -> list[float]:
    """The bytes of each store that one more world takes."""
    # A baseline is the task without its slow preparation, in worlds of much the same size.
    review = setup.task.selection_rule()
    baselines = review.baselines.values() if review else ()
    plain: Mapping[str, Any] = next(filter(None, baselines), {})
    task = setup.task.parse({**dict(setup.task), **plain}, "task.")
    safe = min(store.free / store.ample for store in stores)
    many = int(max(2 * _FEWEST_MEASURED, min(safe, setup.env.num_envs, _MOST_MEASURED)))
    taken = []
    with ExitStack() as alive:
        # The first also pays for imports and caches. The others differ only in their worlds.
        for worlds in (_FEWEST_MEASURED, _FEWEST_MEASURED, many):
            probe = setup.model_copy(update={"task": task})
            env = alive.enter_context(closing(build_env(probe, num_envs=worlds, threads=1)))
            env.reset()
            # A backend may record its first step, and take its scratch only on replaying that.
            for _ in range(2):
                env.step(torch.zeros(worlds, env.action_size, device=env.device))
            taken.append([store.taken() for store in stores])
    return [
        ((more - few) - max(few - first, 0)) / (many - _FEWEST_MEASURED)
        for first, few, more in zip(*taken, strict=True)
    ]
