"""Content hashes, and the on-disk cache of slow results that is keyed by them."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path

from unilab_core.errors import notify_once
from unilab_core.files.paths import file_sha256

Rounding = Callable[[np.ndarray], np.ndarray]
Value = TypeVar("Value")


def cached(
    name: str,
    make: Callable[[], Value],
    read: Callable[[Path], Value],
    write: Callable[[Value, Path], None],
) -> Value:
    """Return the cache's entry `name`, such as `plans/DIGEST.npz`, or `make` and store it.

    A damaged entry is made again, and an unwritable cache only costs time. Processes that want the
    same entry wait for the first to make it.
    """
    path = user_cache_path("unilab") / name
    with ExitStack() as stack:
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(path.with_suffix(".lock")))
        with suppress(Exception):  # a damaged entry can make a reader raise anything
            return read(path)
        value = make()
        try:
            write(value, path)
        except OSError as error:
            notify_once(
                f"{path.parent} cannot be written ({error.strerror}), so nothing is cached."
            )
        return value


def digest_of(value: Any, rounded: Rounding = np.asarray) -> str:
    """Return the SHA-256 of text, numbers and arrays, also in mappings, lists and dataclasses.

    A `Path` stands for the file's bytes or the folder's contents, and not for its name. None adds
    nothing, so a new optional field changes no digest. Numbers pass through `rounded` first.
    """
    digest = hashlib.sha256()
    for part in _serialize("", value, rounded):
        digest.update(part)
    return digest.hexdigest()


def _serialize(name: str, value: Any, rounded: Rounding) -> Iterator[bytes]:
    if is_dataclass(value):
        value = vars(value)
    elif isinstance(value, Path):
        is_folder = value.is_dir()
        value = {path.name: path for path in value.iterdir()} if is_folder else file_sha256(value)
    if isinstance(value, Mapping):
        for key in sorted(value):
            yield from _serialize(f"{name}/{key}", value[key], rounded)
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _serialize(f"{name}/{index}", item, rounded)
    elif isinstance(value, str):
        yield f"{name}={value}\n".encode(errors="backslashreplace")
    elif value is not None:
        yield f"{name}{np.shape(value)}\n".encode(errors="backslashreplace")
        yield rounded(np.asarray(value)).astype("<f8").tobytes()
