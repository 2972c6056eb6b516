"""Fills a dataset with demonstrations, on every core, and resumes one that was begun."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from unilab_chord.control.limits import JointLimits
from unilab_chord.control.plan import Plan
from unilab_chord.control.scene import SceneViews
from unilab_chord.control.signals import column_names
from unilab_chord.demos.episodes import Demonstrator
from unilab_chord.demos.variation import DemosCfg
from unilab_chord.demos.workers import attempts_in_order
from unilab_chord.planning.cache import find_plan, input_digest_of
from unilab_chord.recordings.clips import ReferenceClip
from unilab_chord.scene.building import SIM, STEP_DT
from unilab_chord.settings import ChordSettings
from unilab_core import UserError
from unilab_core.errors import notify
from unilab_core.files import atomic_write
from unilab_core.sim import usable_cores
from unilab_rl import DatasetWriter, VideoFrames

_RECIPE = "meta/demos.json"
_MAX_FAILURES_IN_A_ROW = 30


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
    folder.mkdir(parents=True, exist_ok=True)
    TemporaryFile(dir=folder).close()  # If it cannot be written, say so before planning.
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
    build = partial(request.demonstrator, plan)
    workers, wanted = workers or usable_cores(), episodes - before
    results = attempts_in_order(build, attempts, wanted, _MAX_FAILURES_IN_A_ROW, workers)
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
            "with the same keys. If so, narrow demos.mass, demos.friction or demos.size"
            + (", in a new folder." if writer.rows else ".")
        )
    return Outcome(writer.rows, attempts, len(writer.rows) - before)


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
