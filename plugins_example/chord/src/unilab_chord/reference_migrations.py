"""Converts a stored reference of an earlier format version into today's as it is opened."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import ZipFile

import numpy as np

from unilab_core import UserError
from unilab_core.archives import Archive, open_archive

VERSION = 2
"""It adds keypoints, each body's friction, and a hinge's friction and damping."""


class UnknownVersionError(UserError):
    """The file has a format version that this release cannot convert."""


@contextmanager
def open_reference(path: Path, most_megabytes: int) -> Iterator[Archive]:
    """Open a reference with the arrays of today's format. The file itself is never changed."""
    with open_archive(path, most_megabytes) as archive:
        version = archive.version("version")
        if version == VERSION:
            yield archive
        elif version == 1:
            with _with_arrays(path, _added_in_version_2(archive)) as converted:
                yield Archive(converted, most_megabytes)
        else:
            raise UnknownVersionError(
                f"{path} has format version {version}; this release reads up to {VERSION}."
            )


def _added_in_version_2(archive: Archive) -> dict[str, float]:
    """Return the values that every scene of version 1 was simulated with."""
    bodies = {name.partition("/")[0] for name in archive.names("body")}
    added = {f"{body}/friction": 1.0 for body in bodies}
    if archive.names("hinge/"):
        added |= {"hinge/friction": 0.1, "hinge/damping": 0.0}
    return added


def _with_arrays(path: Path, arrays: dict[str, float]) -> ZipFile:
    """Return a copy of the file in memory, with those of the `arrays` that it lacks."""
    copy = io.BytesIO(path.read_bytes())
    with ZipFile(copy, "a") as file:
        for name in arrays.keys() - {member.removesuffix(".npy") for member in file.namelist()}:
            with file.open(f"{name}.npy", "w") as stream:
                np.save(stream, arrays[name])
    return ZipFile(copy)
