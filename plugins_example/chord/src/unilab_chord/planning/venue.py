"""Where a plan is searched for. It loads none of the search, since a cached plan needs it too."""

from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple, Self

import torch

from unilab_chord.recordings.selection import Selection
from unilab_core import EnvCfg

NATIVE = "native"


class Venue(NamedTuple):
    backend: str = NATIVE
    """The planner's own MuJoCo, or the name of a backend."""
    threads: int = 0
    """For the former; 0 is every core."""
    notice: str = ""
    """Why it is not the task's backend, to be said if there is a search."""

    @classmethod
    def of(cls, selection: Selection, env: EnvCfg | None) -> Self:
        env = env or EnvCfg()
        if env.backend != "newton":
            return cls(NATIVE, env.threads)
        if not (obstacle := _keeps_from_newton(selection)):
            return cls(env.backend)
        return cls(NATIVE, env.threads, f"The plan is searched on native MuJoCo, since {obstacle}.")


def _keeps_from_newton(selection: Selection) -> str:
    if selection.arm:
        return "the search on Newton cannot move an arm (task.arm)"
    if not torch.cuda.is_available():
        return "Newton has no CUDA device here"
    if not find_spec("warp"):
        return "Newton is not installed"
    return "" if import_module("warp").is_cuda_available() else "Warp finds no CUDA device"
