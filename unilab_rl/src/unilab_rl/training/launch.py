"""Starts a run in a new folder, or resumes one."""

import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from unilab_core.config import Overrides
from unilab_core.files import user_path
from unilab_core.runs import Run
from unilab_rl.collection.choosing import open_collector
from unilab_rl.collection.room import require_room_to_collect
from unilab_rl.config import TrainSetup, algorithm_named
from unilab_rl.evaluation.evaluator import Evaluator
from unilab_rl.machine.hardware import find_device
from unilab_rl.machine.memory import explaining_exhaustion
from unilab_rl.machine.output import outliving_the_reader
from unilab_rl.machine.ranks import ALONE, TorchRanks, joined_ranks, on_own_gpu
from unilab_rl.runs.checkpoints import read_checkpoint
from unilab_rl.runs.claiming import claimed, new_folder
from unilab_rl.runs.starting import checkpoint_to_resume, require_no_results, resumable_changes
from unilab_rl.runs.weights import configure_training, read_source
from unilab_rl.training import loop
from unilab_rl.training.reporting import logger_factories
from unilab_rl.training.state import TrainingState
from unilab_rl.training.supervisor import Supervisor


@dataclass(frozen=True)
class _Start:
    """What the first rank tells the others."""

    run: Run
    overrides: Overrides = ()
    checkpoint: Path | None = None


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
    file = Path(config) if config else None
    setup = configure_training(task, preset, file, overrides)
    with outliving_the_reader(), explaining_exhaustion(), ExitStack() as resources:
        if (ranks := resources.enter_context(joined_ranks())).index:
            return _follow(ranks, resources)
        device = find_device(setup.train.device)
        _require_sound(setup)
        with on_own_gpu(device, ALONE):
            require_room_to_collect(setup)
        folder = user_path(run_dir) if run_dir else new_folder(task)
        resources.enter_context(claimed(folder, is_new=not run_dir))
        require_no_results(folder)
        had_checkpoints_folder = (folder / Run.CHECKPOINTS).is_dir()
        run = Run.create(folder, setup)
        try:
            parts = _assemble(ranks.from_first(_Start(run)), ranks, resources, start, device)
        except BaseException:
            run.discard()  # so that the corrected command can use the same folder
            if had_checkpoints_folder:
                (folder / Run.CHECKPOINTS).mkdir(exist_ok=True)
            raise
        return _run(*parts)


def resume(run: Path | str, overrides: Overrides = ()) -> dict[str, Any]:
    """Do what `unilab-train --resume` does, and return the run's summary."""
    start, opened = time.monotonic(), Run.open(run)
    with outliving_the_reader(), explaining_exhaustion(), ExitStack() as resources:
        if (ranks := resources.enter_context(joined_ranks())).index:
            return _follow(ranks, resources)
        resources.enter_context(claimed(opened.folder))
        before = opened.written_setup(TrainSetup)
        after = opened.written_setup(TrainSetup, overrides)
        changes = resumable_changes(before, after)
        logger_factories(after)
        saved = checkpoint_to_resume(opened, before)
        plan = _Start(opened, changes, opened.checkpoint if saved else None)
        setup, state, supervisor = _assemble(ranks.from_first(plan), ranks, resources, start)
        if saved:
            supervisor.restore(saved)
        else:
            (opened.folder / Run.CHECKPOINTS).mkdir(exist_ok=True)
        opened.write_config(after)
        return _run(setup, state, supervisor)


def _follow(ranks: TorchRanks, resources: ExitStack) -> dict[str, Any]:
    """Past the first rank, which alone chooses the folder and checks it."""
    plan = ranks.from_first(_Start(Run(Path())))
    setup, state, supervisor = _assemble(plan, ranks, resources, time.monotonic())
    if plan.checkpoint:
        supervisor.restore(read_checkpoint(plan.checkpoint))
    return _run(setup, state, supervisor)


def _require_sound(setup: TrainSetup[Any]) -> None:
    """What can be told before the task prepares its files, which may take minutes."""
    logger_factories(setup)
    algorithm_named(setup.algo.name).check(setup)
    if setup.train.init_from:
        read_source(setup.train.init_from)


def _assemble(
    plan: _Start,
    ranks: TorchRanks,
    resources: ExitStack,
    start: float,
    device: torch.device | None = None,
) -> tuple[TrainSetup[Any], TrainingState, Supervisor]:
    """`device` is the config's, if that has been found already."""
    setup = plan.run.setup(TrainSetup, plan.overrides)
    device = device or find_device(setup.train.device)
    resources.enter_context(on_own_gpu(device, ranks))
    # The collector comes first, so that its process starts while the evaluator is built.
    collector = resources.enter_context(closing(open_collector(setup, ranks)))
    evaluator = None if ranks.index else resources.enter_context(closing(Evaluator(setup)))
    description = evaluator.env.describe() if evaluator else None
    resuming = plan.checkpoint is not None
    state = TrainingState(setup, collector, ranks, resuming, description, device)
    return setup, state, Supervisor(plan.run, setup, state, evaluator, start)


def _run(setup: TrainSetup[Any], state: TrainingState, supervisor: Supervisor) -> dict[str, Any]:
    with supervisor.watching():
        summary = loop.run(setup, state, supervisor)
    supervisor.require_little_divergence()
    return summary
