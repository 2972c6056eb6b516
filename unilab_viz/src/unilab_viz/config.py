"""The section that the viewer adds to a config."""

from typing import Generic

from pydantic import Field

from unilab_core import Config
from unilab_core.config import TaskCfgT
from unilab_core.tasks import TolerantSetup


class ViserCfg(Config):
    """The `viser` section."""

    renderer: str = "viser"
    """What shows the task: a name from the `unilab_renderers` hook."""
    host: str = "127.0.0.1"
    """The address to listen on. The page has no password: whoever can reach it can control it."""
    port: int = Field(default=8080, ge=0, le=65535)
    """The port to listen on. If it is taken, the next free one is used. 0 picks any."""
    pause_on_done: bool = False
    """Stop on the frame that ends the chosen world's episode."""
    follow_training: bool = False
    """Take up each new checkpoint between episodes, and wait for the first."""
    grid: bool = False
    """Show every world, not only the chosen one."""


class PlaySetup(TolerantSetup[TaskCfgT], Generic[TaskCfgT]):
    """What the viewer reads. The file and keys that configure training can be given to it too."""

    viser: ViserCfg = ViserCfg()
