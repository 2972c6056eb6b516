"""Stock terms. `entity` and `sensor` parameters are names in the scene."""

from unilab_core.mdp.actions import JointEffortAction, JointPositionAction, JointVelocityAction
from unilab_core.mdp.commands import VelocityCommand
from unilab_core.mdp.contacts import AirTime, any_contact, contact_count, in_contact
from unilab_core.mdp.events import (
    push,
    randomize_friction,
    randomize_gains,
    randomize_mass,
    reset_joints,
    reset_root,
)
from unilab_core.mdp.observations import (
    command,
    gravity_b,
    joint_pos,
    joint_vel,
    last_action,
    root_ang_vel_b,
    root_height,
    root_lin_vel_b,
)
from unilab_core.mdp.rewards import (
    action_rate,
    action_size,
    alive,
    joint_deviation,
    joint_speed,
    terminated,
    tilt,
    track_lin_vel,
    track_yaw_rate,
)
from unilab_core.mdp.terminations import below_height, joint_beyond, tipped_over

__all__ = [
    "AirTime",
    "JointEffortAction",
    "JointPositionAction",
    "JointVelocityAction",
    "VelocityCommand",
    "action_rate",
    "action_size",
    "alive",
    "any_contact",
    "below_height",
    "command",
    "contact_count",
    "gravity_b",
    "in_contact",
    "joint_beyond",
    "joint_deviation",
    "joint_pos",
    "joint_speed",
    "joint_vel",
    "last_action",
    "push",
    "randomize_friction",
    "randomize_gains",
    "randomize_mass",
    "reset_joints",
    "reset_root",
    "root_ang_vel_b",
    "root_height",
    "root_lin_vel_b",
    "terminated",
    "tilt",
    "tipped_over",
    "track_lin_vel",
    "track_yaw_rate",
]
