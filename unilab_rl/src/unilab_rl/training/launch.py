"""Starts a run in a new folder, or resumes one."""

import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from unilab_core import UserError
from unilab_core.config import Overrides
from unilab_core.runs import Run
from unilab_core.tasks import configure
from unilab_rl.config import TrainSetup
from unilab_rl.evaluation import Evaluator
from unilab_rl.ranks import Ranks, joined_ranks
from unilab_rl.training.checkpoints import read_checkpoint
from unilab_rl.training.follower import follow
from unilab_rl.training.loop import TrainingLoop
from unilab_rl.training.trainer import Trainer, open_collector

# The keys that leave the meaning of the saved weights, replay and clocks as it is.
RESUMABLE = (
    "train.total_steps",
    "train.max_minutes",
    "train.checkpoint_every",
    "train.keep_checkpoints",
    "train.save_replay",
    "train.log_every",
    "train.device",
    "train.threads",
    "train.collector",
    "train.compile",
    "train.cuda_graph",
    "env.threads",
    "eval.*",
)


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
    with ExitStack() as resources:
        if (ranks := resources.enter_context(joined_ranks())).index:
            follow(ranks)
            return {}
        folder = Path(run_dir).expanduser() if run_dir else _new_folder(task)
        resources.enter_context(_exclusive(folder))
        if (folder / "config.yaml").exists() or any(folder.glob("checkpoints/*")):
            raise UserError(
                f"{folder} already holds a run. Continue it with --resume, "
                "or choose another --run-dir."
            )
        try:
            loop = _assemble(Run.create(folder, setup), (), ranks, resources, start)
        except BaseException:
            Run(folder).discard()  # so that the corrected command can use the same folder
            raise
        return loop.run()


def resume(run: Path | str, overrides: Overrides = ()) -> dict[str, Any]:
    """Do what `unilab-train --resume` does, and return the run's summary."""
    start, opened = time.monotonic(), Run.open(run)
    with ExitStack() as resources:
        if (ranks := resources.enter_context(joined_ranks())).index:
            follow(ranks)
            return {}
        resources.enter_context(_exclusive(opened.folder))
        before, after = (opened.written_setup(TrainSetup, given) for given in ((), overrides))
        changes = dict(_differences(before.model_dump(), after.model_dump()))
        refused = [key for key in changes if not any(fnmatch(key, free) for free in RESUMABLE)]
        if refused:
            raise UserError(
                f"{', '.join(refused)} cannot change in a resumed run. "
                f"These can: {', '.join(RESUMABLE)}."
            )
        # A run that was killed before its first checkpoint starts again.
        saved = (
            read_checkpoint(opened.checkpoint) if opened.chosen or opened.checkpoints() else None
        )
        loop = _assemble(opened, changes, ranks, resources, start)
        if saved:
            ranks.announce("restore", opened.checkpoint)
            loop.restore(saved)
        opened.write_config(after)
        return loop.run()


def _assemble(
    run: Run, overrides: Overrides, ranks: Ranks, resources: ExitStack, start: float
) -> TrainingLoop:
    ranks.announce(run, overrides)
    setup = run.setup(TrainSetup, overrides)
    # The collector comes first, so that its process starts while the evaluator is built.
    collector = resources.enter_context(closing(open_collector(setup, ranks)))
    evaluator = resources.enter_context(closing(Evaluator(setup)))
    return TrainingLoop(run, setup, Trainer(setup, collector, ranks), evaluator, start)


def _new_folder(task: str) -> Path:
    while True:
        folder = Path("runs", task, time.strftime("%Y-%m-%d_%H-%M-%S"))
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            time.sleep(0.2)
        else:
            return folder


@contextmanager
def _exclusive(folder: Path) -> Iterator[None]:
    """Hold the folder's lock, which the system releases however the process ends."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise UserError(f"Another process is training in {folder}.") from None
    try:
        yield
    finally:
        lock.release()
        if [path.name for path in folder.iterdir()] in ([], [".lock"]):
            with suppress(OSError):
                (folder / ".lock").unlink(missing_ok=True)
                folder.rmdir()


def _differences(before: Any, after: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(before, Mapping) and isinstance(after, Mapping):
        for name in {**before, **after}:
            yield from _differences(before.get(name), after.get(name), f"{key}.{name}".lstrip("."))
    elif before != after:
        yield key, after
