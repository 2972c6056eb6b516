"""Adapters to and from Gymnasium and rsl-rl-lib, and what an environment's step reports."""

from unilab_core.envs.adapters import FromGymnasium, GymnasiumEnv, GymnasiumVectorEnv, RslRlVecEnv
from unilab_core.envs.base import StepOutcome, reward_shares
from unilab_core.envs.blow_ups import FirstBlowUp
from unilab_core.envs.deployment import export_metadata

__all__ = [
    "FirstBlowUp",
    "FromGymnasium",
    "GymnasiumEnv",
    "GymnasiumVectorEnv",
    "RslRlVecEnv",
    "StepOutcome",
    "export_metadata",
    "reward_shares",
]
