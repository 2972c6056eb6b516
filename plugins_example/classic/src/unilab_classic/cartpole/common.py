"""The scene, constants and formulas that the cart-pole tasks share.

`pos` and `vel` are the joint positions and velocities, slider first, (num_envs, 2).
"""

import math
from pathlib import Path

import torch
from torch import Tensor

from unilab_core.sim import EntityCfg, SceneCfg, SimCfg

PRESETS = Path(__file__).with_name("presets")
MODEL = Path(__file__).with_name("cartpole.xml")
SCENE = SceneCfg({"cartpole": EntityCfg(MODEL, joint_pos={"hinge": math.pi})})
SIM, SUBSTEPS, EPISODE_SECONDS = SimCfg(dt=0.01), 5, 10.0
MAX_FORCE = 10.0
"""The force on the cart at an action of ±1, in N."""
RESET_NOISE = (-0.1, 0.1)
"""The range of the initial state around hanging at rest, in m, rad, m/s and rad/s."""
UP_ANGLE, UP_STEPS = 0.2, round(2.0 / (SIM.dt * SUBSTEPS))
"""An episode succeeds if the pole is within `UP_ANGLE` rad of upright for its last 2 s."""


def pole_direction(pos: Tensor) -> Tensor:
    """Return the sine and cosine of the pole's angle from upright, (num_envs, 2)."""
    return torch.stack([pos[:, 1].sin(), pos[:, 1].cos()], 1)


def balance(pos: Tensor, vel: Tensor) -> Tensor:
    """Return 1 for a still, upright pole over the middle of the rail, and 0 for a hanging one."""
    upright = (1 + pos[:, 1].cos()) / 2
    centered = (1 + (-pos[:, 0].square()).exp()) / 2
    still = (1 + (-0.1 * vel[:, 1].square()).exp()) / 2
    return upright * centered * still


def count_steps_up(steps_up: Tensor, pos: Tensor) -> Tensor:
    """Return the updated count of consecutive steps with the pole upright, (num_envs,)."""
    return (steps_up + 1) * (pos[:, 1].cos() > math.cos(UP_ANGLE))
