"""Periodic evaluation during training, and selection of the policy that the run saves."""

import copy
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any

from torch import Tensor

from unilab_core import ArrayEnvState, SelectionRule
from unilab_core.hookspecs import Policy
from unilab_rl.config import TrainSetup
from unilab_rl.contracts import Logger
from unilab_rl.evaluation.evaluator import EpisodeRecorder, Evaluator, Scores
from unilab_rl.policies import NetworkPolicy

Comparison = dict[str, dict[str, Scores]]
"""Scores by policy, and then by condition."""


class _ActionRecorder(EpisodeRecorder):
    """Notes whether any action of an evaluation was other than zero."""

    has_acted = False

    def record(self, action: Tensor, state: ArrayEnvState, running: Tensor) -> None:
        self.has_acted = self.has_acted or bool(action.any())


class PeriodicEvaluation:
    """Evaluates the latest policy, which is the one saved for a task with no selection rule."""

    def __init__(
        self, evaluator: Evaluator, latest: NetworkPolicy, should_stop: Callable[[], bool]
    ) -> None:
        self.evaluator, self._latest, self._should_stop = evaluator, latest, should_stop
        self.policy = latest
        """The policy that the run saves and reports."""
        self.kept_at: int | None = None
        """The environment steps for which `policy` had trained, or None if it is the latest."""

    def evaluate(self, environment_steps: int, logger: Logger) -> Scores:
        """Return the scores of `policy`."""
        return self.evaluator.evaluate(self.policy, environment_steps, (), self._should_stop).scores

    def compare(self) -> Comparison | None:
        """Return the scores of `policy` beside those of the task's baselines, if it has any."""
        return None

    def is_good_enough(self) -> bool:
        """Return whether `policy` leaves nothing for further training to gain."""
        return False

    def restore(self, checkpoint: Mapping[str, Any]) -> None:
        """Restore the selected policy of a resumed run."""

    def close(self) -> None:
        """Close any evaluators that this object built."""


class BestPolicySelection(PeriodicEvaluation):
    """Keeps a copy of the best policy so far, as the task's `SelectionRule` decides."""

    def __init__(
        self,
        evaluator: Evaluator,
        latest: NetworkPolicy,
        should_stop: Callable[[], bool],
        setup: TrainSetup[Any],
        rule: SelectionRule,
    ) -> None:
        super().__init__(evaluator, latest, should_stop)
        self._setup, self._rule = setup, rule
        self.policy, self.kept_at = copy.deepcopy(latest), 0
        self._evaluators = [(setup.task, False, evaluator)]
        # Evaluations are deterministic, so the scores of a fixed policy are cached.
        self._best_cache: dict[Evaluator, Scores] = {}
        self._zero_cache: dict[Evaluator, Scores] = {}

    def evaluate(self, environment_steps: int, logger: Logger) -> Scores:
        if environment_steps:
            latest = self.consider_latest(environment_steps)
            logger.log({f"Latest/{name}": latest[name] for name in latest}, environment_steps)
        return self._best_scores(self.evaluator)

    def consider_latest(self, environment_steps: int) -> Scores:
        """Keep the latest policy if it is better, and return its scores under the last condition.

        The comparison uses episodes that are never reported.
        """
        rule, conditions = self._rule, self._rule.conditions
        last = self._validation_evaluator()
        latest = {last: self._score(self._latest, last)}
        if rule.merit(latest[last]) > rule.merit(self._best_scores(last)) + rule.margin:
            scores, zero = {}, {}
            for name, changes in conditions.items():
                if (evaluator := self._evaluator_for(changes, selecting=True)) not in latest:
                    latest[evaluator] = self._score(self._latest, evaluator)
                scores[name], zero[name] = latest[evaluator], self._zero_scores(evaluator)
            if rule.no_worse(scores, zero):
                self.policy.network.load_state_dict(self._latest.network.state_dict())
                self.kept_at, self._best_cache = environment_steps, latest
        return latest[last]

    def is_good_enough(self) -> bool:
        test = self._rule.good_enough
        return test is not None and test(self._best_scores(self._validation_evaluator()))

    def compare(self) -> Comparison:
        conditions = self._rule.conditions
        table = {
            name: {c: self._baseline_scores(baseline, conditions[c]) for c in conditions}
            for name, baseline in self._rule.baselines.items()
        }
        trained = {c: self._best_scores(self._evaluator_for(conditions[c])) for c in conditions}
        return table | {"trained": trained}

    def restore(self, checkpoint: Mapping[str, Any]) -> None:
        if checkpoint["kept_at"] is not None:
            self.policy.network.load_state_dict(checkpoint["policy"]["weights"])
            self.kept_at = checkpoint["kept_at"]

    def close(self) -> None:
        for *_, evaluator in self._evaluators[1:]:
            evaluator.close()

    def _setup_with(self, changes: Mapping[str, Any]) -> TrainSetup[Any]:
        task = self._setup.task.parse({**dict(self._setup.task), **changes}, "task.")
        return self._setup.model_copy(update={"task": task})

    def _evaluator_for(self, changes: Mapping[str, Any], selecting: bool = False) -> Evaluator:
        setup = self._setup_with(changes)
        for task, is_selecting, evaluator in self._evaluators:
            if (task, is_selecting) == (setup.task, selecting):
                return evaluator
        self._evaluators.append((setup.task, selecting, evaluator := Evaluator(setup, selecting)))
        return evaluator

    def _validation_evaluator(self) -> Evaluator:
        return self._evaluator_for([*self._rule.conditions.values()][-1], selecting=True)

    def _baseline_scores(self, baseline: Mapping[str, Any], condition: Mapping[str, Any]) -> Scores:
        if not baseline:
            return self._zero_scores(self._evaluator_for(condition))
        with closing(Evaluator(self._setup_with({**baseline, **condition}))) as evaluator:
            return self._score(evaluator.zero_policy, evaluator)

    def _zero_scores(self, evaluator: Evaluator) -> Scores:
        if evaluator not in self._zero_cache:
            self._zero_cache[evaluator] = self._score(evaluator.zero_policy, evaluator)
        return self._zero_cache[evaluator]

    def _best_scores(self, evaluator: Evaluator) -> Scores:
        if evaluator not in self._best_cache:
            recorder = _ActionRecorder()
            self._best_cache[evaluator] = self._score(self.policy, evaluator, recorder)
            if not recorder.has_acted:  # An untrained residual policy is the zero action.
                self._zero_cache[evaluator] = self._best_cache[evaluator]
        return self._best_cache[evaluator]

    def _score(self, policy: Policy, evaluator: Evaluator, *recorders: EpisodeRecorder) -> Scores:
        # Policies of different ages compare only at one point of the curricula: their end.
        final_step = self._setup.train.total_steps
        return evaluator.evaluate(policy, final_step, recorders, self._should_stop).scores
