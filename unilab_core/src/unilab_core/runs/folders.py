"""Reads and writes in a folder that may hold other people's files, and links to more of them."""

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
from unilab_core.files.outputs import DRAFT, atomic_write


@dataclass(frozen=True)
class Folder:
    """Names are relative to `root`, and no name or link leads out of it."""

    root: Path
    """The folder, which may itself be a link."""

    def path(self, name: str | Path) -> Path:
        """Where to read `name`."""
        path = self.root / name
        # Unlike `Path.resolve`, this has an answer for a loop of links.
        if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(self.root)):
            raise UserError(
                f"{path} leads out of {self.root}, and nothing outside it is read or written. "
                "If that is a link of yours, put a copy in its place."
            )
        return path

    def matching(self, pattern: str, within: str = ".") -> list[Path]:
        """The files whose whole names match a regular expression, in order."""
        folder = self.path(within)
        entries = folder.iterdir() if folder.is_dir() else ()
        return sorted(p for p in entries if re.fullmatch(pattern, p.name) and not p.is_dir())

    @contextmanager
    def write(self, name: str | Path) -> Iterator[BinaryIO]:
        """As `atomic_write`."""
        with atomic_write(self._entry(name)) as stream:
            yield stream

    def append(self, name: str | Path) -> BinaryIO:
        """Open a file that grows, such as a log. The caller closes it."""
        path = self._entry(name)
        if path.is_symlink():
            raise UserError(f"{path} is a link, and nothing is written through one. Remove it.")
        return path.open("ab")

    def set_aside(self, name: str | Path) -> None:
        """Keep a file, under a name that the run does not count."""
        path = self._entry(name)
        path.rename(path.with_name(f"superseded_{secrets.token_hex(3)}_{path.name}"))

    def remove(self, name: str | Path) -> None:
        """Remove a file, or a folder and all in it. We make no links, so one of those stays."""
        path = self._entry(name)
        if path.is_symlink():
            return
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)

    def remove_drafts(self, within: str = ".") -> None:
        """Remove what `write` left in a process that was killed."""
        for draft in self.matching(DRAFT, within):
            self.remove(Path(within, draft.name))

    def _entry(self, name: str | Path) -> Path:
        """The entry itself may be a link, but the way to it stays inside."""
        self.path(Path(name).parent)
        return self.root / name
