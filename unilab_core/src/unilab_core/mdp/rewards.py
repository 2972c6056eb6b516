"""Reward terms. Each returns (num_envs,); costs are positive and take a negative weight."""

from torch import Tensor

from unilab_core.managers import Command
from unilab_core.managers.checks import Divisor
from unilab_core.managers.context import TermContext
from unilab_core.mdp.observations import gravity_b, joint_pos, joint_vel, root_height
from unilab_core.sim import Entity, Joints, Names


def terminated(runtime: TermContext) -> Tensor:
    """1 in the step in which an episode fails; 0 otherwise, time-outs included."""
    return runtime.terminations.terminated.float()


def alive(runtime: TermContext) -> Tensor:
    """1, except in the step in which an episode fails."""
    return 1 - terminated(runtime)


def action_size(runtime: TermContext) -> Tensor:
    """The summed squares of the action's values."""
    return runtime.actions.current.square().sum(1)


def action_rate(runtime: TermContext) -> Tensor:
    """The summed squares of the action's change since the step before."""
    return (runtime.actions.current - runtime.actions.previous).square().sum(1)


def joint_deviation(
    runtime: TermContext, entity: Entity | str, joints: Joints | Names = None
) -> Tensor:
    """The summed squares of the distances from the default positions."""
    return joint_pos(runtime, entity, joints, biased=False).square().sum(1)


def joint_speed(
    runtime: TermContext, entity: Entity | str, joints: Joints | Names = None
) -> Tensor:
    """The summed squares of the velocities."""
    return joint_vel(runtime, entity, joints).square().sum(1)


def tilt(runtime: TermContext, entity: Entity | str) -> Tensor:
    """The squared sine of the root's angle from upright."""
    return gravity_b(runtime, entity)[:, :2].square().sum(1)


def height_error(runtime: TermContext, entity: Entity | str, height: float) -> Tensor:
    """How far the root is from `height`, in metres."""
    return (root_height(runtime, entity) - height).abs()


def lin_vel_error(runtime: TermContext, entity: Entity | str, command: Command | str) -> Tensor:
    """How far the root's forward and sideways velocity is from the command's, in m/s."""
    error = runtime.scene[entity].root.lin_vel_b[:, :2] - runtime.commands[command].value[:, :2]
    return error.norm(dim=1)


def yaw_rate_error(runtime: TermContext, entity: Entity | str, command: Command | str) -> Tensor:
    """How far the root's rate of turn is from the command's, in rad/s."""
    yaw_rate = runtime.scene[entity].root.ang_vel_b[:, 2]
    return (yaw_rate - runtime.commands[command].value[:, 2]).abs()


def track_lin_vel(
    runtime: TermContext, entity: Entity | str, command: Command | str, std: Divisor = 0.5
) -> Tensor:
    """exp(−(`lin_vel_error` / std)²)."""
    return (-(lin_vel_error(runtime, entity, command) / std).square()).exp()


def track_yaw_rate(
    runtime: TermContext, entity: Entity | str, command: Command | str, std: Divisor = 0.5
) -> Tensor:
    """exp(−(`yaw_rate_error` / std)²)."""
    return (-(yaw_rate_error(runtime, entity, command) / std).square()).exp()
