"""Stock terms.

In `params`, give entities, their parts, sensors and commands by name: they become handles when the
term is bound. A direct call takes either. A command may be of any class that has the attributes
which the term reads.
"""

from unilab_core.mdp.actions import JointEffortAction, JointPositionAction, JointVelocityAction
from unilab_core.mdp.actuator_actions import ActuatorAction
from unilab_core.mdp.commands import VelocityCommand, widen_command
from unilab_core.mdp.contacts import AirTime, any_contact, contact_count, in_contact
from unilab_core.mdp.differential_ik import joint_step
from unilab_core.mdp.end_effector import EndEffectorPoseAction
from unilab_core.mdp.events import (
    draw_variant,
    push,
    randomize_friction,
    randomize_gains,
    randomize_mass,
    reset_joints,
    reset_root,
    reset_to_keyframe,
)
from unilab_core.mdp.gaits import Gait, feet_height_error, feet_in_step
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
from unilab_core.mdp.playhead import Playhead
from unilab_core.mdp.randomization import (
    randomize_armature,
    randomize_com,
    randomize_damping,
    randomize_encoder_bias,
    randomize_field,
    randomize_friction_loss,
    randomize_inertia,
    randomize_motor_strength,
)
from unilab_core.mdp.rays import depth, depth_points, height_above_terrain, height_scan, scan_points
from unilab_core.mdp.relative_actions import RelativeJointPositionAction
from unilab_core.mdp.rewards import (
    action_rate,
    action_size,
    alive,
    height_error,
    joint_deviation,
    joint_speed,
    lin_vel_error,
    terminated,
    tilt,
    track_lin_vel,
    track_yaw_rate,
    yaw_rate_error,
)
from unilab_core.mdp.sensing import effort_size, joint_effort, sensor
from unilab_core.mdp.terminations import below_height, joint_beyond, tipped_over
from unilab_core.mdp.terrain_levels import TerrainLevels
from unilab_core.mdp.velocity_scores import velocity_metrics

__all__ = [
    "ActuatorAction",
    "AirTime",
    "EndEffectorPoseAction",
    "Gait",
    "JointEffortAction",
    "JointPositionAction",
    "JointVelocityAction",
    "Playhead",
    "RelativeJointPositionAction",
    "TerrainLevels",
    "VelocityCommand",
    "action_rate",
    "action_size",
    "alive",
    "any_contact",
    "below_height",
    "command",
    "contact_count",
    "depth",
    "depth_points",
    "draw_variant",
    "effort_size",
    "feet_height_error",
    "feet_in_step",
    "gravity_b",
    "height_above_terrain",
    "height_error",
    "height_scan",
    "in_contact",
    "joint_beyond",
    "joint_deviation",
    "joint_effort",
    "joint_pos",
    "joint_speed",
    "joint_step",
    "joint_vel",
    "last_action",
    "lin_vel_error",
    "push",
    "randomize_armature",
    "randomize_com",
    "randomize_damping",
    "randomize_encoder_bias",
    "randomize_field",
    "randomize_friction",
    "randomize_friction_loss",
    "randomize_gains",
    "randomize_inertia",
    "randomize_mass",
    "randomize_motor_strength",
    "reset_joints",
    "reset_root",
    "reset_to_keyframe",
    "root_ang_vel_b",
    "root_height",
    "root_lin_vel_b",
    "scan_points",
    "sensor",
    "terminated",
    "tilt",
    "tipped_over",
    "track_lin_vel",
    "track_yaw_rate",
    "velocity_metrics",
    "widen_command",
    "yaw_rate_error",
]
