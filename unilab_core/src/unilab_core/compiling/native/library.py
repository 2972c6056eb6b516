"""Builds `kernels.cpp` with the machine's C++ compiler, once, and lays out tables for it."""

import ctypes
import hashlib
import itertools
import os
import platform
import shlex
import subprocess
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from platformdirs import user_cache_path

from unilab_core.compiling.marks import NotRecordableError
from unilab_core.compiling.tape import View

MOST_DIMS = 6
_MOST_OPERANDS = 4
_SOURCE = Path(__file__).with_name("kernels.cpp")
# With no fused multiply-add, the width of a processor's vectors does not change a result.
_FLAGS = ["-std=c++17", "-O3", "-ffp-contract=off", "-fno-math-errno", "-shared", "-fPIC"]
_FLAGS += ["-mavx2"] if torch.backends.cpu.get_cpu_capability().startswith("AVX") else []
_SHORTEST_VECTOR = 8

Loop = tuple[str, Sequence[View]]
"""A kernel's name, and its operands, which all have one shape."""


class Library:
    def __init__(self, path: Path) -> None:
        library = ctypes.CDLL(str(path))
        library.kernel_name.restype = ctypes.c_char_p
        names = itertools.takewhile(bool, map(library.kernel_name, itertools.count()))
        self.kernels = {name.decode(): index for index, name in enumerate(names)}
        self.run_loops = library.run_loops
        self.run_loops.argtypes = ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p
        self.run_loops.restype = ctypes.c_bool

    def table(self, loops: Sequence[Loop]) -> np.ndarray:
        """One row for each, as `struct Loop` has it."""
        rows = []
        for kernel, operands in loops:
            layouts = tuple((view.strides, view.dtype.itemsize) for view in operands)
            dims, shape, strides = _nest(operands[0].shape, layouts)
            row = [self.kernels[kernel], len(operands), dims, *shape]
            for view, steps in zip(operands, strides, strict=True):
                row += view.buffer, view.offset * view.dtype.itemsize, *steps
            rows.append(row + [0] * (2 + MOST_DIMS) * (_MOST_OPERANDS - len(operands)))
        return np.array(rows, dtype=np.int64)


@cache
def _nest(
    shape: tuple[int, ...], layouts: tuple[tuple[tuple[int, ...], int], ...]
) -> tuple[int, Sequence[int], Sequence[Sequence[int]]]:
    """The loops' count, lengths, and each operand's strides in bytes, innermost first."""
    dims: list[tuple[int, list[int]]] = []
    for dim in reversed(range(len(shape))):
        steps = [strides[dim] * itemsize for strides, itemsize in layouts]
        if dims and steps == [dims[-1][0] * step for step in dims[-1][1]]:
            dims[-1] = dims[-1][0] * shape[dim], dims[-1][1]
        elif shape[dim] > 1:
            dims.append((shape[dim], steps))
    # A long loop with strides beats many that are too short to vectorise, such as over xyz.
    if dims and dims[0][0] < _SHORTEST_VECTOR:
        dims.insert(0, dims.pop(dims.index(max(dims, key=lambda dim: dim[0]))))
    padded = dims + [(1, [0] * len(layouts))] * (MOST_DIMS - len(dims))
    lengths, strides = zip(*padded, strict=True)
    return max(len(dims), 1), lengths, list(zip(*strides, strict=True))


@cache
def load_library() -> Library:
    identity = repr((_SOURCE.read_bytes(), _FLAGS, platform.system(), platform.machine()))
    name = f"{hashlib.sha256(identity.encode()).hexdigest()}.so"
    path = user_cache_path("unilab") / "kernels" / name
    try:
        if not path.exists():
            _build(path)
        return Library(path)
    except (OSError, subprocess.CalledProcessError) as error:
        raise NotRecordableError(
            f"its loops could not be built with a C++ compiler, `c++` or $CXX ({error})"
        ) from error


def _build(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    with TemporaryDirectory(dir=path.parent) as folder:
        built = Path(folder, path.name)
        subprocess.run([*compiler, *_FLAGS, _SOURCE, "-o", built], check=True, capture_output=True)
        built.replace(path)
