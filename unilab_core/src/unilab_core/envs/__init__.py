"""The environment classes."""

from unilab_core.envs.array_rl import ArrayEnvState, ArrayRLEnv, StepOutcome
from unilab_core.envs.manager_rl import ManagerRLEnv

__all__ = ["ArrayEnvState", "ArrayRLEnv", "ManagerRLEnv", "StepOutcome"]
