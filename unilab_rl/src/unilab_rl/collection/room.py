"""Refuses more worlds than fit in memory, before they are built."""

import math
from collections.abc import Mapping
from contextlib import ExitStack, closing
from typing import Any

import psutil

from unilab_core import UserError
from unilab_core.contracts.learning import Ranks
from unilab_rl.collection.environments import build_env
from unilab_rl.config import TrainSetup
from unilab_rl.machine.hardware import USABLE_SHARE
from unilab_rl.machine.memory import in_units
from unilab_rl.machine.memory_limits import free_address_space, free_memory
from unilab_rl.machine.ranks import ALONE

# Several times what a world of two hands takes. If that much is free, nothing is measured.
_AMPLE_MEMORY, _AMPLE_ADDRESS_SPACE = 2e6, 64e6
_FEWEST_MEASURED, _MOST_MEASURED = 2, 130


def require_room_to_collect(setup: TrainSetup[Any], ranks: Ranks = ALONE) -> None:
    """For training's worlds and, on the first rank, those of every evaluator."""
    evaluators = 0 if ranks.index else _most_evaluators(setup)
    in_this_process = max(1, evaluators + (setup.train.collector == "inline"))
    _require_room_for_worlds(setup, evaluators + 1, in_this_process)


def require_room_to_evaluate(setup: TrainSetup[Any]) -> None:
    _require_room_for_worlds(setup, 1, 1)


def _most_evaluators(setup: TrainSetup[Any]) -> int:
    """The run's own, one for each other condition of its review, and one for a baseline."""
    if (review := setup.task.review()) is None:
        return 1
    own = dict(setup.task)
    others = sum({**own, **changes} != own for changes in review.conditions.values())
    return 1 + others + any(review.baselines.values())


def _require_room_for_worlds(setup: TrainSetup[Any], sets: int, in_this_process: int) -> None:
    """There are `sets` environments of `env.num_envs` worlds. Other backends may use a GPU."""
    worlds = setup.env.num_envs
    free = free_memory() / sets, free_address_space() / in_this_process
    ample = free[0] >= worlds * _AMPLE_MEMORY and free[1] >= worlds * _AMPLE_ADDRESS_SPACE
    if ample or worlds <= 2 * _FEWEST_MEASURED or setup.env.backend != "mujoco":
        return
    kinds = ("memory", sets), ("address space (ulimit)", in_this_process)
    shortages = [
        (math.floor(USABLE_SHARE * room / each), kind, count, each, room)
        for (kind, count), each, room in zip(kinds, _measure_a_world(setup), free, strict=True)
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


def _measure_a_world(setup: TrainSetup[Any]) -> tuple[float, float]:
    """The bytes of memory and of address space that one more world takes."""
    # A baseline is the task without its slow preparation, in worlds of much the same size.
    review = setup.task.review()
    baselines = review.baselines.values() if review else ()
    plain: Mapping[str, Any] = next(filter(None, baselines), {})
    task = setup.task.parse({**dict(setup.task), **plain}, "task.")
    safe = min(free_memory() / _AMPLE_MEMORY, free_address_space() / _AMPLE_ADDRESS_SPACE)
    many = int(max(2 * _FEWEST_MEASURED, min(safe, setup.env.num_envs, _MOST_MEASURED)))
    held = []
    with ExitStack() as alive:
        # The first also pays for imports and caches. The others differ only in their worlds.
        for worlds in (_FEWEST_MEASURED, _FEWEST_MEASURED, many):
            env = build_env(setup.model_copy(update={"task": task}), num_envs=worlds, threads=1)
            alive.enter_context(closing(env)).reset()
            held.append(psutil.Process().memory_info())
    first, few, more = held
    memory = (more.rss - few.rss) - max(few.rss - first.rss, 0)
    address_space = (more.vms - few.vms) - max(few.vms - first.vms, 0)
    return memory / (many - _FEWEST_MEASURED), address_space / (many - _FEWEST_MEASURED)
