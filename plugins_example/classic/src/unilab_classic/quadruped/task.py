"""`quadruped_velocity`: a whole locomotion task on one page, from stock terms alone.

Its actor observes the base's linear velocity, which a real robot cannot measure. For a policy to
deploy, for another robot or for rough terrain, use `legged_velocity`.
"""

from pathlib import Path

from unilab_classic.legged.quadruped_model import FOOT_RADIUS
from unilab_classic.legged.robot import ROBOTS, TROT_SECONDS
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
from unilab_core.sim import ContactSensorCfg, EntityCfg, SceneCfg

GROUND = '<mujoco><worldbody><geom type="plane" size="0 0 1"/></worldbody></mujoco>'
ROBOT = {"entity": "robot"}
TRACKING = {**ROBOT, "command": "velocity"}
SWING = {**ROBOT, "feet": "*_foot", "gait": "trot", "standing": FOOT_RADIUS, "clearance": 0.07}
COMMAND = {"forward": (-1, 1), "sideways": (-0.5, 0.5), "yaw": (-1, 1), "hold_seconds": (4, 8)}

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


@task(presets=Path(__file__).with_name("presets"))
def quadruped_velocity(setup: Setup[TaskCfg]) -> ManagerRLEnv:
    return ManagerRLEnv(env_cfg(training=setup.env.mode == "train"), setup.env, setup.seed)


def env_cfg(training: bool) -> ManagerEnvCfg:
    robot, model = ROBOTS.load("quadruped", None)
    # Training pushes harder, since recovery is learned only from stumbles in the replay buffer.
    push, interval = ((-1, 1), (2, 5)) if training else ((-0.5, 0.5), (5, 10))
    widen = Term(mdp.widen_command, {"command": "velocity", "start": 0.5, "steps": 200_000})
    return ManagerEnvCfg(
        scene=SceneCfg(
            entities={"ground": EntityCfg(GROUND), "robot": robot.entity(model)},
            sensors={
                "feet": ContactSensorCfg("robot", "*_foot"),
                "thighs": ContactSensorCfg("robot", "*_thigh"),
                "trunk": ContactSensorCfg("robot", "trunk"),
            },
        ),
        substeps=4,
        episode_seconds=20,
        commands={
            "velocity": Term(mdp.VelocityCommand, COMMAND),
            "trot": Term(mdp.Gait, {"period": TROT_SECONDS, "offsets": (0.0, 0.5, 0.5, 0.0)}),
        },
        actions={
            "joints": ActionTerm(
                mdp.JointPositionAction, {**ROBOT, "scale": [0.45, 0.55, 0.55] * 4}
            )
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
            "push": EventTerm(mdp.push, {**ROBOT, "x": push, "y": push}, interval),
        },
        terminations={
            "fell": TerminationTerm(mdp.any_contact, {"sensor": "trunk"}),
            "tipped": TerminationTerm(mdp.tipped_over, {**ROBOT, "angle": 1.0}),
        },
        rewards={
            "alive": RewardTerm(mdp.alive, weight=8),
            # Without this, falling would be the cheapest way to escape a stumble's penalties.
            "fall": RewardTerm(mdp.terminated, weight=-600),
            "knees": RewardTerm(mdp.contact_count, {"sensor": "thighs"}, weight=-2),
            "lin_vel": RewardTerm(mdp.track_lin_vel, {**TRACKING, "std": 0.3}, weight=4),
            "yaw_rate": RewardTerm(mdp.track_yaw_rate, TRACKING, weight=1.5),
            "lin_vel_error": RewardTerm(mdp.lin_vel_error, TRACKING, weight=-4),
            "yaw_rate_error": RewardTerm(mdp.yaw_rate_error, TRACKING, weight=-1.5),
            "in_step": RewardTerm(mdp.feet_in_step, {"sensor": "feet", "gait": "trot"}, weight=5),
            "swing": RewardTerm(mdp.feet_height_error, SWING, weight=-6),
            "height": RewardTerm(mdp.height_error, {**ROBOT, "height": robot.height}, weight=-10),
            "tilt": RewardTerm(mdp.tilt, ROBOT, weight=-40),
            "posture": RewardTerm(mdp.joint_deviation, {**ROBOT, "joints": "*_hip"}, weight=-1),
            "action_rate": RewardTerm(mdp.action_rate, weight=-0.1),
        },
        metrics=mdp.velocity_metrics("robot", "velocity"),
        curricula={"ranges": widen} if training else {},
    )
