"""Evaluates a policy as it trains, and says which policy the run stands for."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from torch import nn

from unilab_rl.config import TrainSetup
from unilab_rl.contracts import Logger
from unilab_rl.evaluation.evaluator import Evaluator, Scores
from unilab_rl.evaluation.keeper import AbandonedError, Keeper, Table
from unilab_rl.runs.policies import NetworkPolicy


class Judge:
    """With a task that has a review, the run stands for its best policy; otherwise, its latest."""

    def __init__(
        self,
        setup: TrainSetup[Any],
        evaluator: Evaluator,
        learning: nn.Module,
        abandon: Callable[[], bool],
    ) -> None:
        self.env = evaluator.env
        self._evaluator, self._abandon = evaluator, abandon
        self._latest = NetworkPolicy(learning, self.env.observation_sizes, self.env.action_size)
        review = setup.task.selection_rule()
        self._keeper = review and Keeper(setup, review, self._latest, evaluator, abandon)

    @property
    def policy(self) -> NetworkPolicy:
        return self._keeper.policy if self._keeper else self._latest

    @property
    def kept_at(self) -> int | None:
        """The environment steps for which the best policy had trained, if that is kept."""
        return self._keeper.kept_at if self._keeper else None

    def scores(self, environment_steps: int, logger: Logger) -> Scores | None:
        """Those of `policy`, once the latest has had its chance. None if they were abandoned."""
        if not self._keeper:
            return self._evaluator(self._latest, self._abandon, environment_steps=environment_steps)
        with suppress(AbandonedError):
            if environment_steps:
                latest = self._keeper.consider(environment_steps)
                logger.log({f"Latest/{name}": latest[name] for name in latest}, environment_steps)
            return self._keeper.scores()
        return None

    def table(self) -> Table | None:
        with suppress(AbandonedError):
            return self._keeper.table() if self._keeper and not self._abandon() else None
        return None

    def restore(self, checkpoint: Mapping[str, Any]) -> None:
        if self._keeper and checkpoint["kept_at"] is not None:
            self._keeper.restore(checkpoint["policy"]["weights"], checkpoint["kept_at"])

    def close(self) -> None:
        if self._keeper:
            self._keeper.close()
