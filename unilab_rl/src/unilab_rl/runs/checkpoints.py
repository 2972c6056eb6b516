"""Checkpoint and replay files: tensors and plain values, never code."""

import zipfile
from collections import Counter, OrderedDict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from types import NoneType
from typing import Any

import torch

from unilab_core import UserError
from unilab_core.runs import Folder, Run
from unilab_rl.runs.migrations import from_version_2

VERSION = 3
_SINGLE_VALUES = (NoneType, bool, int, float, str, bytes, torch.Size, torch.dtype, torch.device)


def require_storable(value: object, where: str) -> None:
    """Anything else could be saved, but not loaded again without running code."""
    if isinstance(value, dict) and type(value) in (dict, OrderedDict, Counter):
        for key, inner in value.items():
            require_storable(inner, f"{where}[{key!r}]")
    elif isinstance(value, list | tuple) and type(value) in (list, tuple):
        for index, inner in enumerate(value):
            require_storable(inner, f"{where}[{index}]")
    elif not isinstance(value, torch.Tensor) and type(value) not in _SINGLE_VALUES:
        raise UserError(
            f"{where} is of type {type(value).__name__}. A checkpoint holds only tensors, and "
            "Python's own numbers, strings, lists, tuples and dicts."
        )


def write_archive(run: Folder, name: str, contents: Mapping[str, Any]) -> None:
    path = Path(Run.CHECKPOINTS, name)
    try:
        with run.write(path) as stream:
            torch.save({"version": VERSION, **contents}, stream)
    except (OSError, RuntimeError) as error:
        # torch reports a failed write as its own error, with the system's as the context.
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        raise UserError(
            f"Cannot write {run.root / path}: {cause}. Earlier files are untouched."
        ) from error


def read_archive(path: Path, mmap: bool = False) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:  # torch itself ignores the checksums
                raise ValueError("a checksum is wrong")
        contents = torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)
        version = contents["version"]
    except Exception as error:
        raise UserError(f"{path} is damaged or is not a UniLab checkpoint.") from error
    if version not in range(1, VERSION + 1):
        raise UserError(f"{path} has format version {version}; this release reads 1 to {VERSION}.")
    return contents


def read_checkpoint(path: Path) -> dict[str, Any]:
    """If the file cannot be read, the error names the run's last one that can."""
    try:
        contents = read_archive(path)
        if contents["version"] < 3 and "learner" in contents:
            contents = from_version_2(contents)
        if "algorithm" not in contents:
            raise UserError(f"{path} is not a checkpoint.")
    except UserError as error:
        folder = path.parent.parent
        for other in reversed(Run(folder).checkpoints()):
            with suppress(UserError):
                read_archive(Run(folder, other).checkpoint)
                break
        else:
            raise
        raise UserError(f"{error} The last good checkpoint is {other}.") from error
    return contents
