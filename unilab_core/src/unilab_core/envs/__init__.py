"""Adapters to and from Gymnasium and rsl-rl-lib, and what a custom environment returns."""

from unilab_core.contracts.environment import StepOutcome
from unilab_core.envs.deployment import export_metadata
from unilab_core.envs.from_gymnasium import FromGymnasium
from unilab_core.envs.to_gymnasium import GymnasiumEnv, GymnasiumVectorEnv
from unilab_core.envs.to_rsl_rl import RslRlVecEnv

__all__ = [
    "FromGymnasium",
    "GymnasiumEnv",
    "GymnasiumVectorEnv",
    "RslRlVecEnv",
    "StepOutcome",
    "export_metadata",
]
