"""Chooses Warp's device, compiles for it on every core, and tells the user of both."""

import re
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import warp as wp

from unilab_core.cores import usable_cores
from unilab_core.errors import notify_once

_BLOCK_DIM = 256
"""Warp's default on CUDA."""
_COMPILED = re.compile(r"Module (?P<name>\S+) .* took (?P<ms>[\d.]+) ms\s+\(compiled\)")


def warp_device() -> wp.Device:
    """Torch's current GPU, so that a learner and its worlds share one."""
    if torch.cuda.is_available() and wp.is_cuda_available():
        return _start_on(f"cuda:{torch.cuda.current_device()}")
    lacking = "Warp" if torch.cuda.is_available() else "torch"
    notify_once(
        f"Newton runs on the CPU, since {lacking} finds no CUDA device. "
        "There env.backend=mujoco is much faster."
    )
    return _start_on("cpu")


@cache
def _start_on(device: str) -> wp.Device:
    print(f"Starting Newton on {device}. Its first use compiles kernels.", file=sys.stderr)
    return wp.get_device(device)


def compile_ahead(work: Callable[[], None], device: wp.Device) -> None:
    """Compile side by side what `work` would compile one module at a time, as it launches them."""
    with ThreadPoolExecutor(usable_cores()) as pool:
        loads = [
            pool.submit(module.load, device, block_dim)
            for module, block_dim in modules_of(work, device)
        ]
    for load in loads:
        load.result()


def modules_of(work: Callable[[], None], device: wp.Device) -> list[tuple[Any, int]]:
    """Each Warp module that `work` launches, with its block size. No kernel is run.

    MuJoCo Warp builds its kernels for the model just as it launches them, so only that shows them.
    """
    found: dict[tuple[Any, int], None] = {}

    def note(kernel: Any, dim: Any, *_: Any, block_dim: int = _BLOCK_DIM, **__: Any) -> None:
        if np.prod(dim):
            found[kernel.module, block_dim if device.is_cuda else 1] = None

    def once(condition: Any, while_body: Callable[..., None], **arguments: Any) -> None:
        while_body(**arguments)

    with patch.multiple(wp, launch=note, launch_tiled=note, capture_while=once):
        work()
    return list(found)


class _CompileProgress:
    """A Warp logger that, of all that is only information, shows what was compiled."""

    def __init__(self, logger: wp.Logger) -> None:
        self.debug, self.warning, self.error = logger.debug, logger.warning, logger.error
        self._count = 0

    def info(self, message: str) -> None:
        if found := _COMPILED.search(message):
            self._count += 1
            seconds = float(found["ms"]) / 1000
            print(f"  Compiled {self._count}: {found['name']}, in {seconds:.1f} s", file=sys.stderr)


def show_compilation() -> None:
    if not isinstance(logger := wp.get_logger(), _CompileProgress):
        wp.config.log_level = wp.LOG_INFO
        wp.set_logger(_CompileProgress(logger))
