"""The training loop, from top to bottom. Every rank runs it, and it knows no algorithm."""

from collections.abc import Callable
from typing import Any

from unilab_rl.config import TrainSetup
from unilab_rl.training.state import TrainingState
from unilab_rl.training.supervisor import Supervisor

_UPDATES_BETWEEN_STOP_CHECKS = 16


def run(setup: TrainSetup[Any], state: TrainingState, supervisor: Supervisor) -> dict[str, Any]:
    """Train until the budget is spent or something stops the run, and return its summary."""
    clocks, stopped_by = state.clocks, "train.total_steps"
    if clocks.environment_steps == 0:
        supervisor.evaluate()
    supervisor.start_timing()
    begin(state)

    while clocks.environment_steps < setup.train.total_steps:
        if reason := supervisor.reason_to_stop():
            stopped_by = reason
            break
        before = clocks.environment_steps
        iterate(state, supervisor.reason_to_stop)
        if _crossed(before, clocks.environment_steps, setup.train.log_every):
            supervisor.log()
        if _crossed(before, clocks.environment_steps, setup.eval.every):
            supervisor.evaluate()
        if _crossed(before, clocks.environment_steps, setup.train.checkpoint_every):
            supervisor.save()

    return supervisor.finish(stopped_by)


def begin(state: TrainingState) -> None:
    """Start a new episode in every env."""
    obs = state.collector.begin(state.clocks.environment_steps, state.algorithm.spreads_time_outs)
    state.algorithm.begin(obs)


def iterate(state: TrainingState, should_stop: Callable[[], object] = lambda: False) -> None:
    """Take one vector step, and make the updates that are then due."""
    algorithm, clocks = state.algorithm, state.clocks

    step = state.collector.collect(clocks.environment_steps, algorithm)
    clocks.environment_steps += state.total_envs
    clocks.iterations += 1

    algorithm.record(step)
    state.episodes.record(step)
    state.divergence.record(step)

    for count, losses in enumerate(algorithm.update(clocks), start=1):
        clocks.updates += 1
        state.losses.update(losses)
        # A long series of updates must not hold up Ctrl-C.
        if count % _UPDATES_BETWEEN_STOP_CHECKS == 0 and should_stop():
            break


def _crossed(before: int, after: int, period: int) -> bool:
    """Return whether a counter passed a multiple of `period` between `before` and `after`."""
    return period > 0 and after // period > before // period
