"""The environment classes, and the bridges to Gymnasium and to rsl-rl-lib."""

from unilab_core.contracts.environment import ArrayEnvState, StepOutcome
from unilab_core.envs.array_rl import ArrayRLEnv
from unilab_core.envs.base import BatchedEnv
from unilab_core.envs.direct_rl import DirectRLEnv, DirectRLEnvCfg
from unilab_core.envs.from_gymnasium import FromGymnasium
from unilab_core.envs.manager_based import ManagerBasedEnv
from unilab_core.envs.manager_rl import ManagerRLEnv
from unilab_core.envs.to_gymnasium import GymnasiumEnv, GymnasiumVectorEnv
from unilab_core.envs.to_rsl_rl import RslRlVecEnv

__all__ = [
    "ArrayEnvState",
    "ArrayRLEnv",
    "BatchedEnv",
    "DirectRLEnv",
    "DirectRLEnvCfg",
    "FromGymnasium",
    "GymnasiumEnv",
    "GymnasiumVectorEnv",
    "ManagerBasedEnv",
    "ManagerRLEnv",
    "RslRlVecEnv",
    "StepOutcome",
]
