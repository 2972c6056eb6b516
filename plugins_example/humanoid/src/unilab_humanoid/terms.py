"""The task's MDP terms: observations, rewards, terminations and metrics.

Each compares the robot with the reference. `MotionCommand` explains the goal and the anchored goal.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from unilab_core import TermContext
from unilab_core.managers import Stateful, measured
from unilab_core.spatial import quat_angle, quat_inv, quat_mul, quat_to_rotvec, rotate_inv
from unilab_humanoid.commands import MotionCommand

_PENDULUM_SECONDS = 0.27
"""The time constant of an inverted pendulum that is 0.7 m long."""
_SUPPORT_HEIGHT = 0.1
"""A hand or foot that is this many metres higher than another gives 1/e as much support."""


# Observations


class Clock(Stateful):
    """The sines and then the cosines of the frame's phase in each of `periods`, in frames.

    Like poses may need unlike actions, as just before a jump. This tells the frames apart.
    """

    def __init__(
        self, runtime: TermContext, command: MotionCommand, periods: Sequence[float]
    ) -> None:
        self._command = command
        self._rates = 2 * torch.pi / torch.tensor(periods, device=runtime.device)

    def __call__(self) -> Tensor:
        angles = self._command.frame[:, None] * self._rates
        return torch.cat([angles.sin(), angles.cos()], 1)


@measured(units="rad or m")
def goal_joint_pos(runtime: TermContext, command: MotionCommand) -> Tensor:
    """Return the goal's positions of the controlled joints."""
    return command.reference.joint_pos[command.goal][:, command.controlled]


@measured(units="rad/s or m/s")
def goal_joint_vel(runtime: TermContext, command: MotionCommand) -> Tensor:
    """Return the goal's velocities of the controlled joints."""
    return command.reference.joint_vel[command.goal][:, command.controlled]


@measured(units="m/s, then rad/s")
def goal_root_vel(runtime: TermContext, command: MotionCommand) -> Tensor:
    """Return the goal's linear and angular root velocity in its own frame, (num_envs, 2, 3)."""
    reference, goal = command.reference, command.goal
    return rotate_inv(reference.root_quat[goal, None], reference.root_vel[goal].view(-1, 2, 3))


@measured(units="rad or m")
def joint_pos_error(runtime: TermContext, command: MotionCommand) -> Tensor:
    """Return the encoder readings minus the current frame's joint positions."""
    joints = command.joints
    errors = joints.to_encoder(joints.pos) - command.reference.joint_pos[command.frame]
    return errors[:, command.controlled]


@measured(units="rad/s or m/s")
def joint_vel_error(runtime: TermContext, command: MotionCommand) -> Tensor:
    """Return the joint velocities minus the current frame's."""
    return (command.joints.vel - command.reference.joint_vel[command.frame])[:, command.controlled]


@measured("root", "rad/s")
def root_ang_vel_error_b(runtime: TermContext, command: MotionCommand) -> Tensor:
    """Return the gyro's reading minus what it would read in the current frame."""
    reference, frame = command.reference, command.frame
    target = rotate_inv(reference.root_quat[frame], reference.root_vel[frame][:, 3:])
    return command.root.ang_vel_b - target


@measured("root", "m/s")
def root_lin_vel_error_b(runtime: TermContext, command: MotionCommand) -> Tensor:
    """Return the root's linear velocity minus the current frame's."""
    root, target = command.root, command.reference.root_vel[command.frame][:, :3]
    return rotate_inv(root.quat_w, root.lin_vel_w - target)


@measured("root", "rad")
def root_orientation_error_b(runtime: TermContext, command: MotionCommand) -> Tensor:
    """Return the rotation vector from the root's orientation to the current frame's."""
    target = command.reference.root_quat[command.frame]
    return quat_to_rotvec(quat_mul(quat_inv(command.root.quat_w), target))


@measured("root", "m")
def root_pos_error_b(runtime: TermContext, command: MotionCommand) -> Tensor:
    """Return the vector from the root to its position in the current frame."""
    root = command.root
    return rotate_inv(root.quat_w, command.reference.root_pos[command.frame] - root.pos_w)


@measured("root", "m")
def extremity_pos_errors_b(runtime: TermContext, command: MotionCommand) -> Tensor:
    """Return the vector from each hand and foot to its anchored goal, (num_envs, bodies, 3)."""
    errors = (command.anchored_goal_pos() - command.bodies.pos_w)[:, command.extremities]
    return rotate_inv(command.root.quat_w[:, None], errors)


@measured("root", "m")
def capture_point_error_b(runtime: TermContext, command: MotionCommand) -> Tensor:
    """Return `capture_point_error_w` in the root's frame, (num_envs, 3)."""
    return rotate_inv(command.root.quat_w, pad(capture_point_error_w(command), (0, 1)))


# Rewards, each of which is 1 at zero error and falls towards 0


def track_anchor_pos(runtime: TermContext, command: MotionCommand, std: float) -> Tensor:
    """Reward the anchor's position in the world frame. `std` is in metres."""
    return _gaussian(_global_pos_errors(command)[:, command.anchor, None].norm(dim=-1), std)


def track_anchor_orientation(runtime: TermContext, command: MotionCommand, std: float) -> Tensor:
    """Reward the anchor's orientation in the world frame. `std` is in radians."""
    return _gaussian(quat_angle(*_anchor_quats(command))[:, None], std)


def track_body_pos(runtime: TermContext, command: MotionCommand, std: float) -> Tensor:
    """Reward the tracked bodies' positions in the anchored goal. `std` is in metres."""
    return _gaussian(_relative_distances(command), std)


def track_body_orientation(runtime: TermContext, command: MotionCommand, std: float) -> Tensor:
    """Reward the tracked bodies' orientations in the anchored goal. `std` is in radians."""
    angles = quat_angle(command.anchored_goal_quat(), command.bodies.quat_w)
    return _gaussian(angles[:, command.tracked], std)


def track_body_lin_vel(runtime: TermContext, command: MotionCommand, std: float) -> Tensor:
    """Reward the tracked bodies' linear velocities in the world frame. `std` is in m/s."""
    return _gaussian(_velocity_errors(command)[..., :3].norm(dim=-1), std)


def track_body_ang_vel(runtime: TermContext, command: MotionCommand, std: float) -> Tensor:
    """Reward the tracked bodies' angular velocities in the world frame. `std` is in rad/s."""
    return _gaussian(_velocity_errors(command)[..., 3:].norm(dim=-1), std)


def track_capture_point(runtime: TermContext, command: MotionCommand, std: float) -> Tensor:
    """Reward balance, as exp(−|capture point error| / `std`). `std` is in metres."""
    return torch.exp(-capture_point_error_w(command).norm(dim=-1) / std)


# Terminations


def bad_anchor_height(runtime: TermContext, command: MotionCommand, metres: float) -> Tensor:
    """Return whether the anchor is more than `metres` above or below its goal."""
    return _global_pos_errors(command)[:, command.anchor, 2].abs() > metres


def bad_anchor_tilt(runtime: TermContext, command: MotionCommand, difference: float) -> Tensor:
    """Return whether the cosine of the anchor's tilt is more than `difference` from its goal's."""
    target, actual = (1 - 2 * quat[:, 1:3].square().sum(1) for quat in _anchor_quats(command))
    return (target - actual).abs() > difference


def bad_anchor_orientation(runtime: TermContext, command: MotionCommand, radians: float) -> Tensor:
    """Return whether the anchor is rotated more than `radians` from its goal."""
    return quat_angle(*_anchor_quats(command)) > radians


def bad_extremity_height(runtime: TermContext, command: MotionCommand, metres: float) -> Tensor:
    """Return whether a hand or foot is more than `metres` above or below its goal."""
    return (_global_pos_errors(command)[:, command.extremities, 2].abs() > metres).any(1)


def bad_capture_point(runtime: TermContext, command: MotionCommand, metres: float) -> Tensor:
    """Return whether the capture point is more than `metres` from its goal."""
    return capture_point_error_w(command).norm(dim=-1) > metres


def motion_finished(runtime: TermContext, command: MotionCommand) -> Tensor:
    """Return whether this step reached the last frame."""
    return command.goal == command.last_frame


# Metrics


def success(runtime: TermContext, command: MotionCommand) -> Tensor:
    """Return whether the motion was finished without a failure."""
    return motion_finished(runtime, command) & ~runtime.terminations.terminated


def progress(runtime: TermContext, command: MotionCommand) -> Tensor:
    """Return the fraction of the motion that has been played."""
    return command.goal / command.last_frame


def global_error_cm(runtime: TermContext, command: MotionCommand) -> Tensor:
    """Return the tracked bodies' mean distance from the goal, in the world frame."""
    return 100 * _global_pos_errors(command)[:, command.tracked].norm(dim=-1).mean(1)


def relative_error_cm(runtime: TermContext, command: MotionCommand) -> Tensor:
    """Return the tracked bodies' mean distance from the anchored goal."""
    return 100 * _relative_distances(command).mean(1)


# Errors that several terms share


def capture_point_error_w(command: MotionCommand) -> Tensor:
    """Return the capture point's offset from its goal over the supports, in metres, (num_envs, 2).

    The capture point is where a foot would have to be for the body to come to rest. It moves as
    soon as a foot pushes, while the pose shows the same mistake only half a second later.
    """
    goal_pos = command.anchored_goal_pos()
    errors = (command.bodies.pos_w - goal_pos)[..., :2]
    projected = errors[:, command.tracked] + _PENDULUM_SECONDS * _velocity_errors(command)[..., :2]
    support_weights = (-goal_pos[:, command.extremities, 2:] / _SUPPORT_HEIGHT).softmax(1)
    return projected.mean(1) - (support_weights * errors[:, command.extremities]).sum(1)


def _gaussian(errors: Tensor, std: float) -> Tensor:
    """Return exp(−mean squared error / std²), from errors of shape (num_envs, bodies)."""
    return torch.exp(-errors.square().mean(1) / std**2)


def _global_pos_errors(command: MotionCommand) -> Tensor:
    return command.bodies.pos_w - command.reference.body_pos[command.goal]


def _relative_distances(command: MotionCommand) -> Tensor:
    return (command.bodies.pos_w - command.anchored_goal_pos())[:, command.tracked].norm(dim=-1)


def _anchor_quats(command: MotionCommand) -> tuple[Tensor, Tensor]:
    """Return the anchor's goal and actual orientations, each (num_envs, 4)."""
    goal_quat = command.reference.body_quat[command.goal]
    return goal_quat[:, command.anchor], command.bodies.quat_w[:, command.anchor]


def _velocity_errors(command: MotionCommand) -> Tensor:
    errors = command.bodies.com_vel_w - command.reference.body_vel[command.goal]
    return errors[:, command.tracked]
