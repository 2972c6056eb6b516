"""Whether a run may start in a folder, or go on in one."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from unilab_core import UserError
from unilab_core.runs import Folder, Run
from unilab_rl.config import TrainSetup
from unilab_rl.runs.checkpoints import read_checkpoint
from unilab_rl.runs.events import event_files, last_logged_step
from unilab_rl.runs.meaning import RESUMABLE, Meaning, is_fixed
from unilab_rl.runs.store import SUMMARY


def require_no_results(folder: Path) -> None:
    """A new run would take them for its own. `Run.create` tells of a whole run."""
    if not os.path.lexists(folder / "config.yaml"):
        for path in (folder / SUMMARY, *event_files(Folder(folder))):
            if os.path.lexists(path):
                raise Run.name_taken(path)


def checkpoint_to_resume(run: Run, written: TrainSetup[Any]) -> dict[str, Any] | None:
    """None for a run that was killed before its first, and so starts again."""
    if run.chosen or run.checkpoints():
        saved = read_checkpoint(run.checkpoint)
        Meaning.in_checkpoint(saved).require_settings_to_resume(run)
        # All that tells of a cut in the config of a checkpoint with no record of it.
        if "meaning" not in saved and "eval" not in written.model_fields_set:
            raise UserError(f"{run.folder / 'config.yaml'} is cut short: it has no eval section.")
        return saved
    # A run's summary follows its first checkpoint.
    had_one = os.path.lexists(run.folder / SUMMARY)
    if had_one or last_logged_step(Folder(run.folder)) >= 2 * written.train.checkpoint_every:
        raise UserError(
            f"The run {run.folder} has saved checkpoints, but none is in its {Run.CHECKPOINTS} "
            "folder. Put one back, or start a new run in another folder."
        )
    return None


def resumable_changes(before: TrainSetup[Any], after: TrainSetup[Any]) -> dict[str, Any]:
    """The new value of each key that differs. One that a resumed run may not change is refused."""
    changes = dict(_changes(before.model_dump(), after.model_dump()))
    if refused := list(filter(is_fixed, changes)):
        raise UserError(
            f"{', '.join(refused)} cannot change in a resumed run. "
            f"These can: {', '.join(RESUMABLE)}."
        )
    return changes


def _changes(before: Any, after: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(before, Mapping) and isinstance(after, Mapping):
        for name in {**before, **after}:
            yield from _changes(before.get(name), after.get(name), f"{key}.{name}".lstrip("."))
    elif before != after:
        yield key, after
