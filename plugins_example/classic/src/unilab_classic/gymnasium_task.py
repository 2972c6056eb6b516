"""`gymnasium`: any registered Gymnasium environment with box spaces."""

from functools import partial

import gymnasium
from pydantic import field_validator

from unilab_core import Setup, TaskCfg, UserError, task
from unilab_core.envs import FromGymnasium


class GymnasiumCfg(TaskCfg):
    """The `task` section of `gymnasium`."""

    id: str = "Pendulum-v1"
    """The environment's ID in Gymnasium's registry."""

    @field_validator("id")
    @classmethod
    def _reject_module_prefix(cls, name: str) -> str:
        # Gymnasium imports what precedes a colon, and opening a run must not run its code.
        if ":" in name:
            raise ValueError(
                "a config cannot name a module to import. Register a task that uses FromGymnasium."
            )
        return name


@task(GymnasiumCfg)
def from_gymnasium(setup: Setup[GymnasiumCfg]) -> FromGymnasium:
    try:
        return FromGymnasium(partial(gymnasium.make, setup.task.id), setup.env, setup.seed)
    except (gymnasium.error.Error, ImportError) as error:
        raise UserError(f"task.id={setup.task.id}: {error}") from error
