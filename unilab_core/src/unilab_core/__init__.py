"""UniLab's environment kernel. Importing it loads no simulator; each name loads on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from unilab_core.config import Config, EnvCfg, Migration, Review, Setup, TaskCfg
    from unilab_core.envs import (
        ArrayEnvState,
        ArrayRLEnv,
        DirectRLEnv,
        DirectRLEnvCfg,
        ManagerBasedEnv,
        ManagerRLEnv,
    )
    from unilab_core.errors import UserError
    from unilab_core.hookspecs import hookimpl
    from unilab_core.managers import ManagerEnvCfg, ManagerRuntime, TermContext
    from unilab_core.sim import SimApp
    from unilab_core.tasks import make, task

__all__ = [
    "ArrayEnvState",
    "ArrayRLEnv",
    "Config",
    "DirectRLEnv",
    "DirectRLEnvCfg",
    "EnvCfg",
    "ManagerBasedEnv",
    "ManagerEnvCfg",
    "ManagerRLEnv",
    "ManagerRuntime",
    "Migration",
    "Review",
    "Setup",
    "SimApp",
    "TaskCfg",
    "TermContext",
    "UserError",
    "hookimpl",
    "make",
    "task",
]

# Lightest first, so that `hookimpl` or `Config` does not import torch, nor `SimApp` the managers.
_HOMES = ("errors", "hookspecs", "config", "tasks", "sim", "managers", "envs")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in __all__:
            for home in _HOMES:
                module = import_module(f"{__name__}.{home}")
                if hasattr(module, name):
                    return getattr(module, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
