"""Reward terms. Each returns (num_envs,); costs are positive and take a negative weight."""

from torch import Tensor

from unilab_core.managers import ManagerRuntime
from unilab_core.managers.checks import Divisor
from unilab_core.mdp.observations import gravity_b, joint_pos, joint_vel, root_height
from unilab_core.sim.cfg import Names


def terminated(runtime: ManagerRuntime) -> Tensor:
    """1 in the step in which an episode fails; 0 otherwise, time-outs included."""
    return runtime.terminations.terminated.float()


def alive(runtime: ManagerRuntime) -> Tensor:
    return 1 - terminated(runtime)


def action_size(runtime: ManagerRuntime) -> Tensor:
    return runtime.actions.current.square().sum(1)


def action_rate(runtime: ManagerRuntime) -> Tensor:
    return (runtime.actions.current - runtime.actions.previous).square().sum(1)


def joint_deviation(runtime: ManagerRuntime, entity: str, joints: Names = None) -> Tensor:
    """The summed squares of the distances from the default positions."""
    return joint_pos(runtime, entity, joints).square().sum(1)


def joint_speed(runtime: ManagerRuntime, entity: str, joints: Names = None) -> Tensor:
    """The summed squares of the velocities."""
    return joint_vel(runtime, entity, joints).square().sum(1)


def tilt(runtime: ManagerRuntime, entity: str) -> Tensor:
    """The squared sine of the root's angle from upright."""
    return gravity_b(runtime, entity)[:, :2].square().sum(1)


def height_error(runtime: ManagerRuntime, entity: str, height: float) -> Tensor:
    """How far the root is from `height`, in metres."""
    return (root_height(runtime, entity) - height).abs()


def lin_vel_error(runtime: ManagerRuntime, entity: str, command: str) -> Tensor:
    """How far the root's forward and sideways velocity is from the command's, in m/s."""
    error = runtime.scene[entity].root.lin_vel_b[:, :2] - runtime.commands[command].value[:, :2]
    return error.norm(dim=1)


def yaw_rate_error(runtime: ManagerRuntime, entity: str, command: str) -> Tensor:
    """How far the root's rate of turn is from the command's, in rad/s."""
    return (
        runtime.scene[entity].root.ang_vel_b[:, 2] - runtime.commands[command].value[:, 2]
    ).abs()


def track_lin_vel(runtime: ManagerRuntime, entity: str, command: str, std: Divisor = 0.5) -> Tensor:
    """exp(−(`lin_vel_error` / std)²)."""
    return (-(lin_vel_error(runtime, entity, command) / std).square()).exp()


def track_yaw_rate(
    runtime: ManagerRuntime, entity: str, command: str, std: Divisor = 0.5
) -> Tensor:
    """exp(−(`yaw_rate_error` / std)²)."""
    return (-(yaw_rate_error(runtime, entity, command) / std).square()).exp()
