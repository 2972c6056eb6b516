"""Builds the environments that the trainer needs from a run's config."""

from typing import Any

import torch

from unilab_core import ArrayRLEnv, UserError, tasks
from unilab_rl.config import TrainSetup
from unilab_rl.contracts import TaskShape


def build_env(setup: TrainSetup[Any], **changes: Any) -> ArrayRLEnv:
    """The task's environment, with `changes` made to the `env` section."""
    env = tasks.build(setup.model_copy(update={"env": setup.env.model_copy(update=changes)}))
    if not isinstance(env, ArrayRLEnv):
        env.close()
        raise UserError(
            f"The task {setup.task.name!r} is a {type(env).__name__}, which has no rewards or "
            "episodes. To train or evaluate it, write it as a ManagerRLEnv or a DirectRLEnv."
        )
    return env


def gpu_for_worlds(setup: TrainSetup[Any]) -> torch.device | None:
    """Told before any is built: a backend other than `mujoco` takes the current GPU, if any."""
    on_gpu = setup.env.backend != "mujoco" and torch.cuda.is_available()
    return torch.device("cuda") if on_gpu else None


def shape_of(env: ArrayRLEnv) -> TaskShape:
    sizes = env.observation_sizes
    if "actor" not in sizes:
        raise UserError(
            "Training needs an observation group named 'actor'; "
            f"this task has: {', '.join(sizes) or 'none'}."
        )
    plain_sizes = {group: int(size) for group, size in sizes.items()}
    return TaskShape(plain_sizes, int(env.action_size), float(env.step_dt), env.weighted_terms)
