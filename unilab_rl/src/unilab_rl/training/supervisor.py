"""What happens between iterations: logs, evaluations, checkpoints and the decision to stop."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, replace
from typing import Any

from unilab_core import UserError
from unilab_core.runs import Run
from unilab_rl.config import TrainSetup
from unilab_rl.contracts import LoggerSpec
from unilab_rl.evaluation.evaluator import Evaluator
from unilab_rl.evaluation.judge import Judge
from unilab_rl.evaluation.keeper import Table
from unilab_rl.machine.stopping import StopRequest
from unilab_rl.runs.meaning import Meaning
from unilab_rl.runs.policies import policy_record
from unilab_rl.runs.store import History, RunStore
from unilab_rl.training.reporting import Loggers
from unilab_rl.training.state import TrainingState

_OVERFLOWS, _DIVERGENCE = "Physics/overflows", "divergence"


class Supervisor:
    """Every rank makes the same calls. Only the first, which has the evaluator, logs and judges."""

    def __init__(
        self,
        run: Run,
        setup: TrainSetup[Any],
        state: TrainingState,
        evaluator: Evaluator | None,
        start: float,
    ) -> None:
        """`start` is the `time.monotonic()` at which the command began."""
        self._run, self._setup, self._state = run, setup, state
        self._start = start
        self._deadline = start + 60 * (setup.train.max_minutes or math.inf)
        self._stop, self._loggers = StopRequest(), Loggers()
        self._store = RunStore(run, state.ranks, setup.train.keep_checkpoints)
        self._judge: Judge | None = None
        if evaluator:
            self._judge = Judge(setup, evaluator, state.algorithm.policy, self._stop)
            self._meaning = Meaning.of(run, evaluator.env)
        self._history = History()
        self._resumed_at: int | None = None
        self._has_replay = False
        self._warned: set[str] = set()
        self.start_timing()

    def restore(self, checkpoint: Mapping[str, Any]) -> None:
        if self._judge:
            Meaning.in_checkpoint(checkpoint).require_layout_to_resume(self._judge.env)
        try:
            self._state.load_state_dict(checkpoint)
            if checkpoint["kept_at"] is None:  # the policy is the latest, whatever else was saved
                self._state.algorithm.policy.load_state_dict(checkpoint["policy"]["weights"])
            self._history = History(**checkpoint["history"])
            if self._judge:
                self._judge.restore(checkpoint)
        except (RuntimeError, KeyError) as error:
            cause = " ".join(str(error).splitlines()[:2])
            raise UserError(
                f"The checkpoint does not fit the run's config and task as they now are: {cause}"
            ) from error
        if (replay := self._state.algorithm.replay) is not None:
            self._has_replay = self._store.restore_replay(replay, checkpoint["id"])
        self._start -= self._history.wall_seconds
        self._resumed_at = self._steps

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Take over the run's folder and the stop signals, and open the loggers."""
        with self._stop, closing(self._loggers), ExitStack() as resources:
            if self._judge:
                resources.callback(self._judge.close)
                self._store.continue_from(self._steps)
                self._loggers.open(LoggerSpec(self._run.folder, self._setup, self._resumed_at))
                if self._resumed_at is not None:
                    self._loggers.say(self._resuming())
                self._loggers.say(f"Training {self._setup.task.name} in {self._run.folder}")
                physics = self._setup.env.backend
                self._loggers.say(f"Learning on {self._state.device}, with physics from {physics}")
            yield

    def reason_to_stop(self) -> str | None:
        """The first rank's, since the ranks update together and so must stop together."""
        late = time.monotonic() > self._deadline
        own = self._stop.signal_name or ("train.max_minutes" if late else None)
        own = own or (_DIVERGENCE if self._state.divergence.is_most else None)
        return self._state.ranks.from_first(own)

    def start_timing(self) -> None:
        """Throughput is measured from here to the next `log`."""
        self._logged_at, self._logged_clocks = time.monotonic(), replace(self._state.clocks)

    def log(self) -> None:
        clocks, then = self._state.clocks, self._logged_clocks
        if clocks == then:
            return
        seconds = time.monotonic() - self._logged_at
        self.start_timing()
        self._state.require_finite()
        scalars = self._state.flush_log() | {
            "Throughput/steps_per_second": (self._steps - then.environment_steps) / seconds,
            "Throughput/updates_per_second": (clocks.updates - then.updates) / seconds,
        }
        self._warn_of_faults(scalars)
        self._loggers.log(scalars, self._steps)

    def require_little_divergence(self) -> None:
        """For the end of a run, which has saved what it had."""
        if (divergence := self._state.divergence).is_most:
            raise UserError(
                f"Training stopped, since {divergence.recent_share:.0%} of its episodes went "
                f"non-finite, in {', '.join(divergence.sources)}."
            )

    def _warn_of_faults(self, scalars: Mapping[str, float]) -> None:
        divergence = self._state.divergence
        warnings = {
            f"NonFinite/{source}": f"Episodes went non-finite in {source}, and count as failures. "
            f"{divergence.share:.1%} have diverged so far."
            for source in divergence.sources
        }
        warnings[_OVERFLOWS] = "Physics dropped contacts. Raise the limits under env.sim."
        for tag in [tag for tag in warnings if scalars.get(tag) and tag not in self._warned]:
            self._warned.add(tag)
            self._loggers.say(f"Warning: {warnings[tag]} The logs follow it as {tag}.")

    def evaluate(self) -> bool:
        """Returns whether it did, which it does once for any number of steps."""
        if not self._judge or self._stop() or self._history.scores_at(self._steps):
            return False
        began = time.monotonic()
        scores = self._judge.scores(self._steps, self._loggers)
        if scores is not None:
            when = {"environment_steps": self._steps, "wall_seconds": self._tick()}
            self._history.evaluations.append(when | scores)
            self._loggers.log_evaluation(scores, self._steps, when["wall_seconds"])
        self._logged_at += time.monotonic() - began
        return scores is not None

    def save(self) -> None:
        self._tick()
        self._state.require_finite()
        contents = self._state.state_dict()
        if self._judge:
            shape, network = self._state.collector.shape, self._judge.policy.network
            contents |= {
                "policy": policy_record(self._setup.algo, shape, network),
                "kept_at": self._judge.kept_at,
                "history": asdict(self._history),
                "meaning": asdict(self._meaning),
            }
            self._store.save_checkpoint(contents, self._steps)
            self._write_summary(stopped_by=None)

    def finish(self, stopped_by: str) -> dict[str, Any]:
        """Save, evaluate and report. Returns the summary, which is empty past the first rank."""
        self.log()
        judge, kept_now = self._judge, False
        if judge and judge.kept_at is not None:
            # The last policy may yet be kept, and then it is the one to save.
            kept_now = self.evaluate() and judge.kept_at == self._steps
        trained = self._steps > (self._resumed_at or 0)
        if self._state.ranks.from_first(trained or kept_now or not self._run.checkpoints()):
            self.save()
            self._save_replay()
        if not judge:
            return {}
        self.evaluate()
        table = judge.table()
        self._tick()
        summary = self._write_summary(stopped_by, table)
        self._loggers.finish(summary)
        return summary

    @property
    def _steps(self) -> int:
        return self._state.clocks.environment_steps

    def _tick(self) -> float:
        self._history.wall_seconds = time.monotonic() - self._start
        return self._history.wall_seconds

    def _resuming(self) -> str:
        if self._steps >= self._setup.train.total_steps:
            return f"The run is complete at {self._steps:,} steps. Raise train.total_steps."
        if self._state.algorithm.replay is None:
            return f"Resuming at {self._steps:,} steps."
        replay = "with its replay" if self._has_replay else "and refilling replay before any update"
        return f"Resuming at {self._steps:,} steps, {replay}."

    def _save_replay(self) -> None:
        replay = self._state.algorithm.replay
        if replay is not None and self._setup.train.save_replay:
            try:
                self._store.save_replay(replay)
            except UserError as error:
                self._loggers.say(f"{error} Resuming will refill replay.")

    def _write_summary(self, stopped_by: str | None, table: Table | None = None) -> dict[str, Any]:
        kept_at = self._judge.kept_at if self._judge else None
        review: dict[str, Any] = {} if kept_at is None else {"kept_at": kept_at, "table": table}
        if (divergence := self._state.divergence).share:
            review["training_divergence"] = {"rate": divergence.share, "in": divergence.sources}
        return self._store.write_summary(self._state.clocks, self._history, stopped_by, review)
