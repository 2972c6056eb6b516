"""Atomic writes, and paths that are confined to a folder which may come from a stranger."""

import hashlib
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from unilab_core.errors import UserError

TASK_FILES, MANIFEST = "task_files", "task_files.json"
"""The names, in a run, of its copy of the task's files and of the manifest that lists them."""
_DRAFT_PATTERN = r"\.unilab-[0-9a-f]{16}\.partial"


def user_path(typed: str | Path) -> Path:
    """Expand `~` in a path, which a shell does not do after `=`. A name like `~old.npz` stays."""
    return Path(os.path.expanduser(typed))  # noqa: PTH111 (Path's own raises on such a name)


def file_sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Open a file for writing, so that at every moment it is the old one or the whole new one.

    A symbolic link at `path` is replaced, and its target is untouched.
    """
    with replacing(path) as draft, draft.open("wb") as stream:
        yield stream


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary file beside `path`, which replaces it if the block succeeds."""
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


@dataclass(frozen=True)
class Folder:
    """A folder whose files are accessed by relative names. No name or link may lead out of it."""

    root: Path
    """The folder, which may itself be a link."""

    def path(self, name: str | Path) -> Path:
        """Return the path from which to read `name`, or raise a `UserError` if it leads outside."""
        path = self.root / name
        # Unlike `Path.resolve`, this does not raise on a loop of links.
        if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(self.root)):
            raise UserError(
                f"{path} leads out of {self.root}, and nothing outside it is read or written. "
                "If that is a link of yours, put a copy in its place."
            )
        return path

    def matching(self, pattern: str, within: str = ".") -> list[Path]:
        """Return the sorted files whose whole names match a regular expression."""
        folder = self.path(within)
        entries = folder.iterdir() if folder.is_dir() else ()
        return sorted(p for p in entries if re.fullmatch(pattern, p.name) and not p.is_dir())

    @contextmanager
    def write(self, name: str | Path) -> Iterator[BinaryIO]:
        """Open a file for writing, as `atomic_write` does."""
        with atomic_write(self._entry(name)) as stream:
            yield stream

    def append(self, name: str | Path) -> BinaryIO:
        """Open a file for appending, such as a log. The caller closes it."""
        path = self._entry(name)
        if path.is_symlink():
            raise UserError(f"{path} is a link, and nothing is written through one. Remove it.")
        return path.open("ab")

    def set_aside(self, name: str | Path) -> None:
        """Rename a file with the prefix `superseded_`, so that it is kept but not used."""
        path = self._entry(name)
        path.rename(path.with_name(f"superseded_{secrets.token_hex(3)}_{path.name}"))

    def remove(self, name: str | Path) -> None:
        """Remove a file, or a folder with its contents. A link stays, since UniLab makes none."""
        path = self._entry(name)
        if path.is_symlink():
            return
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)

    def remove_drafts(self, within: str = ".") -> None:
        """Remove the temporary files that `write` left in a process that was killed."""
        for draft in self.matching(_DRAFT_PATTERN, within):
            self.remove(Path(within, draft.name))

    def _entry(self, name: str | Path) -> Path:
        """Return the path of an entry that may itself be a link, but whose folder is inside."""
        self.path(Path(name).parent)
        return self.root / name


def within_run(file: Path, owner: Path) -> Path:
    """Return `file`, which `owner` refers to.

    If `owner` is in a run's `task_files`, it must be too.
    """
    root = enclosing_task_files(owner)
    if root is not None:
        require_inside(file, root)
    return file


def enclosing_task_files(path: Path) -> Path | None:
    """Return the run's `task_files` folder that holds `path`, if any.

    It goes by the path as written, since a link in the run may lead out of it.
    """
    path = Path(os.path.normpath(path.absolute()))
    for folder in (path, *path.parents):
        if folder.name == TASK_FILES and folder.with_name(MANIFEST).exists():
            return folder.parent.resolve() / folder.name
    return None


def require_inside(file: Path, root: Path) -> None:
    # MuJoCo resolves `..` before it follows links, and the operating system after.
    for form in (file, os.path.normpath(file)):
        if not Path(os.path.realpath(form)).is_relative_to(root):
            raise UserError(f"{str(file)!r} leads outside {root}. A run reads only its own files.")
