"""Memory checks: how much is free, whether a buffer fits, and what to say when memory runs out."""

import ctypes
import math
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
import torch

from unilab_core import UserError

_USABLE_FRACTION = 0.9
_OUT_OF_MEMORY_PHRASES = ("allocate memory", "out of memory", "bad_alloc")

_CGROUP_MEMBERSHIP, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# For the controllers of cgroup v2 and v1: the limit's file, and the line of memory.stat that counts
# against it. The page cache does not count, since the kernel drops it under pressure.
_CGROUP_FILES = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # options of glibc's mallopt


def usable_bytes(device: torch.device) -> float:
    """Return the bytes that a run may plan to allocate on `device`: 90% of those that are free."""
    free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else free_host_bytes()
    return _USABLE_FRACTION * free


def require_memory(what: str, size: float, device: torch.device, keys: str) -> None:
    """Refuse to allocate `size` bytes that do not fit, and name the config `keys` to lower."""
    if size > (usable := usable_bytes(device)):
        raise UserError(
            f"{what} needs at least {_format_bytes(size)} on {device}, "
            f"where {_format_bytes(usable)} can be used. Lower {keys}."
        )


@contextmanager
def explain_out_of_memory() -> Iterator[None]:
    """Turn a failed allocation, in torch, MuJoCo or Python, into a `UserError`."""
    try:
        yield
    except Exception as error:
        ran_out = any(phrase in str(error).lower() for phrase in _OUT_OF_MEMORY_PHRASES)
        if isinstance(error, UserError) or not (ran_out or isinstance(error, MemoryError)):
            raise
        raise UserError(
            f"Memory ran out ({str(error) or 'no size was given'}). Lower env.num_envs, "
            "replay.capacity, algo.batch_size or the networks' widths."
        ) from error


def free_host_bytes() -> float:
    """Return the bytes left to this process by the machine, its cgroups and its ulimits."""
    available = psutil.virtual_memory().available
    return max(0, min(available, *_free_in_cgroups(), _free_address_space()))


def retain_freed_memory() -> None:
    """Make glibc keep up to 256 MB of this process's freed memory for reuse.

    By default it returns an update's activations to the system as they are freed, and every update
    then faults tens of megabytes back in, page by page.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 256 * 2**20)


def _free_address_space() -> float:
    """Return the bytes that can still be reserved under `ulimit -v` and `ulimit -d`."""
    if not psutil.LINUX:
        return math.inf
    process = psutil.Process()
    info = process.memory_info()
    usage = {psutil.RLIMIT_AS: info.vms, psutil.RLIMIT_DATA: info.data}
    free = [
        limit - used
        for kind, used in usage.items()
        if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY
    ]
    return min(free, default=math.inf)


def _free_in_cgroups() -> Iterator[int]:
    """Yield the free bytes of this process's cgroup, and of each ancestor, that has a limit."""
    for line in _read_if_visible(_CGROUP_MEMBERSHIP).splitlines():
        _, controller, path = line.split(":", 2)
        if controller not in _CGROUP_FILES:
            continue
        limit_file, counted = _CGROUP_FILES[controller]
        own = Path(path.lstrip("/"))
        for group in (_CGROUP_ROOT / controller / part for part in (own, *own.parents)):
            if (limit := _read_if_visible(group / limit_file).strip()).isdigit():
                usage = dict(map(str.split, _read_if_visible(group / "memory.stat").splitlines()))
                yield int(limit) - int(usage.get(counted, 0))


def _read_if_visible(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:  # a container sees only its own part of the tree
        return ""


def _format_bytes(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.0f} MB"
