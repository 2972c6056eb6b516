"""How many of the machine's CPU cores this process may use."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/cpu.max")
_CHOSEN = ContextVar("cores", default=0)


def usable_cores() -> int:
    """Count the CPU cores that `taskset`, a scheduler or a container's quota leaves usable.

    Inside `TaskCfg.bundle` it is the run's `env.threads`, if that is set.
    """
    if chosen := _CHOSEN.get():
        return chosen
    has_affinity = hasattr(os, "sched_getaffinity")
    count = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    limit = _CONTAINER_LIMIT.read_text() if _CONTAINER_LIMIT.exists() else "max 1"
    quota, period = limit.split()
    return count if quota == "max" else min(count, max(1, int(quota) // int(period)))


@contextmanager
def using_cores(count: int) -> Iterator[None]:
    """Make `usable_cores` return `count` in this block. Zero changes nothing."""
    token = _CHOSEN.set(count)
    try:
        yield
    finally:
        _CHOSEN.reset(token)
