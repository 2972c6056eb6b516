"""Divides this machine among the runs that train at once."""

import os
from dataclasses import dataclass
from pathlib import Path

from unilab_core import UserError

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/cpu.max")


@dataclass(frozen=True)
class Share:
    cpus: int
    gpus: tuple[str, ...]
    """As `CUDA_VISIBLE_DEVICES` names them."""


def shares(cpus: int, gpus: float) -> list[Share]:
    """As many as fit. Runs that each ask for a fraction of a GPU take the GPUs in turn."""
    by_cpus, devices = _cpu_count() // cpus, _visible_gpus() if gpus else []
    if not by_cpus or gpus > len(devices):
        raise UserError(f"This machine lacks the {cpus} CPUs and {gpus:g} GPUs of one run.")
    if not gpus:
        return [Share(cpus, ())] * by_cpus
    if gpus < 1:
        count = min(by_cpus, len(devices) * int(1 / gpus))
        return [Share(cpus, (devices[index % len(devices)],)) for index in range(count)]
    each = int(gpus)
    count = min(by_cpus, len(devices) // each)
    return [Share(cpus, tuple(devices[index * each :][:each])) for index in range(count)]


def _cpu_count() -> int:
    has_affinity = hasattr(os, "sched_getaffinity")
    count = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    limit = _CONTAINER_LIMIT.read_text() if _CONTAINER_LIMIT.exists() else "max 1"
    quota, period = limit.split()
    return count if quota == "max" else min(count, max(1, int(quota) // int(period)))


def _visible_gpus() -> list[str]:
    import torch  # not at the top, as workers import this module before they have their share

    count, named = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else [str(index) for index in range(count)]
