"""Writes files whole or not at all, and over nothing that UniLab did not make."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from platformdirs import user_state_path

from unilab_core.errors import UserError, notify
from unilab_core.files.digests import digest_of, file_sha256

DRAFT = r"\.unilab-[0-9a-f]{16}\.partial"


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Write a file that is, at every moment, either the old one or the whole new one.

    A link at `path` is replaced, and what it led to is untouched.
    """
    with _drafting(path) as draft, draft.open("wb") as stream:
        yield stream


@contextmanager
def output_file(path: Path) -> Iterator[Path]:
    """A draft to fill, which takes the place of `path` once it is whole.

    It is for a file that a user names. One that is there already must be an earlier output, as it
    was written.
    """
    require_replaceable(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with _drafting(path) as draft:
        yield draft
        require_replaceable(path)
        try:
            _record(draft, path)  # before it is in place, so that no interruption can disown it
        except OSError as error:
            notify(f"{path} could not be noted as UniLab's, and will not be replaced: {error}")


def require_replaceable(path: Path) -> None:
    """Refuse now what `output_file` would refuse after the work."""
    if os.path.lexists(path):
        with suppress(OSError):
            if (
                not path.is_symlink()
                and file_sha256(path).encode() in _record_of(path).read_bytes()
            ):
                return
        raise UserError(
            f"{path} exists already, and is not as UniLab wrote it. Remove it, or choose another "
            "name."
        )


def _record(draft: Path, path: Path) -> None:
    record = _record_of(path)
    record.parent.mkdir(parents=True, exist_ok=True)
    digests = [file_sha256(file) for file in (draft, path) if file.exists()]
    with atomic_write(record) as stream:
        stream.write(" ".join(digests).encode())


def _record_of(path: Path) -> Path:
    return user_state_path("unilab") / "outputs" / digest_of(os.path.realpath(path))


@contextmanager
def _drafting(path: Path) -> Iterator[Path]:
    draft = path.with_name(f".unilab-{secrets.token_hex(8)}.partial")
    try:
        draft.touch(exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    try:
        yield draft
        with draft.open("ab") as stream:
            os.fsync(stream.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
