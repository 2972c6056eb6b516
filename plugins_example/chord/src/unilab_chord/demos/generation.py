"""Fills a dataset with demonstrations, on every core, and resumes one that was begun."""

import io
import json
import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import redirect_stderr
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Thread
from typing import Any

import torch

from unilab_chord.control.limits import JointLimits
from unilab_chord.control.plan import Plan
from unilab_chord.control.scene import SceneViews
from unilab_chord.control.signals import column_names
from unilab_chord.demos.episodes import Demonstrator
from unilab_chord.demos.variation import DemosCfg
from unilab_chord.planning.cache import find_plan, input_digest_of
from unilab_chord.recordings.clips import ReferenceClip
from unilab_chord.scene.building import SIM, STEP_DT
from unilab_chord.settings import ChordSettings
from unilab_core import UserError
from unilab_core.errors import notify
from unilab_core.files import atomic_write
from unilab_core.sim import usable_cores
from unilab_rl import DatasetWriter, Episode, VideoFrames

_RECIPE = "meta/demos.json"
_MAX_FAILURES_IN_A_ROW = 30

_demonstrator: Demonstrator
"""In a worker process, what makes its episodes."""


@dataclass(frozen=True)
class Request:
    """Everything that decides which episodes are made."""

    task: ChordSettings
    demos: DemosCfg
    seed: int
    instruction: str

    def demonstrator(self, plan: Plan) -> Demonstrator:
        clip = ReferenceClip.load(self.task)
        return Demonstrator(clip, plan, self.demos, self.seed, self.instruction)


@dataclass(frozen=True)
class Outcome:
    rows: list[dict[str, Any]]
    """The dataset's table of episodes."""
    attempts: int
    """The episodes that were tried for them, failures included."""
    added: int
    """The number of episodes that this call added."""


def generate(
    request: Request,
    folder: Path,
    episodes: int,
    workers: int,
    on_progress: Callable[[int, int], None],
) -> Outcome:
    """Add episodes until the dataset has that many.

    `workers` is the number of processes, or 0 for every core. `on_progress` is called with the
    numbers of episodes and of attempts so far. The dataset is whole even after an interruption.
    """
    clip = ReferenceClip.load(request.task)
    recipe = _recipe(request, clip)
    _require_new_or_same(folder, recipe)
    if request.task.cameras:
        VideoFrames()  # It refuses now if videos cannot be written.
    plan = find_plan(clip, workers)
    if plan.failure_reason:
        notify(f"No plan holds, so many episodes may fail. {plan.failure_reason}")
    demonstrator = Demonstrator(clip, plan, request.demos, request.seed, request.instruction)
    robot, sizes = demonstrator.robot, request.demos.sizes
    limits = JointLimits.of(robot, clip.cfg)
    views = SceneViews(demonstrator.scene_for(1.0), robot, clip.reference, True, limits)
    description = {"control_hz": 1 / STEP_DT, "physics_dt": SIM.dt, "actions": [views.describe()]}

    writer = DatasetWriter(folder, 1 / STEP_DT, column_names(robot, clip.reference))
    before, scenes = len(writer.rows), {row["variation/size"]: row["scene"] for row in writer.rows}
    attempts = writer.rows[-1]["attempt"] + 1 if writer.rows else 0
    on_progress(before, attempts)
    results = _attempts(request, plan, attempts, episodes - before, workers)
    try:
        for episode in results:
            attempts += 1
            if episode:
                if not writer.rows:
                    _write_recipe(folder, recipe)
                if (size := episode.metadata["variation/size"]) not in scenes:
                    model = demonstrator.scene_for(size).model
                    scenes[size] = writer.add_scene(sizes.index(size), model)
                writer.add([replace(episode, metadata={**episode.metadata, "scene": scenes[size]})])
            on_progress(len(writer.rows), attempts)
    finally:
        if writer.rows:
            writer.finish(request.task.name, {"task": request.task.name, **description})
        results.close()
    if len(writer.rows) < episodes:
        raise UserError(
            f"{_MAX_FAILURES_IN_A_ROW} attempts in a row failed, and {folder} has "
            f"{len(writer.rows)} episodes. See whether `unilab-chord plan` solves this reference "
            "with the same keys. If so, narrow demos.mass, demos.friction or demos.size."
        )
    return Outcome(writer.rows, attempts, len(writer.rows) - before)


def _attempts(
    request: Request, plan: Plan, first: int, wanted: int, workers: int
) -> Generator[Episode | None]:
    """Yield the attempts from number `first` on, in order, until `wanted` have succeeded."""
    workers = workers or usable_cores()
    spawning = multiprocessing.get_context("spawn")  # OpenGL and torch do not survive a fork.
    pool = ProcessPoolExecutor(workers, spawning, _start_worker, (request, plan))
    pending: deque[Future[Episode | None]] = deque()
    following, failures = first, 0
    try:
        while wanted > 0 and failures < _MAX_FAILURES_IN_A_ROW:
            # A long repair must not leave the other workers idle, nor any work be thrown away.
            while len(pending) < min(8 * workers, wanted):
                pending.append(pool.submit(_attempt, following))
                following += 1
            episode = pending.popleft().result()
            wanted, failures = (wanted - 1, 0) if episode else (wanted, failures + 1)
            yield episode
    except BrokenProcessPool as error:
        raise UserError(
            "A worker was killed, perhaps for want of memory. Run the command again to go on, "
            "with a lower env.threads."
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(request: Request, plan: Plan) -> None:
    global _demonstrator
    signal.signal(signal.SIGINT, lambda *_: os._exit(1))  # The parent reports Ctrl-C.
    Thread(target=_exit_with_parent, daemon=True).start()
    os.environ["LP_NUM_THREADS"] = "1"  # OSMesa would take every core, in each worker.
    torch.set_num_threads(1)
    with redirect_stderr(io.StringIO()):  # The parent has shown the same notices.
        _demonstrator = request.demonstrator(plan)


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _attempt(number: int) -> Episode | None:
    return _demonstrator.attempt(number)


def _recipe(request: Request, clip: ReferenceClip) -> dict[str, Any]:
    """Return what a later call must share, to add to the same dataset."""
    cameras = request.task.cameras
    return {
        "recording, robot or planning keys": input_digest_of(clip),
        "demos": request.demos.model_dump(mode="json"),
        "cameras": cameras and cameras.model_dump(mode="json"),
        "seed": request.seed,
        "instruction": request.instruction,
    }


def _require_new_or_same(folder: Path, recipe: dict[str, Any]) -> None:
    if not os.path.lexists(folder) or (folder.is_dir() and not any(folder.iterdir())):
        return
    try:
        stored = dict(json.loads((folder / _RECIPE).read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise UserError(
            f"{folder} is neither empty nor a dataset of `unilab-chord demos`. Choose another name."
        ) from error
    if different := [name for name in recipe if stored.get(name) != recipe[name]]:
        raise UserError(
            f"{folder} was begun with other settings: {'; '.join(different)}. Give the same ones "
            f"to add to it (see its {_RECIPE}), or choose another name."
        )


def _write_recipe(folder: Path, recipe: dict[str, Any]) -> None:
    (folder / _RECIPE).parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(folder / _RECIPE) as stream:
        stream.write(json.dumps(recipe, indent=2).encode())
