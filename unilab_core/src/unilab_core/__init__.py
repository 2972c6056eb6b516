"""UniLab's environment kernel. Each name is imported on first use, so this import is instant."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from unilab_core.config.migrations import Migration
    from unilab_core.config.models import Config, EnvCfg, SelectionRule, Setup, TaskCfg
    from unilab_core.envs.base import ArrayEnvState, ArrayRLEnv
    from unilab_core.envs.direct import DirectRLEnv, DirectRLEnvCfg
    from unilab_core.envs.manager_based import ManagerBasedEnv, ManagerRLEnv
    from unilab_core.errors import UserError
    from unilab_core.hookspecs import hookimpl
    from unilab_core.managers.cfg import ManagerEnvCfg
    from unilab_core.managers.context import TermContext
    from unilab_core.sim.app import SimApp
    from unilab_core.tasks import make, task
else:
    from unilab_core._lazy import lazy_exports

    __getattr__ = lazy_exports(__name__, __file__)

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
    "Migration",
    "SelectionRule",
    "Setup",
    "SimApp",
    "TaskCfg",
    "TermContext",
    "UserError",
    "hookimpl",
    "make",
    "task",
]
