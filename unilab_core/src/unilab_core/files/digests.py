"""Digests of contents, by which caches, tables and resumed work know their inputs."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

Rounding = Callable[[np.ndarray], np.ndarray]


def digest_of(value: Any, rounded: Rounding = np.asarray) -> str:
    """The SHA-256 of text, numbers and arrays, also within mappings, lists and dataclasses.

    A `Path` stands for the file's bytes, or for all that a folder holds, and not for its name. None
    adds nothing, so a new optional field changes no digest. Numbers pass through `rounded`.
    """
    digest = hashlib.sha256()
    for part in _contents("", value, rounded):
        digest.update(part)
    return digest.hexdigest()


def file_sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _contents(name: str, value: Any, rounded: Rounding) -> Iterator[bytes]:
    if is_dataclass(value):
        value = vars(value)
    elif isinstance(value, Path):
        is_folder = value.is_dir()
        value = {path.name: path for path in value.iterdir()} if is_folder else file_sha256(value)
    if isinstance(value, Mapping):
        for key in sorted(value):
            yield from _contents(f"{name}/{key}", value[key], rounded)
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _contents(f"{name}/{index}", item, rounded)
    elif isinstance(value, str):
        yield f"{name}={value}\n".encode(errors="backslashreplace")
    elif value is not None:
        yield f"{name}{np.shape(value)}\n".encode(errors="backslashreplace")
        yield rounded(np.asarray(value)).astype("<f8").tobytes()
