"""Building a run's environments, and reading their sizes and scenes."""

import re
from typing import Any

import mujoco
import numpy as np

from unilab_core import ArrayRLEnv, UserError, tasks
from unilab_core.sim import Scene
from unilab_rl.config import TrainSetup
from unilab_rl.contracts import TaskShape


def build_env(setup: TrainSetup[Any], **changes: Any) -> ArrayRLEnv:
    """Return the task's environment, with `changes` made to the `env` section."""
    env = tasks.build(setup.model_copy(update={"env": setup.env.model_copy(update=changes)}))
    if not isinstance(env, ArrayRLEnv):
        env.close()
        raise UserError(
            f"The task {setup.task.name!r} is a {type(env).__name__}, which has no rewards or "
            "episodes. To train or evaluate it, write it as a ManagerRLEnv or a DirectRLEnv."
        )
    return env


def shape_of(env: ArrayRLEnv) -> TaskShape:
    """Return the environment's sizes, as plain values that a checkpoint can hold."""
    sizes = {group: int(size) for group, size in env.observation_sizes.items()}
    if "actor" not in sizes:
        raise UserError(
            "Training needs an observation group named 'actor'; "
            f"this task has: {', '.join(sizes) or 'none'}."
        )
    return TaskShape(sizes, int(env.action_size), float(env.step_dt), env.weighted_terms)


def scene_of(env: ArrayRLEnv) -> Scene | None:
    """Return the environment's scene, or None if its physics is not UniLab's."""
    return getattr(env, "scene", None)


def variants_of(scene: Scene, env_id: int) -> dict[str, int]:
    """Return one env's variant of each entity, in the form that `Scene.model_with` takes."""
    return {name: int(variants.index[env_id]) for name, variants in scene.variants.items()}


def to_mjb(model: mujoco.MjModel) -> bytes:
    """Return the model as the contents of an `.mjb` file, which plain MuJoCo opens."""
    buffer = np.empty(mujoco.mj_sizeModel(model), np.uint8)
    mujoco.mj_saveModel(model, buffer=buffer)
    # The assets are embedded, so their folders would only reveal this machine's layout.
    paths = model.paths.split(b"\0")
    names = (re.split(rb"[/\\]", path)[-1].ljust(len(path), b"\0") for path in paths)
    return buffer.tobytes().replace(model.paths, b"\0".join(names))
