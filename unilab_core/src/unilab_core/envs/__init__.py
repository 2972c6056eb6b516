"""Adapters to and from Gymnasium and rsl-rl-lib, and what a custom environment returns."""

from unilab_core.envs.adapters import FromGymnasium, GymnasiumEnv, GymnasiumVectorEnv, RslRlVecEnv
from unilab_core.envs.base import StepOutcome
from unilab_core.envs.deployment import export_metadata

__all__ = [
    "FromGymnasium",
    "GymnasiumEnv",
    "GymnasiumVectorEnv",
    "RslRlVecEnv",
    "StepOutcome",
    "export_metadata",
]
