"""The viewer's section of a config."""

from typing import Generic

from pydantic import Field

from unilab_core import Config
from unilab_core.config import TaskCfgT
from unilab_core.tasks import TolerantSetup


class ViserCfg(Config):
    """The `viser` section, which `unilab-play` and `unilab-view` read."""

    renderer: str = "viser"
    """The renderer that shows the task, by its name in the `unilab_renderers` hook."""
    host: str = "127.0.0.1"
    """The viewer's host address. The page has no password: whoever reaches it can control it."""
    port: int = Field(default=8080, ge=0, le=65535)
    """The viewer's port. If it is taken, the next free one is used. 0 picks any free port."""
    pause_on_done: bool = False
    """Whether to pause on the terminal state of the selected env's episode."""
    follow_training: bool = False
    """Whether to wait for a run's first checkpoint, and load each new one between episodes."""
    grid: bool = False
    """Whether to show all envs in a grid, and not only the selected one."""


class PlaySetup(TolerantSetup[TaskCfgT], Generic[TaskCfgT]):
    """The viewer's whole config. It accepts and ignores the sections that configure training."""

    viser: ViserCfg = ViserCfg()
