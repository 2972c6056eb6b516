"""Refuses what cannot fit in memory, and explains an allocation that fails all the same."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from unilab_core import UserError
from unilab_rl.machine.hardware import USABLE_SHARE

_ALLOCATORS_SAY = ("allocate memory", "out of memory", "bad_alloc")


@dataclass(frozen=True)
class Need:
    what: str
    bytes: float
    remedy: str
    """The keys to lower, with their values."""


def require_room(needs: Sequence[Need], free: float, where: str, roughly: str) -> None:
    total, usable = sum(need.bytes for need in needs), USABLE_SHARE * free
    if total > usable:
        most = max(needs, key=lambda need: need.bytes)
        in_all = f", and learning {in_units(total)} in all" if most.bytes <= usable else ""
        raise UserError(
            f"{most.what} needs {roughly} {in_units(most.bytes)} {where}{in_all}, "
            f"where {in_units(usable)} can be used. Lower {most.remedy}."
        )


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


def in_units(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.0f} MB"
