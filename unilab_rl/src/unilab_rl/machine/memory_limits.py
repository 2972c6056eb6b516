"""How much more of the host's memory this process may take."""

import math
from collections.abc import Iterator
from pathlib import Path

import psutil

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By a group's controller, the file of its limit and the line of memory.stat that counts against
# it. Cached files do not count, since the kernel drops them to make room.
_CGROUP_VERSIONS = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}


def free_memory() -> float:
    """Bytes that can still be written to: the machine's, or those left to a container or a job."""
    return max(0, min([psutil.virtual_memory().available, *_left_in_cgroups()]))


def free_address_space() -> float:
    """Bytes that can still be reserved, written to or not, under `ulimit -v` and `ulimit -d`."""
    if not psutil.LINUX:
        return math.inf
    process = psutil.Process()
    held = process.memory_info()
    limits = {psutil.RLIMIT_AS: held.vms, psutil.RLIMIT_DATA: held.data}
    left = [
        max(0, limit - used)
        for kind, used in limits.items()
        if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY
    ]
    return min(left, default=math.inf)


def _left_in_cgroups() -> Iterator[int]:
    """For the process's own group and each one above it that has a limit."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []:
        _, controller, path = line.split(":", 2)
        if controller not in _CGROUP_VERSIONS:
            continue
        limit_file, counted = _CGROUP_VERSIONS[controller]
        own = Path(path.lstrip("/"))
        for group in (_CGROUPS / controller / part for part in (own, *own.parents)):
            if (limit := _contents(group / limit_file).strip()).isdigit():
                usage = dict(map(str.split, _contents(group / "memory.stat").splitlines()))
                yield int(limit) - int(usage.get(counted, 0))


def _contents(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:  # a container sees only its own part of the tree
        return ""
