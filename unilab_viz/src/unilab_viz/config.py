"""The section that the viewer adds to a config."""

from typing import Any, Generic

from pydantic import Field

from unilab_core.config import Config, Setup, TaskCfgT


class ViserCfg(Config):
    """The `viser` section."""

    host: str = "127.0.0.1"
    """The page has no password: on another address, whoever can reach it can control it."""
    port: int = Field(default=8080, ge=0, le=65535)
    """If it is taken, the next free one is used. 0 picks any."""
    pause_on_done: bool = False
    """Stop on the frame that ends the chosen world's episode."""
    follow_training: bool = False
    """Take up each new checkpoint between episodes, and wait for the first."""
    grid: bool = False
    """Show every world, not only the chosen one."""


class PlaySetup(Setup[TaskCfgT], Generic[TaskCfgT]):
    viser: ViserCfg = ViserCfg()
    # Unread, so that the file that configures training can be given to the viewer too.
    train: Any = None
    algo: Any = None
    replay: Any = None
    eval: Any = None
