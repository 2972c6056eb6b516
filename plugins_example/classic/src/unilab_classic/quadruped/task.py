"""`quadruped_velocity`: follow velocity commands, from stock terms alone."""

from dataclasses import replace
from pathlib import Path

from unilab_classic.quadruped.robot import FOOT_RADIUS, HEIGHT, SCENE, TROT
from unilab_core import ManagerEnvCfg, ManagerRLEnv, Setup, TaskCfg, mdp, task
from unilab_core.managers import (
    ActionTerm,
    EventTerm,
    ObservationGroup,
    ObservationTerm,
    RewardTerm,
    Term,
    TerminationTerm,
)

ROBOT = {"entity": "robot"}
TRACKING = {**ROBOT, "command": "velocity"}
SWING = {**ROBOT, "feet": "*_foot", "gait": "trot", "standing": FOOT_RADIUS, "clearance": 0.07}
RANGES = {"forward": (-1, 1), "sideways": (-0.5, 0.5), "yaw": (-1, 1)}

ACTOR = {
    "lin_vel": ObservationTerm(mdp.root_lin_vel_b, ROBOT, noise=0.1),
    "ang_vel": ObservationTerm(mdp.root_ang_vel_b, ROBOT, noise=0.2),
    "gravity": ObservationTerm(mdp.gravity_b, ROBOT, noise=0.05),
    "joint_pos": ObservationTerm(mdp.joint_pos, ROBOT, noise=0.01),
    "joint_vel": ObservationTerm(mdp.joint_vel, ROBOT, noise=1.5),
    "last_action": ObservationTerm(mdp.last_action),
    "command": ObservationTerm(mdp.command, {"name": "velocity"}),
    "phase": ObservationTerm(mdp.command, {"name": "trot"}),
}
PRIVILEGED = {
    "true_lin_vel": ObservationTerm(mdp.root_lin_vel_b, ROBOT),
    "true_ang_vel": ObservationTerm(mdp.root_ang_vel_b, ROBOT),
    "height": ObservationTerm(mdp.root_height, ROBOT),
    "contacts": ObservationTerm(mdp.in_contact, {"sensor": "feet"}),
}
CFG = ManagerEnvCfg(
    scene=SCENE,
    substeps=4,
    episode_seconds=20,
    commands={
        "velocity": Term(mdp.VelocityCommand, {**RANGES, "hold_seconds": (4, 8)}),
        "trot": Term(mdp.Gait, {"period": 0.44, "offsets": TROT}),
    },
    actions={
        "joints": ActionTerm(mdp.JointPositionAction, {**ROBOT, "scale": [0.45, 0.55, 0.55] * 4})
    },
    observations={
        "actor": ObservationGroup(ACTOR),
        "critic": ObservationGroup(PRIVILEGED, extends="actor"),
    },
    events={
        "pose": EventTerm(mdp.reset_joints, {**ROBOT, "pos": (-0.1, 0.1)}),
        "friction": EventTerm(
            mdp.randomize_friction, {**ROBOT, "friction": (0.5, 1.25)}, "startup"
        ),
        "mass": EventTerm(mdp.randomize_mass, {**ROBOT, "scale": (0.8, 1.2)}, "startup"),
        "push": EventTerm(mdp.push, {**ROBOT, "x": (-0.5, 0.5), "y": (-0.5, 0.5)}, (5, 10)),
    },
    terminations={
        "fell": TerminationTerm(mdp.any_contact, {"sensor": "trunk"}),
        "tipped": TerminationTerm(mdp.tipped_over, {**ROBOT, "angle": 1.0}),
    },
    rewards={
        "alive": RewardTerm(mdp.alive, weight=8),
        # Or else a fall is the cheapest way out of a stumble's penalties.
        "fall": RewardTerm(mdp.terminated, weight=-600),
        "knees": RewardTerm(mdp.contact_count, {"sensor": "thighs"}, weight=-2),
        "lin_vel": RewardTerm(mdp.track_lin_vel, {**TRACKING, "std": 0.3}, weight=4),
        "yaw_rate": RewardTerm(mdp.track_yaw_rate, TRACKING, weight=1.5),
        "lin_vel_error": RewardTerm(mdp.lin_vel_error, TRACKING, weight=-4),
        "yaw_rate_error": RewardTerm(mdp.yaw_rate_error, TRACKING, weight=-1.5),
        "in_step": RewardTerm(mdp.feet_in_step, {"sensor": "feet", "gait": "trot"}, weight=5),
        "swing": RewardTerm(mdp.feet_height_error, SWING, weight=-6),
        "height": RewardTerm(mdp.height_error, {**ROBOT, "height": HEIGHT}, weight=-10),
        "tilt": RewardTerm(mdp.tilt, ROBOT, weight=-40),
        "posture": RewardTerm(mdp.joint_deviation, {**ROBOT, "joints": "*_hip"}, weight=-1),
        "action_rate": RewardTerm(mdp.action_rate, weight=-0.1),
    },
    metrics=mdp.velocity_metrics("robot", "velocity"),
)
WIDENING = {
    "ranges": Term(mdp.widen_command, {"command": "velocity", "start": 0.5, "steps": 200_000})
}
# Harder pushes while training, because recovery is learned only from stumbles that replay holds.
SHOVES = {"push": EventTerm(mdp.push, {**ROBOT, "x": (-1, 1), "y": (-1, 1)}, (2, 5))}
TRAINING = replace(CFG, curricula=WIDENING, events={**CFG.events, **SHOVES})


@task(presets=Path(__file__).with_name("presets"))
def quadruped_velocity(setup: Setup[TaskCfg]) -> ManagerRLEnv:
    return ManagerRLEnv(TRAINING if setup.env.mode == "train" else CFG, setup.env, setup.seed)
