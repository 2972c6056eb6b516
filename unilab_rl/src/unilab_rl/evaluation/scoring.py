"""What `unilab-eval` does."""

from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from unilab_core.config import Overrides
from unilab_core.files import user_path
from unilab_core.runs import Run
from unilab_core.tasks import configure
from unilab_rl.collection.room import require_room_to_evaluate
from unilab_rl.config import TrainSetup
from unilab_rl.evaluation.datasets import DatasetRecorder, new_dataset
from unilab_rl.evaluation.evaluator import Evaluator, Watcher
from unilab_rl.evaluation.filming import Film, require_means_to_film
from unilab_rl.machine.memory import explaining_exhaustion


def score(
    setup: TrainSetup[Any],
    run: Run | None,
    plot: Path | None = None,
    video: Path | None = None,
    dataset: Path | None = None,
) -> dict[str, Any]:
    """Evaluate the run's policy where its training left the curricula, or else the zero action."""
    if plot:
        from unilab_rl.evaluation import plotting  # Matplotlib is slow to import

        plotting.require_means_to_plot(plot)
    if video:
        require_means_to_film(video)
    require_room_to_evaluate(setup)
    with explaining_exhaustion(), ExitStack() as resources:
        drafting = resources.enter_context(ExitStack())
        draft = drafting.enter_context(new_dataset(dataset)) if dataset else None
        evaluator = resources.enter_context(closing(Evaluator(setup)))
        env = evaluator.env
        policy = run.load_policy(env) if run else evaluator.zero_policy
        watchers: list[Watcher] = []
        if plot:
            watchers.append(plotting.EpisodePlot(plot, env.describe()["control_hz"]))
        if video:
            watchers.append(Film(video, env))
        group = getattr(policy, "group", "actor")
        recorders = [DatasetRecorder(draft, env, setup.task.name, group)] if draft else []
        steps = getattr(policy, "environment_steps", 0)
        result = evaluator.evaluate(
            policy, watchers=[*recorders, *watchers], environment_steps=steps
        )
        for recorder in recorders:
            recorder.save()
        drafting.close()  # so that a picture which fails cannot take the dataset with it
        for watcher in watchers:
            watcher.save()
    assert result is not None
    return {**result.scores, **({"cases": result.by_case} if result.by_case else {})}


def evaluate(
    run: Path | str,
    overrides: Overrides = (),
    *,
    video: Path | str | None = None,
    dataset: Path | str | None = None,
) -> dict[str, Any]:
    """Score a run's last checkpoint, or one checkpoint, as `unilab-eval` does.

    For a task that has cases, `cases` holds each one's scores by its name.
    """
    opened = Run.open(run)
    film, folder = (user_path(path) if path else None for path in (video, dataset))
    return score(opened.setup(TrainSetup, overrides), opened, video=film, dataset=folder)


def evaluate_zero(
    task: str, overrides: Overrides = (), *, preset: str = "default"
) -> dict[str, Any]:
    """Score the zero action, as `unilab-eval --task NAME --policy zero` does."""
    return score(configure(TrainSetup, task, preset, overrides=overrides), None)
