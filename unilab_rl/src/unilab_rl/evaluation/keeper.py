"""Keeps a run's best policy, for a task that says how to judge them."""

import copy
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any

from unilab_core import Review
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
        review: Review,
        learning: NetworkPolicy,
        evaluator: Evaluator,
        abandon: Callable[[], bool],
    ) -> None:
        """`evaluator` is the one for `setup` as it is."""
        self._setup, self._review, self._learning = setup, review, learning
        self._abandon, self._own = abandon, evaluator
        self._evaluators = [(setup.task, evaluator)]
        self.policy = copy.deepcopy(learning)
        self.kept_at = 0
        """The environment steps for which the kept policy had trained."""
        self._kept: dict[tuple[Evaluator, bool], Scores] = {}
        self._zero: dict[Evaluator, Scores] = {}

    def consider(self, environment_steps: int) -> Scores:
        """Keep the learning policy if it is better. Returns its scores in the choosing worlds."""
        review = self._review
        evaluators = {name: self._evaluator(changes) for name, changes in review.conditions.items()}
        choosing = [*evaluators.values()][-1], True
        new = {choosing: self._score(self._learning, *choosing)}
        if review.merit(new[choosing]) > review.merit(self._of_kept(*choosing)) + review.margin:
            scores, zero = {}, {}
            for name, evaluator in evaluators.items():
                scores[name] = new[evaluator, False] = self._score(self._learning, evaluator)
                zero[name] = self._of_zero(evaluator)
            if review.no_worse(scores, zero):
                self.policy.network.load_state_dict(self._learning.network.state_dict())
                self.kept_at, self._kept = environment_steps, new
        return new[choosing]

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
        for _, evaluator in self._evaluators[1:]:
            evaluator.close()

    def _changed(self, changes: Mapping[str, Any]) -> TrainSetup[Any]:
        task = self._setup.task.parse({**dict(self._setup.task), **changes}, "task.")
        return self._setup.model_copy(update={"task": task})

    def _evaluator(self, changes: Mapping[str, Any]) -> Evaluator:
        setup = self._changed(changes)
        if not any(task == setup.task for task, _ in self._evaluators):
            self._evaluators.append((setup.task, Evaluator(setup)))
        return next(evaluator for task, evaluator in self._evaluators if task == setup.task)

    def _of_baseline(self, baseline: Mapping[str, Any], condition: Mapping[str, Any]) -> Scores:
        if not baseline:
            return self._of_zero(self._evaluator(condition))
        with closing(Evaluator(self._changed({**baseline, **condition}))) as evaluator:
            return self._score(evaluator.zero_policy, evaluator)

    def _of_zero(self, evaluator: Evaluator) -> Scores:
        if evaluator not in self._zero:
            self._zero[evaluator] = self._score(evaluator.zero_policy, evaluator)
        return self._zero[evaluator]

    def _of_kept(self, evaluator: Evaluator, other_worlds: bool = False) -> Scores:
        if (evaluator, other_worlds) not in self._kept:
            self._kept[evaluator, other_worlds] = self._score(self.policy, evaluator, other_worlds)
        return self._kept[evaluator, other_worlds]

    def _score(self, policy: Policy, evaluator: Evaluator, other_worlds: bool = False) -> Scores:
        # Policies of different ages compare only at one point of the curricula: their end.
        end = self._setup.train.total_steps
        scores = evaluator(policy, self._abandon, other_worlds=other_worlds, environment_steps=end)
        if scores is None:
            raise AbandonedError
        return scores
