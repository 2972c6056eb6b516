"""Checkpoint files: tensors and plain values, never code."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from unilab_core import UserError
from unilab_core.runs import atomic_write

VERSION = 1


def write_checkpoint(path: Path, contents: Mapping[str, Any]) -> None:
    with atomic_write(path) as stream:
        torch.save({"version": VERSION, **contents}, stream)


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:  # torch itself ignores the checksums
                raise ValueError("a checksum is wrong")
        contents = torch.load(path, map_location="cpu", weights_only=True)
        version = contents["version"]
    except Exception as error:
        raise UserError(f"{path} is damaged or is not a UniLab checkpoint.") from error
    if version != VERSION:
        raise UserError(f"{path} has format version {version}; this release reads {VERSION}.")
    return contents
