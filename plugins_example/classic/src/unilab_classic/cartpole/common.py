"""What the cart-pole's tasks share. `pos` and `vel` are the slider's, then the hinge's."""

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
"""Newtons on the cart, at an action of ±1."""
START_SPREAD = (-0.1, 0.1)
"""Around hanging at rest in the middle: m, rad, m/s and rad/s."""
UP_ANGLE, UP_STEPS = 0.2, round(2.0 / (SIM.dt * SUBSTEPS))
"""An episode succeeds if the pole is within this many radians for its last two seconds."""


def pole_direction(pos: Tensor) -> Tensor:
    """The sine and cosine of the pole's angle from upright, (num_envs, 2)."""
    return torch.stack([pos[:, 1].sin(), pos[:, 1].cos()], 1)


def balance(pos: Tensor, vel: Tensor) -> Tensor:
    """1 with the pole upright and still over the middle of the rail; 0 with it hanging."""
    upright = (1 + pos[:, 1].cos()) / 2
    centred = (1 + (-pos[:, 0].square()).exp()) / 2
    still = (1 + (-0.1 * vel[:, 1].square()).exp()) / 2
    return upright * centred * still


def count_steps_up(steps_up: Tensor, pos: Tensor) -> Tensor:
    """For how many steps in a row the pole has now been up."""
    return (steps_up + 1) * (pos[:, 1].cos() > math.cos(UP_ANGLE))
