"""A run's folder: locking it, and checking that a run may start or resume in it."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from unilab_core import UserError
from unilab_core.runs import Folder, Run
from unilab_rl.checkpoints import read_checkpoint
from unilab_rl.config import TrainSetup
from unilab_rl.loggers import event_files, last_logged_step
from unilab_rl.migrations import require_whole_config
from unilab_rl.signature import ABSENT, RESUMABLE_KEYS, Signature, continuing_advice, is_resumable

SUMMARY = "summary.json"
_LOCK = ".lock"


def new_run_folder(task: str) -> Path:
    """Create and return `runs/TASK/TIME`, waiting for the next second if it is taken."""
    while True:
        folder = Path("runs", task, time.strftime("%Y-%m-%d_%H-%M-%S"))
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            time.sleep(0.2)
        else:
            return folder


@contextmanager
def locked(folder: Path, is_new: bool = False) -> Iterator[None]:
    """Hold the folder's lock, and leave the folder as it was if no run comes of it.

    The system releases the lock however the process ends. `is_new` says that the caller created the
    folder for this run.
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


def require_no_results(folder: Path) -> None:
    """Refuse stray results, which a new run would take for its own. `Run.create` refuses a run."""
    if not os.path.lexists(folder / "config.yaml"):
        for path in (folder / SUMMARY, *event_files(Folder(folder))):
            if os.path.lexists(path):
                raise Run.name_taken(path)


def checkpoint_to_resume(run: Run, written: TrainSetup[Any]) -> dict[str, Any] | None:
    """Return the checkpoint to resume, or None for a run that was killed before its first."""
    if run.chosen or run.checkpoints():
        saved = read_checkpoint(run.checkpoint)
        Signature.from_checkpoint(saved).check_config_to_resume(run)
        require_whole_config(run, written.model_fields_set, saved)
        return saved
    # A run's summary follows its first checkpoint.
    had_one = os.path.lexists(run.folder / SUMMARY)
    if had_one or last_logged_step(Folder(run.folder)) >= 2 * written.train.checkpoint_every:
        raise UserError(
            f"The run {run.folder} has saved checkpoints, but none is in its {Run.CHECKPOINTS} "
            "folder. Put one back, or start a new run in another folder."
        )
    return None


def resumable_changes(run: Run, before: TrainSetup[Any], after: TrainSetup[Any]) -> dict[str, Any]:
    """Return the new value of each changed key, and refuse any that a resume may not change."""
    changes = dict(_changes(before.model_dump(), after.model_dump()))
    if refused := [key for key in changes if not is_resumable(key)]:
        raise UserError(
            f"{', '.join(refused)} cannot change in a resumed run. "
            f"These can: {', '.join(RESUMABLE_KEYS)}.\n{continuing_advice(run, changes)}"
        )
    return changes


def _changes(before: Any, after: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(before, Mapping) and isinstance(after, Mapping):
        for name in {**before, **after}:
            yield from _changes(
                before.get(name, ABSENT), after.get(name), f"{key}.{name}".lstrip(".")
            )
    elif before != after:
        yield key, after
