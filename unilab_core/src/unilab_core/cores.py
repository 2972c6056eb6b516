"""How many of the machine's CPU cores this process may use."""

import os
from pathlib import Path

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/cpu.max")


def usable_cores() -> int:
    """Those that `taskset`, a scheduler or a container's quota leaves to it."""
    has_affinity = hasattr(os, "sched_getaffinity")
    count = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    limit = _CONTAINER_LIMIT.read_text() if _CONTAINER_LIMIT.exists() else "max 1"
    quota, period = limit.split()
    return count if quota == "max" else min(count, max(1, int(quota) // int(period)))
