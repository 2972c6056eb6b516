"""The user's cache, which saves time and can cost nothing else."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TypeVar

from filelock import FileLock
from platformdirs import user_cache_path

from unilab_core.errors import notify_once

Value = TypeVar("Value")


def cached(
    name: str,
    make: Callable[[], Value],
    read: Callable[[Path], Value],
    write: Callable[[Value, Path], None],
) -> Value:
    """What the cache has under `name`, such as `plans/DIGEST.npz`, or else what `make` gives.

    A damaged entry is made again. Processes that want the same one wait for the first to make it.
    """
    path = user_cache_path("unilab") / name
    with ExitStack() as held:
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            held.enter_context(FileLock(path.with_suffix(".lock")))
        with suppress(Exception):  # there is no end to the ways in which a reader meets damage
            return read(path)
        value = make()
        try:
            write(value, path)
        except OSError as error:
            notify_once(
                f"{path.parent} cannot be written ({error.strerror}), so nothing is cached."
            )
        return value
