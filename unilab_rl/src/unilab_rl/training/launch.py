"""Starts a run in a new folder, or resumes one."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from unilab_core import UserError
from unilab_core.config import Overrides
from unilab_core.folders import Folder
from unilab_core.paths import user_path
from unilab_core.runs import CHECKPOINTS, Run, in_the_way
from unilab_core.tasks import configure
from unilab_core.terminal import outliving_the_reader
from unilab_rl.config import TrainSetup
from unilab_rl.evaluation import Evaluator
from unilab_rl.meaning import RESUMABLE, Meaning, is_fixed
from unilab_rl.ranks import Ranks, joined_ranks
from unilab_rl.sizes import explaining_exhaustion, require_room_to_start
from unilab_rl.training.checkpoints import read_checkpoint
from unilab_rl.training.claiming import claimed, new_folder
from unilab_rl.training.events import event_files, last_logged_step
from unilab_rl.training.follower import follow
from unilab_rl.training.loop import TrainingLoop
from unilab_rl.training.store import SUMMARY
from unilab_rl.training.trainer import Trainer, open_collector


def train(
    task: str,
    overrides: Overrides = (),
    *,
    preset: str = "default",
    config: Path | str | None = None,
    run_dir: Path | str | None = None,
) -> dict[str, Any]:
    """Do what `unilab-train` does. Returns the run's summary, which is empty past rank 0."""
    start = time.monotonic()
    setup = configure(TrainSetup, task, preset, Path(config) if config else None, overrides)
    with outliving_the_reader(), explaining_exhaustion(), ExitStack() as resources:
        if (ranks := resources.enter_context(joined_ranks())).index:
            follow(ranks)
            return {}
        require_room_to_start(setup)
        folder = user_path(run_dir) if run_dir else new_folder(task)
        resources.enter_context(claimed(folder, is_new=not run_dir))
        _require_no_results(folder)
        had_checkpoints_folder = (folder / CHECKPOINTS).is_dir()
        run = Run.create(folder, setup)
        try:
            loop = _assemble(run, (), ranks, resources, start)
        except BaseException:
            run.discard()  # so that the corrected command can use the same folder
            if had_checkpoints_folder:
                (folder / CHECKPOINTS).mkdir(exist_ok=True)
            raise
        return loop.run()


def resume(run: Path | str, overrides: Overrides = ()) -> dict[str, Any]:
    """Do what `unilab-train --resume` does, and return the run's summary."""
    start, opened = time.monotonic(), Run.open(run)
    with outliving_the_reader(), explaining_exhaustion(), ExitStack() as resources:
        if (ranks := resources.enter_context(joined_ranks())).index:
            follow(ranks)
            return {}
        resources.enter_context(claimed(opened.folder))
        before, after = (opened.written_setup(TrainSetup, given) for given in ((), overrides))
        changes = dict(_differences(before.model_dump(), after.model_dump()))
        if refused := list(filter(is_fixed, changes)):
            raise UserError(
                f"{', '.join(refused)} cannot change in a resumed run. "
                f"These can: {', '.join(RESUMABLE)}."
            )
        saved = _checkpoint_to_resume(opened, before)
        loop = _assemble(opened, changes, ranks, resources, start)
        if saved:
            loop.restore(saved)
        else:
            (opened.folder / CHECKPOINTS).mkdir(exist_ok=True)
        opened.write_config(after)
        return loop.run()


def _require_no_results(folder: Path) -> None:
    """A new run would take them for its own. `Run.create` tells of a whole run."""
    if not os.path.lexists(folder / "config.yaml"):
        for path in (folder / SUMMARY, *event_files(Folder(folder))):
            if os.path.lexists(path):
                raise UserError(in_the_way(path))


def _checkpoint_to_resume(run: Run, written: TrainSetup[Any]) -> dict[str, Any] | None:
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
            f"The run {run.folder} has saved checkpoints, but none is in its {CHECKPOINTS} "
            "folder. Put one back, or start a new run in another folder."
        )
    return None


def _assemble(
    run: Run, overrides: Overrides, ranks: Ranks, resources: ExitStack, start: float
) -> TrainingLoop:
    ranks.announce(run, overrides)
    setup = run.setup(TrainSetup, overrides)
    # The collector comes first, so that its process starts while the evaluator is built.
    collector = resources.enter_context(closing(open_collector(setup, ranks)))
    evaluator = resources.enter_context(closing(Evaluator(setup)))
    return TrainingLoop(run, setup, Trainer(setup, collector, ranks), evaluator, start)


def _differences(before: Any, after: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(before, Mapping) and isinstance(after, Mapping):
        for name in {**before, **after}:
            yield from _differences(before.get(name), after.get(name), f"{key}.{name}".lstrip("."))
    elif before != after:
        yield key, after
