"""Observation terms. `_b` is the frame of the entity's free root."""

import torch
from torch import Tensor

from unilab_core.managers import ManagerRuntime
from unilab_core.sim.cfg import Names


def joint_pos(runtime: ManagerRuntime, entity: str, joints: Names = None) -> Tensor:
    """Distance from the default position in rad or m, (num_envs, joints)."""
    chosen = runtime.scene[entity].joints(joints)
    return chosen.pos - chosen.default_pos


def joint_vel(runtime: ManagerRuntime, entity: str, joints: Names = None) -> Tensor:
    """rad/s or m/s, (num_envs, joints)."""
    return runtime.scene[entity].joints(joints).vel


def root_height(runtime: ManagerRuntime, entity: str) -> Tensor:
    """Metres above z = 0, (num_envs,)."""
    return runtime.scene[entity].root.pos_w[:, 2]


def root_lin_vel_b(runtime: ManagerRuntime, entity: str) -> Tensor:
    """m/s, (num_envs, 3)."""
    return runtime.scene[entity].root.lin_vel_b


def root_ang_vel_b(runtime: ManagerRuntime, entity: str) -> Tensor:
    """rad/s, (num_envs, 3)."""
    return runtime.scene[entity].root.ang_vel_b


def gravity_b(runtime: ManagerRuntime, entity: str) -> Tensor:
    """The unit vector that points down, (num_envs, 3)."""
    w, x, y, z = runtime.scene[entity].root.quat_w.unbind(1)
    return torch.stack([2 * (w * y - x * z), -2 * (w * x + y * z), 2 * (x * x + y * y) - 1], 1)


def last_action(runtime: ManagerRuntime) -> Tensor:
    return runtime.actions.current


def command(runtime: ManagerRuntime, name: str) -> Tensor:
    """The `value` of the named command."""
    return runtime.commands[name].value
