"""The functions behind `unilab-train`, which start a run in a new folder or resume one."""

import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from unilab_core.config import Overrides, merge
from unilab_core.files import user_path
from unilab_core.runs import Run
from unilab_rl.checkpoints import read_checkpoint
from unilab_rl.collection import open_collector
from unilab_rl.config import TrainSetup, budget_overrides, find_algorithm
from unilab_rl.devices import find_device
from unilab_rl.distributed import TorchRanks, exclusive_gpu, process_group
from unilab_rl.evaluation.evaluator import Evaluator
from unilab_rl.loggers import find_loggers
from unilab_rl.memory import explain_out_of_memory
from unilab_rl.processes import ignore_broken_pipe
from unilab_rl.training import loop
from unilab_rl.training.run_folder import (
    checkpoint_to_resume,
    locked,
    new_run_folder,
    require_no_results,
    resumable_changes,
)
from unilab_rl.training.state import TrainingState
from unilab_rl.training.supervisor import Supervisor
from unilab_rl.training.warm_start import configure_training, read_source


@dataclass(frozen=True)
class _Launch:
    """What rank 0 tells the other ranks about the run."""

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
    """Train a task as `unilab-train` does, and return the run's summary.

    `overrides` change the `preset` and the `config` file, and `run_dir` defaults to
    `runs/TASK/TIME`. Under `torchrun` the summary is empty except on rank 0.
    """
    start = time.monotonic()
    file = Path(config) if config else None
    setup = configure_training(task, preset, file, overrides)
    with ignore_broken_pipe(), explain_out_of_memory(), ExitStack() as resources:
        if (ranks := resources.enter_context(process_group())).index:
            return _run_other_rank(ranks, resources)
        device = find_device(setup.train.device)
        _check_config(setup)
        folder = user_path(run_dir) if run_dir else new_run_folder(task)
        resources.enter_context(locked(folder, is_new=not run_dir))
        require_no_results(folder)
        had_checkpoints_folder = (folder / Run.CHECKPOINTS).is_dir()
        run = Run.create(folder, setup)
        try:
            parts = _assemble(ranks.broadcast(_Launch(run)), ranks, resources, start, device)
        except BaseException:
            run.discard()  # so that the corrected command can use the same folder
            if had_checkpoints_folder:
                (folder / Run.CHECKPOINTS).mkdir(exist_ok=True)
            raise
        return _run(*parts)


def resume(run: Path | str, overrides: Overrides = ()) -> dict[str, Any]:
    """Continue a run or a checkpoint as `unilab-train --resume` does, and return its summary."""
    start, opened = time.monotonic(), Run.open(run)
    with ignore_broken_pipe(), explain_out_of_memory(), ExitStack() as resources:
        if (ranks := resources.enter_context(process_group())).index:
            return _run_other_rank(ranks, resources)
        resources.enter_context(locked(opened.folder))
        before = opened.written_setup(TrainSetup)
        after = opened.written_setup(TrainSetup, budget_overrides(merge([overrides])), overrides)
        changes = resumable_changes(opened, before, after)
        find_loggers(after)
        saved = checkpoint_to_resume(opened, before)
        launch = _Launch(opened, changes, opened.checkpoint if saved else None)
        setup, state, supervisor = _assemble(ranks.broadcast(launch), ranks, resources, start)
        if saved:
            supervisor.restore(saved)
        else:
            (opened.folder / Run.CHECKPOINTS).mkdir(exist_ok=True)
        opened.write_config(after)
        return _run(setup, state, supervisor)


def _run_other_rank(ranks: TorchRanks, resources: ExitStack) -> dict[str, Any]:
    """Train in the run that rank 0 has chosen and checked."""
    launch = ranks.broadcast(_Launch(Run(Path())))
    setup, state, supervisor = _assemble(launch, ranks, resources, time.monotonic())
    if launch.checkpoint:
        supervisor.restore(read_checkpoint(launch.checkpoint))
    return _run(setup, state, supervisor)


def _check_config(setup: TrainSetup[Any]) -> None:
    """Refuse what can be refused before the task prepares its files, which may take minutes."""
    find_loggers(setup)
    find_algorithm(setup.algo.name).check(setup)
    if setup.train.init_from:
        read_source(setup.train.init_from)


def _assemble(
    launch: _Launch,
    ranks: TorchRanks,
    resources: ExitStack,
    start: float,
    device: torch.device | None = None,
) -> tuple[TrainSetup[Any], TrainingState, Supervisor]:
    """Build one rank's parts. `device` is the config's, if the caller has found it already."""
    setup = launch.run.setup(TrainSetup, launch.overrides)
    device = device or find_device(setup.train.device)
    resources.enter_context(exclusive_gpu(device, ranks))
    # The collector comes first, so that its process starts while the evaluator is built.
    collector = resources.enter_context(closing(open_collector(setup, ranks)))
    evaluator = None if ranks.index else resources.enter_context(closing(Evaluator(setup)))
    description = evaluator.env.describe() if evaluator else None
    resuming = launch.checkpoint is not None
    state = TrainingState(setup, collector, ranks, resuming, description, device)
    return setup, state, Supervisor(launch.run, setup, state, evaluator, start)


def _run(setup: TrainSetup[Any], state: TrainingState, supervisor: Supervisor) -> dict[str, Any]:
    with supervisor.running():
        summary = loop.run(setup, state, supervisor)
    supervisor.require_little_divergence()
    return summary
