"""Refuses sizes that cannot fit in memory, before they are allocated."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any

import psutil
import torch

from unilab_core import UserError
from unilab_rl.config import TrainSetup
from unilab_rl.environments import build_env
from unilab_rl.experience import EnvShape
from unilab_rl.hardware import USABLE_SHARE, free_bytes
from unilab_rl.memory_limits import free_address_space, free_memory
from unilab_rl.ranks import ALONE, Ranks
from unilab_rl.replay.buffer import ReplayShape

# Weights, their target or average, two of their gradient, and Adam's two moments, in float32.
_BYTES_PER_WEIGHT = 6 * 4
# Several times what a world of two hands takes. If that much is free, nothing is measured.
_AMPLE_MEMORY, _AMPLE_ADDRESS_SPACE = 2e6, 64e6
_FEWEST_MEASURED, _MOST_MEASURED = 2, 130
_ALLOCATORS_SAY = ("allocate memory", "out of memory", "bad_alloc")


@dataclass(frozen=True)
class _Need:
    what: str
    bytes: float
    remedy: str


def require_room_to_start(setup: TrainSetup[Any]) -> None:
    """What can be told before the task prepares its files, which may take minutes."""
    if setup.train.device == "cpu":  # a rank has not chosen its GPU yet
        needs = [*_learner_needs(setup, 0, 0, 0), _replay_need(setup, 0, 0)]
        _require(needs, free_bytes(torch.device("cpu")), "on cpu", "at least")
    require_room_to_collect(setup)


def require_room_to_learn(setup: TrainSetup[Any], env: EnvShape, device: torch.device) -> None:
    layout, free = env.layout, free_bytes(device)
    needs = _learner_needs(setup, layout.actor_size, layout.critic_size, env.action_size)
    replay = _replay_need(setup, layout.width, env.action_size)
    if replay.bytes <= USABLE_SHARE * free:  # otherwise `Memory` refuses it, and says what fits
        needs.append(replay)
    _require(needs, free, f"on {device}", "about")


def require_room_to_collect(setup: TrainSetup[Any], ranks: Ranks = ALONE) -> None:
    """For training's worlds and, on the first rank, those of every evaluator."""
    evaluators = 0 if ranks.index else _most_evaluators(setup)
    in_this_process = max(1, evaluators + (setup.train.collector == "inline"))
    _require_room_for_worlds(setup, evaluators + 1, in_this_process)


def require_room_to_evaluate(setup: TrainSetup[Any]) -> None:
    _require_room_for_worlds(setup, 1, 1)


@contextmanager
def explaining_exhaustion() -> Iterator[None]:
    """The checks are estimates, so an allocation can fail all the same."""
    try:
        yield
    except Exception as error:
        failed = any(words in str(error).lower() for words in _ALLOCATORS_SAY)
        if isinstance(error, UserError) or not (failed or isinstance(error, MemoryError)):
            raise
        raise UserError(
            f"Memory ran out ({str(error) or 'no size was given'}). Lower env.num_envs, "
            "replay.capacity, algo.batch_size or the networks' widths."
        ) from error


def _learner_needs(
    setup: TrainSetup[Any], actor_obs: int, critic_obs: int, actions: int
) -> list[_Need]:
    """A plugin's actor is taken to be the size of the stock one."""
    algo = setup.algo
    actor, critic, inputs = algo.actor, algo.critic, critic_obs + actions
    actor_weights = actor.width * (actor_obs + 8 * actor.width * actor.blocks + 2 * actions)
    critic_weights = 2 * critic.width * (inputs + 8 * critic.width * critic.blocks + critic.atoms)

    # Floats held for each transition at an update's peak. Both s and s′ pass through a trunk,
    # whose blocks each keep 11 activations of its width for the backward pass.
    in_actor, in_critic = (2 * net.width * (11 * net.blocks + 5) for net in (actor, critic))
    hidden = max(2 * in_critic, in_actor + in_critic)
    if setup.train.precision != "fp32":
        hidden //= 2
    floats = hidden + 14 * critic.atoms + 2 * actor_obs + 6 * inputs

    of_actor = f"algo.actor.width ({actor.width:,}) or blocks ({actor.blocks})"
    of_critic = (
        f"algo.critic.width ({critic.width:,}), algo.critic.atoms ({critic.atoms:,}) "
        f"or algo.critic.blocks ({critic.blocks})"
    )
    of_batch = f"algo.batch_size ({algo.batch_size:,}), or else {of_critic}"
    return [
        _Need("The actor", _BYTES_PER_WEIGHT * actor_weights, of_actor),
        _Need("The critic", _BYTES_PER_WEIGHT * critic_weights, of_critic),
        _Need("An update", 4 * floats * algo.batch_size, of_batch),
    ]


def _replay_need(setup: TrainSetup[Any], observations: int, actions: int) -> _Need:
    cfg = setup.replay
    shape = ReplayShape(cfg.capacity, setup.env.num_envs, cfg.n_step, observations, actions)
    return _Need("Replay", shape.bytes, f"replay.capacity ({cfg.capacity:,})")


def _require(needs: Sequence[_Need], free: float, where: str, roughly: str) -> None:
    total, usable = sum(need.bytes for need in needs), USABLE_SHARE * free
    if total > usable:
        most = max(needs, key=lambda need: need.bytes)
        in_all = f", and learning {_size(total)} in all" if most.bytes <= usable else ""
        raise UserError(
            f"{most.what} needs {roughly} {_size(most.bytes)} {where}{in_all}, "
            f"where {_size(usable)} can be used. Lower {most.remedy}."
        )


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
            f"{worlds:,} worlds need about {_size(count * worlds * each)} of {kind}{copies}, where "
            f"{_size(count * room)} is free. Lower env.num_envs to {max(fitting, 1):,} or less."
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


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.0f} MB"
