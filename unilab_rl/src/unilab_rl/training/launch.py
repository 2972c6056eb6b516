"""Starts a run in its folder."""

import json
import time
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from unilab_core.config import Overrides
from unilab_core.runs import Run
from unilab_core.tasks import configure
from unilab_rl.config import TrainSetup
from unilab_rl.evaluation import Evaluator
from unilab_rl.training.checkpoints import write_checkpoint
from unilab_rl.training.clocks import crossed
from unilab_rl.training.display import Display, score_table
from unilab_rl.training.events import EventFile
from unilab_rl.training.trainer import Trainer


def train(task, overrides=(), *, preset="default", config=None, run_dir=None):
    t0 = time.monotonic()
    setup = configure(TrainSetup, task, preset, config, overrides)
    run = Run.create(Path(run_dir), setup)
    setup = run.setup(TrainSetup)
    if setup.train.threads:
        torch.set_num_threads(setup.train.threads)
    trainer, evaluator = Trainer(setup), Evaluator(setup)
    events = EventFile(run.folder)
    with Display(setup.train.total_steps, 0) as display:
        display.show_scores(0, time.monotonic() - t0, evaluator(trainer.policy))
        trainer.begin()
        c = trainer.clocks
        while c.environment_steps < setup.train.total_steps:
            before = c.environment_steps
            trainer.iterate()
            if crossed(before, c.environment_steps, setup.eval.every):
                s = trainer.flush_log()
                events.add(s, c.environment_steps)
                print({k: round(v, 4) for k, v in s.items() if k.startswith(("Episode/l", "Loss", "Learner/t"))})
                display.show_scores(c.environment_steps, time.monotonic() - t0, evaluator(trainer.policy))
    write_checkpoint(run.checkpoint_path(c.environment_steps), trainer.state_dict())
