"""The number of CPU cores that physics and planning may use."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/cpu.max")
_OVERRIDE = ContextVar("cores", default=0)


def usable_cores() -> int:
    """Return the number of CPU cores that `taskset`, a scheduler or a container's quota allows.

    Inside `TaskCfg.bundle` it returns the run's `env.threads`, if that is set.
    """
    if override := _OVERRIDE.get():
        return override
    has_affinity = hasattr(os, "sched_getaffinity")
    count = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    limit = _CONTAINER_LIMIT.read_text() if _CONTAINER_LIMIT.exists() else "max 1"
    quota, period = limit.split()
    return count if quota == "max" else min(count, max(1, int(quota) // int(period)))


@contextmanager
def using_cores(count: int) -> Iterator[None]:
    """Make `usable_cores` return `count` inside the block. A count of 0 changes nothing."""
    token = _OVERRIDE.set(count)
    try:
        yield
    finally:
        _OVERRIDE.reset(token)
