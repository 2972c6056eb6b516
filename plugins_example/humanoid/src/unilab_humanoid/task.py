"""`motion_tracking`: a humanoid repeats a recorded motion, with what a real robot senses."""

from collections.abc import Callable
from pathlib import Path

from torch import Tensor

from unilab_core import ManagerEnvCfg, ManagerRLEnv, Setup, TermContext, mdp, task
from unilab_core.managers import (
    ActionTerm,
    EventTerm,
    MetricTerm,
    ObservationGroup,
    ObservationTerm,
    RewardTerm,
    Term,
    TerminationTerm,
)
from unilab_humanoid import observations, tracking
from unilab_humanoid.action import ReferenceOffset
from unilab_humanoid.anatomy import FRICTION, SUBSTEPS, Anatomy
from unilab_humanoid.config import TrackingCfg
from unilab_humanoid.playback import Playback, ghost
from unilab_humanoid.reference import Reference

ROBOT = {"entity": "robot"}
# In control steps of 20 ms, drawn for each episode.
LATENCY = (0, 1)
LONGEST_PRACTICE_SECONDS = 10
# The error of each frame after a fall: more than that of any robot that stays up.
FALLEN_CM = 100.0


@task(TrackingCfg, presets=Path(__file__).with_name("presets"))
def motion_tracking(setup: Setup[TrackingCfg]) -> ManagerRLEnv:
    robot, motion = setup.task.load()
    training = setup.env.mode == "train"
    playback = {"anatomy": robot, "reference": Reference.of(motion, robot), "training": training}
    servos = {"scale": list(robot.action_scale.values()), "lag": robot.servo_lag.tolist()}
    cfg = ManagerEnvCfg(
        scene=robot.scene,
        sim=robot.sim,
        substeps=SUBSTEPS,
        episode_seconds=LONGEST_PRACTICE_SECONDS if training else motion.seconds,
        commands={"playback": Term(Playback, playback)},
        actions={"joints": ActionTerm(ReferenceOffset, servos, delay=LATENCY)},
        observations={
            "actor": ObservationGroup(sensed()),
            "critic": ObservationGroup(privileged(), extends="actor"),
        },
        events=randomisation(robot) | pushes(1 if training else setup.task.disturbance),
        terminations={
            "height": TerminationTerm(tracking.anchor_height_lost, {"metres": 0.25}),
            "tilt": TerminationTerm(tracking.anchor_tilt_lost, {"difference": 0.8}),
            "extremity": TerminationTerm(tracking.extremity_height_lost, {"metres": 0.25}),
            **(early_failures() if training else {}),
            "finished": TerminationTerm(tracking.finished, time_out=True),
        },
        rewards=rewards(),
        metrics={
            "success_rate": MetricTerm(tracking.succeeded, reduce="last", if_diverged=0),
            "progress": MetricTerm(tracking.progress, reduce="last"),
            "global_error_cm": error(tracking.global_error_cm, FALLEN_CM + 100 * motion.extent),
            "relative_error_cm": error(tracking.relative_error_cm, FALLEN_CM),
        },
        overlays={"Reference": ghost},
    )
    return ManagerRLEnv(cfg, setup.env, setup.seed)


def error(func: Callable[..., Tensor], fallen: float) -> MetricTerm:
    return MetricTerm(func, if_diverged=fallen, after_failure=fallen)


def sensed() -> dict[str, ObservationTerm]:
    """The reference, an IMU on the root, encoders, and what the controller knows of itself."""
    return {
        "goal_joint_pos": ObservationTerm(observations.goal_joint_pos),
        "goal_joint_vel": ObservationTerm(observations.goal_joint_vel),
        "goal_root_vel": ObservationTerm(observations.goal_root_vel),
        "root_turn": ObservationTerm(observations.root_turn, noise=0.03),
        "gravity": ObservationTerm(mdp.gravity_b, ROBOT, noise=0.03),
        "spin_error": ObservationTerm(observations.spin_error, noise=0.1),
        "joint_error": ObservationTerm(observations.joint_error, noise=0.01),
        "joint_vel_error": ObservationTerm(observations.joint_vel_error, noise=0.5),
        "last_action": ObservationTerm(mdp.last_action),
    }


def privileged() -> dict[str, ObservationTerm]:
    return {
        "speed_error": ObservationTerm(observations.speed_error),
        "root_shift": ObservationTerm(observations.root_shift),
        "extremity_shifts": ObservationTerm(observations.extremity_shifts),
        "balance_error": ObservationTerm(observations.balance_error),
    }


def randomisation(robot: Anatomy) -> dict[str, EventTerm]:
    def at_start_up(randomize: Callable[..., None], **params: object) -> EventTerm:
        return EventTerm(randomize, {**ROBOT, **params}, "startup")

    shift = (-0.025, 0.025)
    friction = (
        randomize_all_friction if "scenery" in robot.scene.entities else mdp.randomize_friction
    )
    return {
        "friction": at_start_up(friction, friction=FRICTION),
        "mass": at_start_up(mdp.randomize_mass, scale=(0.9, 1.1)),
        "com": at_start_up(mdp.randomize_com, x=shift, y=shift, z=shift, bodies=robot.anchor),
        "strength": at_start_up(mdp.randomize_motor_strength, scale=(0.9, 1.1)),
        "encoders": at_start_up(mdp.randomize_encoder_bias, bias=(-0.01, 0.01)),
    }


def randomize_all_friction(
    runtime: TermContext, mask: Tensor, entity: str, friction: tuple[float, float]
) -> None:
    """One draw for the robot and the scenery, since a contact takes the larger of the two."""
    drawn = runtime.uniform(*friction, 1)
    for name in (entity, "scenery"):
        runtime.scene[name].geoms().set_friction(drawn, mask)


def pushes(strength: float) -> dict[str, EventTerm]:
    speed, spin = (-0.3 * strength, 0.3 * strength), (-0.5 * strength, 0.5 * strength)
    push = EventTerm(mdp.push, {**ROBOT, "x": speed, "y": speed, "yaw": spin}, (1, 3))
    return {"push": push} if strength else {}


def early_failures() -> dict[str, TerminationTerm]:
    """Training stops where a fall begins, since the rest of it teaches nothing."""
    return {
        "balance": TerminationTerm(tracking.balance_lost, {"metres": 0.35}),
        "orientation": TerminationTerm(tracking.anchor_orientation_lost, {"radians": 0.8}),
    }


def rewards() -> dict[str, RewardTerm]:
    return {
        "anchor_pos": RewardTerm(tracking.anchor_pos, {"std": 0.3}, weight=0.5),
        "anchor_orientation": RewardTerm(tracking.anchor_orientation, {"std": 0.4}, weight=1.5),
        "body_pos": RewardTerm(tracking.body_pos, {"std": 0.1}, weight=2),
        "body_orientation": RewardTerm(tracking.body_orientation, {"std": 0.4}, weight=1),
        "body_lin_vel": RewardTerm(tracking.body_lin_vel, {"std": 0.5}, weight=1),
        "body_ang_vel": RewardTerm(tracking.body_ang_vel, {"std": 3.14}, weight=1),
        "balance": RewardTerm(tracking.balance, {"std": 0.15}, weight=3),
        "action_rate": RewardTerm(mdp.action_rate, weight=-0.2),
    }
