"""Reward terms. Each returns (num_envs,); costs are positive and take a negative weight."""

from torch import Tensor

from unilab_core.managers import ManagerRuntime
from unilab_core.mdp.observations import gravity_b, joint_pos, joint_vel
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


def track_lin_vel(runtime: ManagerRuntime, entity: str, command: str, std: float = 0.5) -> Tensor:
    """exp(−error²/std²) of the root's forward and sideways velocity, with `std` in m/s."""
    error = runtime.scene[entity].root.lin_vel_b[:, :2] - runtime.commands[command].value[:, :2]
    return (error.square().sum(1) / -(std**2)).exp()


def track_yaw_rate(runtime: ManagerRuntime, entity: str, command: str, std: float = 0.5) -> Tensor:
    """exp(−error²/std²) of the root's rate of turn, with `std` in rad/s."""
    error = runtime.scene[entity].root.ang_vel_b[:, 2] - runtime.commands[command].value[:, 2]
    return (error.square() / -(std**2)).exp()
