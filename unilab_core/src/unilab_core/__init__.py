"""UniLab's environment kernel. Importing it loads no simulator; each name loads on first use."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from unilab_core.config.migrations import Migration
    from unilab_core.config.models import Config, EnvCfg, SelectionRule, Setup, TaskCfg
    from unilab_core.contracts.environment import ArrayEnvState
    from unilab_core.envs.array_rl import ArrayRLEnv
    from unilab_core.envs.direct_rl import DirectRLEnv, DirectRLEnvCfg
    from unilab_core.envs.manager_based import ManagerBasedEnv
    from unilab_core.envs.manager_rl import ManagerRLEnv
    from unilab_core.errors import UserError
    from unilab_core.hookspecs import hookimpl
    from unilab_core.managers.cfg import ManagerEnvCfg
    from unilab_core.managers.context import TermContext
    from unilab_core.sim.app import SimApp
    from unilab_core.tasks import make, task
else:
    from unilab_core.lazy import lazy_exports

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
