"""Runs a trainer to its budget: logs, evaluations, checkpoints and a clean stop."""

import math
import shlex
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from typing import Any

from unilab_core import UserError
from unilab_core.folders import Folder
from unilab_core.runs import Run
from unilab_rl.config import TrainSetup
from unilab_rl.evaluation import Evaluator, Scores
from unilab_rl.meaning import Meaning
from unilab_rl.training.clocks import crossed
from unilab_rl.training.display import Display, review_table, score_table
from unilab_rl.training.events import EventFile, set_aside_after
from unilab_rl.training.keeper import AbandonedError, Keeper, Table
from unilab_rl.training.stopping import StopRequest
from unilab_rl.training.store import RunStore
from unilab_rl.training.trainer import Trainer

_FAULTS = {
    "Termination/diverged": "A world went non-finite, and was reset as a failure.",
    "Physics/overflows": "Physics dropped contacts. Raise the limits under env.sim.",
}


class TrainingLoop:
    def __init__(
        self, run: Run, setup: TrainSetup[Any], trainer: Trainer, evaluator: Evaluator, start: float
    ) -> None:
        """`start` is the `time.monotonic()` at which the command began."""
        self._run, self._setup, self._trainer, self._evaluator = run, setup, trainer, evaluator
        self._start = start
        self._deadline = start + 60 * (setup.train.max_minutes or math.inf)
        self._display, self._stop = Display(setup.train.total_steps), StopRequest()
        self._review = review = setup.task.review()
        self._keeper = review and Keeper(setup, review, trainer.policy, evaluator, self._stop)
        self._store = RunStore(run, trainer, setup.train.keep_checkpoints, self._keeper)
        self._meaning = Meaning.of(run, evaluator.env)
        self._say = self._display.console.print
        self._unseen_faults = dict(_FAULTS)
        self._logged_at, self._logged_clocks = start, replace(trainer.clocks)

    def restore(self, checkpoint: dict[str, Any]) -> None:
        Meaning.in_checkpoint(checkpoint).require_layout_to_resume(self._evaluator.env)
        self._trainer.ranks.announce("restore", self._run.checkpoint)
        with_replay = self._store.restore(checkpoint)
        self._start -= self._store.history.wall_seconds
        replay = "with its replay" if with_replay else "and refilling replay before any update"
        if self._steps < self._setup.train.total_steps:
            self._say(f"Resuming at {self._steps:,} steps, {replay}.")
        else:
            self._say(f"The run is complete at {self._steps:,} steps. Raise train.total_steps.")

    def run(self) -> dict[str, Any]:
        """Returns the contents of `summary.json`."""
        cfg, store = self._setup.train, self._store
        self._say(f"Training {self._setup.task.name} in {self._run.folder}")
        if cfg.compile and not self._trainer.compiled:
            self._say("No C++ compiler was found, so the learner runs uncompiled and is slower.")
        elif cfg.compile:
            self._say("The first update compiles the learner, which can take a minute.")
        store.set_aside_later_checkpoints()
        store.remove_drafts()
        files = Folder(self._run.folder)
        set_aside_after(files, self._steps if store.history.wall_seconds else -1)
        self._events = EventFile(files)
        with self._stop, closing(self._events), self._display, ExitStack() as resources:
            if self._keeper:
                resources.callback(self._keeper.close)
            if self._steps == 0:
                self._evaluate()
            first_step, stopped_by = self._steps, self._train()
            self._log()
            # The last policy may yet be kept, and then it is the one to save.
            chosen_now = self._keeper and self._evaluate() and self._keeper.kept_at == self._steps
            if self._steps > first_step or chosen_now or not self._run.checkpoints():
                self._save()
                if cfg.save_replay:
                    self._save_replay()
            self._trainer.ranks.announce("stop")
            self._evaluate()
            table = self._table()
            self._tick()
            summary = store.write_summary(stopped_by, table)
        self._report(summary)
        return summary

    @property
    def _steps(self) -> int:
        return self._trainer.clocks.environment_steps

    def _train(self) -> str:
        """Iterate until something stops the run, and name it."""
        cfg, trainer = self._setup.train, self._trainer
        self._logged_at, self._logged_clocks = time.monotonic(), replace(trainer.clocks)
        trainer.begin()
        while self._steps < cfg.total_steps:
            if reason := self._reason_to_stop():
                return reason
            before = self._steps
            trainer.iterate(self._reason_to_stop)
            if crossed(before, self._steps, cfg.log_every):
                self._log()
            if crossed(before, self._steps, self._setup.eval.every):
                self._evaluate()
            if crossed(before, self._steps, cfg.checkpoint_every):
                self._save()
        return "train.total_steps"

    def _reason_to_stop(self) -> str | None:
        late = time.monotonic() > self._deadline
        return self._stop.signal_name or ("train.max_minutes" if late else None)

    def _tick(self) -> float:
        self._store.history.wall_seconds = time.monotonic() - self._start
        return self._store.history.wall_seconds

    def _log(self) -> None:
        now, clocks, then = time.monotonic(), self._trainer.clocks, self._logged_clocks
        if clocks == then:
            return
        self._trainer.require_finite()
        scalars, seconds = self._trainer.flush_log(), now - self._logged_at
        scalars["Throughput/steps_per_second"] = (self._steps - then.environment_steps) / seconds
        scalars["Throughput/updates_per_second"] = (clocks.updates - then.updates) / seconds
        self._report_faults(scalars)
        self._events.add(scalars, self._steps)
        self._display.show_progress(self._steps, scalars)
        self._logged_at, self._logged_clocks = now, replace(clocks)

    def _report_faults(self, scalars: dict[str, float]) -> None:
        for tag in [tag for tag in self._unseen_faults if scalars.get(tag)]:
            self._say(f"Warning: {self._unseen_faults.pop(tag)} TensorBoard follows it as {tag}.")

    def _evaluate(self) -> bool:
        """Returns whether it did, which it does once for any number of steps."""
        evaluations, began = self._store.history.evaluations, time.monotonic()
        if self._stop() or any(done["environment_steps"] == self._steps for done in evaluations):
            return False
        scores = self._scores()
        if scores is not None:
            seconds = self._tick()
            evaluations.append(
                {"environment_steps": self._steps, "wall_seconds": seconds, **scores}
            )
            self._events.add({f"Eval/{name}": value for name, value in scores.items()}, self._steps)
            self._display.show_scores(self._steps, seconds, scores)
        self._logged_at += time.monotonic() - began
        return scores is not None

    def _scores(self) -> Scores | None:
        if not self._keeper:
            return self._evaluator(self._trainer.policy, self._stop, environment_steps=self._steps)
        with suppress(AbandonedError):
            if self._steps:
                latest = self._keeper.consider(self._steps)
                self._events.add({f"Latest/{name}": latest[name] for name in latest}, self._steps)
            return self._keeper.scores()
        return None

    def _table(self) -> Table | None:
        with suppress(AbandonedError):
            return self._keeper.table() if self._keeper and not self._stop() else None
        return None

    def _save(self) -> None:
        self._tick()
        self._store.save_checkpoint(self._meaning)
        self._store.write_summary(None)

    def _save_replay(self) -> None:
        try:
            self._store.save_replay(self._store.checkpoint_id)
        except UserError as error:
            self._say(f"{error} Resuming will refill replay.")

    def _report(self, summary: dict[str, Any]) -> None:
        self._say(
            f"Stopped by {summary['stopped_by']} after {self._steps:,} steps, "
            f"{summary['updates']:,} updates and {summary['wall_seconds']:.0f} s."
        )
        if self._review and summary["table"]:
            self._say(review_table(summary["table"], self._review.shown))
            self._say(
                f"The run keeps the policy of step {summary['kept_at']:,}."
                if summary["kept_at"]
                else "No trained policy was better than the untrained one, which the run keeps."
            )
        elif summary["untrained"] and summary["trained"]:
            when = ("environment_steps", "wall_seconds")
            columns = {
                title: {name: value for name, value in summary[title].items() if name not in when}
                for title in ("untrained", "trained")
            }
            self._say(score_table(columns))
        folder = shlex.quote(str(self._run.folder))
        finished = summary["stopped_by"] == "train.total_steps"
        self._say(f"Next: unilab-{'eval' if finished else 'train --resume'} {folder}")
