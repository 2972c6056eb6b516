"""What `unilab-eval` does."""

from contextlib import closing
from pathlib import Path
from typing import Any

from unilab_core.config import Overrides
from unilab_core.runs import Run
from unilab_core.tasks import configure
from unilab_rl.collection.room import require_room_to_evaluate
from unilab_rl.config import TrainSetup
from unilab_rl.evaluation.evaluator import Evaluator, Scores
from unilab_rl.machine.memory import explaining_exhaustion


def score(setup: TrainSetup[Any], run: Run | None, plot: Path | None = None) -> Scores:
    """Evaluate the run's policy where its training left the curricula, or else the zero action."""
    figure = None
    if plot:
        from unilab_rl.evaluation.plotting import EpisodePlot  # Matplotlib is slow to import

        figure = EpisodePlot(plot)
    require_room_to_evaluate(setup)
    with explaining_exhaustion(), closing(Evaluator(setup)) as evaluator:
        policy = run.load_policy(evaluator.env) if run else evaluator.zero_policy
        scores = evaluator(
            policy,
            watch=figure.record if figure else None,
            environment_steps=getattr(policy, "environment_steps", 0),
        )
        if figure:
            figure.save(evaluator.env.describe()["control_hz"])
    assert scores is not None
    return scores


def evaluate(run: Path | str, overrides: Overrides = ()) -> Scores:
    """Score a run's last checkpoint, or one checkpoint, as `unilab-eval` does."""
    opened = Run.open(run)
    return score(opened.setup(TrainSetup, overrides), opened)


def evaluate_zero(task: str, overrides: Overrides = (), *, preset: str = "default") -> Scores:
    """Score the zero action, as `unilab-eval --task NAME --policy zero` does."""
    return score(configure(TrainSetup, task, preset, overrides=overrides), None)
