"""Choosing Warp's device, and compiling its kernels in parallel with progress messages."""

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

from unilab_core.errors import notify_once
from unilab_core.sim.cores import usable_cores

_BLOCK_DIM = 256
"""Warp's default block size on CUDA."""
_COMPILED = re.compile(r"Module (?P<name>\S+) .* took (?P<ms>[\d.]+) ms\s+\(compiled\)")


def warp_device() -> wp.Device:
    """Return torch's current GPU, so that a learner and its envs share one, or else the CPU."""
    if torch.cuda.is_available() and wp.is_cuda_available():
        return _start_on(f"cuda:{torch.cuda.current_device()}")
    library = "Warp" if torch.cuda.is_available() else "torch"
    notify_once(
        f"Newton runs on the CPU, since {library} finds no CUDA device. "
        "There env.backend=mujoco is much faster."
    )
    return _start_on("cpu")


@cache
def _start_on(device: str) -> wp.Device:
    print(f"Starting Newton on {device}. Its first use compiles kernels.", file=sys.stderr)
    return wp.get_device(device)


def compile_ahead(work: Callable[[], None], device: wp.Device) -> None:
    """Compile in parallel the modules that `work` would compile one by one as it runs."""
    with ThreadPoolExecutor(usable_cores()) as pool:
        loads = [
            pool.submit(module.load, device, block_dim)
            for module, block_dim in _launched_modules(work, device)
        ]
    for load in loads:
        load.result()


def _launched_modules(work: Callable[[], None], device: wp.Device) -> list[tuple[Any, int]]:
    """List each Warp module that `work` launches, with its block size, running no kernel.

    MuJoCo Warp builds its kernels for the model as it launches them, so there is no other way to
    find them.
    """
    found: dict[tuple[Any, int], None] = {}

    def record_launch(
        kernel: Any, dim: Any, *_: Any, block_dim: int = _BLOCK_DIM, **__: Any
    ) -> None:
        if np.prod(dim):
            found[kernel.module, block_dim if device.is_cuda else 1] = None

    def run_once(condition: Any, while_body: Callable[..., None], **arguments: Any) -> None:
        while_body(**arguments)

    with patch.multiple(
        wp, launch=record_launch, launch_tiled=record_launch, capture_while=run_once
    ):
        work()
    return list(found)


class _CompileProgress:
    """A Warp logger that prints each compiled module, and drops other informational messages."""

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
