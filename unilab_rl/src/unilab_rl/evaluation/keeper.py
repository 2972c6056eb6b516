"""Keeps a run's best policy, for a task that says how to judge them."""

import copy
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any

from unilab_core import SelectionRule
from unilab_core.hookspecs import Policy
from unilab_rl.config import TrainSetup
from unilab_rl.evaluation.evaluator import Evaluator, Scores
from unilab_rl.runs.policies import NetworkPolicy

Table = dict[str, dict[str, Scores]]
"""Scores by policy, then by condition."""


class AbandonedError(Exception):
    """An evaluation was cut short by a request to stop."""


class Keeper:
    """Scores are remembered for as long as their policy is kept, and found again after a resume."""

    def __init__(
        self,
        setup: TrainSetup[Any],
        review: SelectionRule,
        learning: NetworkPolicy,
        evaluator: Evaluator,
        abandon: Callable[[], bool],
    ) -> None:
        """`evaluator` is the one for `setup` as it is."""
        self._setup, self._review, self._learning = setup, review, learning
        self._abandon, self._own = abandon, evaluator
        self._evaluators = [(setup.task, False, evaluator)]
        self.policy = copy.deepcopy(learning)
        self.kept_at = 0
        """The environment steps for which the kept policy had trained."""
        self._kept: dict[Evaluator, Scores] = {}
        self._zero: dict[Evaluator, Scores] = {}

    def consider(self, environment_steps: int) -> Scores:
        """Keep the learning policy if it is better, in envs that are never reported.

        Returns its scores there, under the last condition.
        """
        review, conditions = self._review, self._review.conditions
        last = self._evaluator([*conditions.values()][-1], selecting=True)
        new = {last: self._score(self._learning, last)}
        if review.merit(new[last]) > review.merit(self._of_kept(last)) + review.margin:
            scores, zero = {}, {}
            for name, changes in conditions.items():
                if (evaluator := self._evaluator(changes, selecting=True)) not in new:
                    new[evaluator] = self._score(self._learning, evaluator)
                scores[name], zero[name] = new[evaluator], self._of_zero(evaluator)
            if review.no_worse(scores, zero):
                self.policy.network.load_state_dict(self._learning.network.state_dict())
                self.kept_at, self._kept = environment_steps, new
        return new[last]

    def scores(self) -> Scores:
        """The kept policy's, under the run's own config."""
        return self._of_kept(self._own)

    def table(self) -> Table:
        conditions, table = self._review.conditions, {}
        for name, baseline in self._review.baselines.items():
            table[name] = {c: self._of_baseline(baseline, conditions[c]) for c in conditions}
        return table | {
            "trained": {c: self._of_kept(self._evaluator(conditions[c])) for c in conditions}
        }

    def restore(self, weights: Mapping[str, Any], kept_at: int) -> None:
        self.policy.network.load_state_dict(weights)
        self.kept_at = kept_at

    def close(self) -> None:
        for *_, evaluator in self._evaluators[1:]:
            evaluator.close()

    def _changed(self, changes: Mapping[str, Any]) -> TrainSetup[Any]:
        task = self._setup.task.parse({**dict(self._setup.task), **changes}, "task.")
        return self._setup.model_copy(update={"task": task})

    def _evaluator(self, changes: Mapping[str, Any], selecting: bool = False) -> Evaluator:
        setup = self._changed(changes)
        for task, is_selecting, evaluator in self._evaluators:
            if (task, is_selecting) == (setup.task, selecting):
                return evaluator
        self._evaluators.append((setup.task, selecting, evaluator := Evaluator(setup, selecting)))
        return evaluator

    def _of_baseline(self, baseline: Mapping[str, Any], condition: Mapping[str, Any]) -> Scores:
        if not baseline:
            return self._of_zero(self._evaluator(condition))
        with closing(Evaluator(self._changed({**baseline, **condition}))) as evaluator:
            return self._score(evaluator.zero_policy, evaluator)

    def _of_zero(self, evaluator: Evaluator) -> Scores:
        if evaluator not in self._zero:
            self._zero[evaluator] = self._score(evaluator.zero_policy, evaluator)
        return self._zero[evaluator]

    def _of_kept(self, evaluator: Evaluator) -> Scores:
        if evaluator not in self._kept:
            self._kept[evaluator] = self._score(self.policy, evaluator)
        return self._kept[evaluator]

    def _score(self, policy: Policy, evaluator: Evaluator) -> Scores:
        # Policies of different ages compare only at one point of the curricula: their end.
        scores = evaluator(policy, self._abandon, environment_steps=self._setup.train.total_steps)
        if scores is None:
            raise AbandonedError
        return scores
