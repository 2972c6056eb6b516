"""Chooses Warp's device, and tells the user what Warp is busy with."""

import re
import sys
from functools import cache

import torch
import warp as wp

from unilab_core.terminal import notify_once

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
    print(f"Starting Newton on {device}. Its first use compiles for minutes.", file=sys.stderr)
    return wp.get_device(device)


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
