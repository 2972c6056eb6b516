"""Divides this machine among the runs that train at once."""

import os
from dataclasses import dataclass

from unilab_core import UserError
from unilab_core.sim import usable_cores


@dataclass(frozen=True)
class Share:
    cpus: int
    gpus: tuple[str, ...]
    """As `CUDA_VISIBLE_DEVICES` names them."""


def shares(cpus: int, gpus: float) -> list[Share]:
    """As many as fit. Runs that each ask for a fraction of a GPU take the GPUs in turn."""
    by_cpus, devices = usable_cores() // cpus, _visible_gpus() if gpus else []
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


def _visible_gpus() -> list[str]:
    import torch  # not at the top, as workers import this module before they have their share

    count, named = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else [str(index) for index in range(count)]
