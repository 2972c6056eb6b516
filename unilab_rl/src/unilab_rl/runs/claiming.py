"""Gives one process a run's folder, and leaves the folder as it was if no run comes of it."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from unilab_core import UserError
from unilab_core.runs import Folder, Run

_LOCK = ".lock"


def new_folder(task: str) -> Path:
    while True:
        folder = Path("runs", task, time.strftime("%Y-%m-%d_%H-%M-%S"))
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            time.sleep(0.2)
        else:
            return folder


@contextmanager
def claimed(folder: Path, is_new: bool = False) -> Iterator[None]:
    """Hold the folder's lock, which the system releases however the process ends.

    `is_new` says that the folder was made for this run, as it is here if it does not exist.
    """
    path, is_new = folder / _LOCK, is_new or not os.path.lexists(folder)
    folder.mkdir(parents=True, exist_ok=True)
    had_lock = os.path.lexists(path)
    # Locking empties the file.
    if had_lock and (path.is_symlink() or not path.is_file() or path.stat().st_size):
        raise Run.name_taken(path)
    lock = FileLock(path, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise UserError(f"Another process is training in {folder}.") from None
    try:
        yield
    finally:
        lock.release()
        with suppress(OSError):
            if not (had_lock or Run(folder).is_created):
                Folder(folder).remove(_LOCK)
            if is_new:
                folder.rmdir()
