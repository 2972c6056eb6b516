"""What happens between iterations: logs, evaluations, checkpoints and the decision to stop."""

import json
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from unilab_core import UserError
from unilab_core.runs import Run
from unilab_rl.checkpoints import CheckpointStore
from unilab_rl.config import TrainSetup
from unilab_rl.contracts import LoggerSpec
from unilab_rl.evaluation.evaluator import EvaluationInterruptedError, Evaluator
from unilab_rl.evaluation.selection import BestPolicySelection, Comparison, PeriodicEvaluation
from unilab_rl.loggers import LoggerGroup
from unilab_rl.policies import NetworkPolicy, policy_record
from unilab_rl.processes import StopRequest
from unilab_rl.signature import Signature
from unilab_rl.training.run_folder import SUMMARY
from unilab_rl.training.state import TrainingState

_SUMMARY_VERSION = 1
_OVERFLOWS = "Physics/overflows"


@dataclass
class History:
    """A run's wall-clock time and evaluations, which continue across resumes."""

    wall_seconds: float = 0.0
    evaluations: list[dict[str, float]] = field(default_factory=list)
    """The scores of each evaluation, with its `environment_steps` and `wall_seconds`."""

    def scores_at(self, environment_steps: int) -> dict[str, float] | None:
        by_step = {entry["environment_steps"]: entry for entry in self.evaluations}
        return by_step.get(environment_steps)


class Supervisor:
    """The logs, evaluations and checkpoints of a run.

    Every rank makes the same calls, but only rank 0, which has the evaluator, logs and evaluates.
    """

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
        self._stop, self._loggers = StopRequest(), LoggerGroup()
        self._store = CheckpointStore(run, state.ranks, setup.train.keep_checkpoints)
        self._evaluation: PeriodicEvaluation | None = None
        if evaluator:
            self._evaluation = self._new_evaluation(evaluator)
            self._signature = Signature.of(run, evaluator.env)
        self._history = History()
        self._resumed_at: int | None = None
        self._has_replay = self._is_good_enough = False
        self._warned: set[str] = set()
        self._reward_weights: dict[str, float] = {}
        self.start_timing()

    def _new_evaluation(self, evaluator: Evaluator) -> PeriodicEvaluation:
        env, should_stop = evaluator.env, self._stop.is_set
        latest = NetworkPolicy(self._state.algorithm.policy, env.observation_sizes, env.action_size)
        if rule := self._setup.task.selection_rule():
            return BestPolicySelection(evaluator, latest, should_stop, self._setup, rule)
        return PeriodicEvaluation(evaluator, latest, should_stop)

    def restore(self, checkpoint: Mapping[str, Any]) -> None:
        """Load a checkpoint, and its replay buffer if that was saved."""
        if self._evaluation:
            Signature.from_checkpoint(checkpoint).check_layout_to_resume(
                self._run, self._evaluation.evaluator.env
            )
        try:
            self._state.load_state_dict(checkpoint)
            if checkpoint["kept_at"] is None:  # the saved policy is the latest one
                self._state.algorithm.policy.load_state_dict(checkpoint["policy"]["weights"])
            self._history = History(**checkpoint["history"])
            if self._evaluation:
                self._evaluation.restore(checkpoint)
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
    def running(self) -> Iterator[None]:
        """Take over the run's folder and the stop signals, and open the loggers."""
        with self._stop, closing(self._loggers), ExitStack() as resources:
            if self._evaluation:
                resources.callback(self._evaluation.close)
                self._store.continue_from(self._steps)
                self._loggers.open(LoggerSpec(self._run.folder, self._setup, self._resumed_at))
                if self._resumed_at is not None:
                    self._loggers.say(self._resume_message())
                self._loggers.say(f"Training {self._setup.task.name} in {self._run.folder}")
                physics = self._setup.env.backend
                self._loggers.say(f"Learning on {self._state.device}, with physics from {physics}")
            yield

    def reason_to_stop(self) -> str | None:
        """Return rank 0's reason to stop, if any. The ranks must all stop together."""
        out_of_time = time.monotonic() > self._deadline
        own = self._stop.signal_name or ("train.max_minutes" if out_of_time else None)
        own = own or ("divergence" if self._state.divergence.is_excessive else None)
        own = own or ("train.early_stop" if self._is_good_enough else None)
        return self._state.ranks.broadcast(own)

    def start_timing(self) -> None:
        """Start the interval over which the next `log` measures throughput."""
        self._logged_at, self._logged_clocks = time.monotonic(), replace(self._state.clocks)

    def log(self) -> None:
        """Log the scalars and the throughput since the last call."""
        clocks, previous = self._state.clocks, self._logged_clocks
        if clocks == previous:
            return
        seconds = time.monotonic() - self._logged_at
        self.start_timing()
        self._state.require_finite()
        scalars = self._state.flush_log() | {
            "Throughput/steps_per_second": (self._steps - previous.environment_steps) / seconds,
            "Throughput/updates_per_second": (clocks.updates - previous.updates) / seconds,
        }
        self._warn_of_faults(scalars)
        self._loggers.log(scalars, self._steps)
        self._record_reward_weights()

    def _record_reward_weights(self) -> None:
        weights = self._state.episodes.reward_weights()
        if self._evaluation and weights and weights != self._reward_weights:
            self._reward_weights = weights
            self._run.note_reward_weights(weights)

    def require_little_divergence(self) -> None:
        """Report a run that stopped for divergence as an error, after it has saved."""
        if (divergence := self._state.divergence).is_excessive:
            raise UserError(
                f"Training stopped, since {divergence.recent_rate:.0%} of its episodes went "
                f"non-finite, in {', '.join(divergence.sources)}. {self._debugging_advice()}"
            )

    def _debugging_advice(self) -> str:
        blow_up, evaluation = self._state.divergence.first_blow_up, self._evaluation
        cause = blow_up.explain(evaluation.evaluator.env) if evaluation else ""
        return f"{cause} env.stop_at_nan=true stops at the first, and saves it.".lstrip()

    def _warn_of_faults(self, scalars: Mapping[str, float]) -> None:
        divergence = self._state.divergence
        warnings = {
            f"NonFinite/{source}": f"Episodes went non-finite in {source}, and count as failures. "
            f"{divergence.rate:.1%} have diverged so far. {self._debugging_advice()}"
            for source in divergence.sources
        }
        warnings[_OVERFLOWS] = "Physics dropped contacts. Raise the limits under env.sim."
        for tag in [tag for tag in warnings if scalars.get(tag) and tag not in self._warned]:
            self._warned.add(tag)
            self._loggers.say(f"Warning: {warnings[tag]} The logs follow it as {tag}.")

    def evaluate(self) -> bool:
        """Evaluate, unless this step has its scores already, and return whether it did."""
        if not self._evaluation or self._stop.is_set() or self._history.scores_at(self._steps):
            return False
        began = time.monotonic()
        try:
            scores = self._evaluation.evaluate(self._steps, self._loggers)
            if self._setup.train.early_stop:
                self._is_good_enough = self._evaluation.is_good_enough()
        except EvaluationInterruptedError:
            return False
        finally:
            self._logged_at += time.monotonic() - began  # throughput leaves evaluation out
        when = {"environment_steps": self._steps, "wall_seconds": self._update_wall_time()}
        self._history.evaluations.append(when | scores)
        self._loggers.log_evaluation(scores, self._steps, when["wall_seconds"])
        return True

    def save(self) -> None:
        """Write a checkpoint and the summary so far."""
        self._update_wall_time()
        self._state.require_finite()
        contents = self._state.state_dict()
        if self._evaluation:
            shape, network = self._state.collector.shape, self._evaluation.policy.network
            contents |= {
                "policy": policy_record(self._setup.algo, shape, network),
                "kept_at": self._evaluation.kept_at,
                "history": asdict(self._history),
                "meaning": asdict(self._signature),
            }
            self._store.save_checkpoint(contents, self._steps)
            self._write_summary(stopped_by=None)

    def finish(self, stopped_by: str) -> dict[str, Any]:
        """Save, evaluate and report. Return the summary, which is empty except on rank 0."""
        self.log()
        evaluation, selected_now = self._evaluation, False
        if evaluation and evaluation.kept_at is not None:
            # The final policy may yet be selected, and then it is the one to save.
            selected_now = self.evaluate() and evaluation.kept_at == self._steps
        trained = self._steps > (self._resumed_at or 0)
        if self._state.ranks.broadcast(trained or selected_now or not self._run.checkpoints()):
            self.save()
            self._save_replay()
        if not evaluation:
            return {}
        self.evaluate()
        table = None
        with suppress(EvaluationInterruptedError):
            table = None if self._stop.is_set() else evaluation.compare()
        self._update_wall_time()
        summary = self._write_summary(stopped_by, table)
        self._loggers.finish(summary)
        return summary

    @property
    def _steps(self) -> int:
        return self._state.clocks.environment_steps

    def _update_wall_time(self) -> float:
        self._history.wall_seconds = time.monotonic() - self._start
        return self._history.wall_seconds

    def _resume_message(self) -> str:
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

    def _write_summary(
        self, stopped_by: str | None, table: Comparison | None = None
    ) -> dict[str, Any]:
        """Write and return `summary.json`. `stopped_by` is None while the run is under way."""
        summary = {
            "version": _SUMMARY_VERSION,
            **asdict(self._state.clocks),
            "stopped_by": stopped_by,
            "untrained": self._history.scores_at(0),
            "trained": self._history.scores_at(self._steps),
            **asdict(self._history),
        }
        if self._evaluation and self._evaluation.kept_at is not None:
            summary |= {"kept_at": self._evaluation.kept_at, "table": table}
        if (divergence := self._state.divergence).rate:
            summary["training_divergence"] = {"rate": divergence.rate, "in": divergence.sources}
        with self._run.files.write(SUMMARY) as stream:
            stream.write(json.dumps(summary, indent=2).encode())
        return summary
