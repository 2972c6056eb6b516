"""The functions behind `unilab-eval`."""

from contextlib import ExitStack, closing, nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from unilab_core import UserError
from unilab_core.config import Overrides
from unilab_core.files import user_path
from unilab_core.runs import Run
from unilab_core.tasks import configure
from unilab_rl.config import TrainSetup
from unilab_rl.evaluation.evaluator import EpisodeRecorder, Evaluator, RewardShares
from unilab_rl.evaluation.frames import Shot
from unilab_rl.evaluation.video import VideoRecorder, check_video
from unilab_rl.memory import explain_out_of_memory
from unilab_rl.policies import SavedPolicy

SHARE_PREFIX = "reward_share/"


def score(
    setup: TrainSetup[Any],
    run: Run | None,
    plot: Path | None = None,
    video: Path | None = None,
    dataset: Path | None = None,
    instruction: str | None = None,
    shot: Shot = Shot(),
) -> dict[str, Any]:
    """Score the run's policy where its training left the curricula, or else the zero action."""
    # Matplotlib is slow to import, and pyarrow is optional.
    if plot:
        from unilab_rl.evaluation import plots

        plots.check_plot_path(plot)
    if video:
        check_video(video, shot)
    if instruction and not dataset:
        raise UserError("--instruction is the text of a dataset's episodes, so it needs --dataset.")
    if dataset:
        if not find_spec("pyarrow"):
            raise UserError("--dataset needs pyarrow. Install the extra `unilab-rl[dataset]`.")
        from unilab_rl.evaluation import datasets

    with explain_out_of_memory(), ExitStack() as resources:
        # The dataset is finished first, so that a plot or a video that fails cannot lose it.
        with datasets.atomic_folder(dataset) if dataset else nullcontext() as draft:
            evaluator = resources.enter_context(closing(Evaluator(setup)))
            env, group, steps = evaluator.env, "actor", 0
            policy = run.load_policy(env) if run else evaluator.zero_policy
            if isinstance(policy, SavedPolicy):
                group, steps = policy.group, policy.environment_steps
            shares = RewardShares(env)
            visuals: list[EpisodeRecorder] = []
            if plot:
                visuals.append(plots.PlotRecorder(plot, env.describe()["control_hz"], shares))
            if video:
                visuals.append(VideoRecorder(video, env, shot))
            data = []
            if draft:
                name = setup.task.name
                data.append(datasets.DatasetRecorder(draft, env, name, group, instruction))
            result = evaluator.evaluate(policy, steps, [shares, *data, *visuals])
            for writer in data:
                writer.save()
        for recorder in visuals:
            recorder.save()
    paid = {SHARE_PREFIX + name: share for name, share in shares.means().items()}
    return {**result.scores, **paid, **({"cases": result.by_case} if result.by_case else {})}


def evaluate(
    run: Path | str,
    overrides: Overrides = (),
    *,
    video: Path | str | None = None,
    dataset: Path | str | None = None,
    instruction: str | None = None,
) -> dict[str, Any]:
    """Score a run's last checkpoint, or one checkpoint, as `unilab-eval` does.

    It returns the mean scores by name, with each reward term's part of `mean_return` as
    `reward_share/NAME`. For a task that has cases, `cases` holds each one's scores.
    `video` is a `.gif` or `.mp4` file to write, and `dataset` a folder for a LeRobot dataset,
    whose episodes have `instruction` as their task.
    """
    opened = Run.open(run)
    video_file, folder = (user_path(path) if path else None for path in (video, dataset))
    return score(opened.setup(TrainSetup, overrides), opened, None, video_file, folder, instruction)


def evaluate_zero(
    task: str, overrides: Overrides = (), *, preset: str = "default"
) -> dict[str, Any]:
    """Score the zero action, as `unilab-eval --task NAME --policy zero` does."""
    return score(configure(TrainSetup, task, preset, overrides=overrides), None)
