"""`motion_tracking`: imitate a recorded motion from what a real humanoid's sensors measure."""

from collections.abc import Callable
from itertools import compress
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
from unilab_humanoid import terms
from unilab_humanoid.balance import BalancingSuggestion
from unilab_humanoid.commands import MotionCommand, ReferenceOffsetAction, reference_ghost
from unilab_humanoid.config import TrackingCfg
from unilab_humanoid.dynamics import MotionDynamics
from unilab_humanoid.motion import MotionClip
from unilab_humanoid.robot import CONTROL_HZ, FRICTION, SUBSTEPS, HumanoidModel

ROBOT = {"entity": "robot"}
ACTION_DELAY = (0, 1)  # control steps of 20 ms, sampled for each episode
CLOCK_PERIODS = (20, 32, 51, 82, 131, 210, 336, 537)  # frames, from a quick step's to 11 s
FALLEN_ERROR_CM = 100.0  # counted for each frame after a fall, and above any upright robot's


@task(TrackingCfg, presets=Path(__file__).with_name("presets"))
def motion_tracking(setup: Setup[TrackingCfg]) -> ManagerRLEnv:
    robot, motion = setup.task.load()
    training = setup.env.mode == "train"
    dynamics = MotionDynamics.of(robot, motion)
    steered = steered_joints(robot, dynamics, setup.task.steer_free_limbs)
    command = {"model": robot, "motion": motion, "steered": steered, "training": training}
    action: dict[str, object] = {
        "scale": [robot.action_scale[name] for name in steered],
        "lag": robot.servo_lag.tolist(),
    }
    if setup.task.feedforward:
        action["feedforward"] = dynamics.feedforward
    suggestion = ObservationTerm(BalancingSuggestion, {"dynamics": dynamics})
    substeps = setup.task.training_substeps if training else SUBSTEPS
    cfg = ManagerEnvCfg(
        scene=robot.scene,
        sim=robot.sim.model_copy(update={"dt": 1 / (CONTROL_HZ * substeps)}),
        substeps=substeps,
        episode_seconds=10 if training else motion.seconds,
        commands={"playback": Term(MotionCommand, command)},
        actions={"joints": ActionTerm(ReferenceOffsetAction, action, delay=ACTION_DELAY)},
        observations={
            "actor": ObservationGroup(actor_observations(setup.task.clock)),
            "critic": ObservationGroup(privileged_observations(), extends="actor"),
            **({"suggestion": ObservationGroup({"balance": suggestion})} if training else {}),
        },
        events=randomization(robot) | pushes(1 if training else setup.task.disturbance),
        terminations=terminations(training),
        rewards=rewards(),
        metrics=metrics(motion),
        overlays={"Reference": reference_ghost},
    )
    return ManagerRLEnv(cfg, setup.env, setup.seed)


def steered_joints(robot: HumanoidModel, dynamics: MotionDynamics, free_limbs: bool) -> list[str]:
    """Return the joints that the policy controls and observes.

    A limb that never touches the ground does little for balance, and each action slows learning.
    """
    if free_limbs:
        return list(robot.action_scale)
    needed = {*robot.spine, *compress(robot.joints, dynamics.is_loaded)}
    return [name for name in robot.action_scale if name in needed] or list(robot.action_scale)


def actor_observations(with_clock: bool) -> dict[str, ObservationTerm]:
    """Return what a real robot has: the reference, an IMU, encoders and its last action."""
    clock = {"clock": ObservationTerm(terms.Clock, {"periods": CLOCK_PERIODS})}
    return {
        "goal_joint_pos": ObservationTerm(terms.goal_joint_pos),
        "goal_joint_vel": ObservationTerm(terms.goal_joint_vel),
        "goal_root_vel": ObservationTerm(terms.goal_root_vel),
        "root_turn": ObservationTerm(terms.root_orientation_error_b, noise=0.03),
        "gravity": ObservationTerm(mdp.gravity_b, ROBOT, noise=0.03),
        "spin_error": ObservationTerm(terms.root_ang_vel_error_b, noise=0.1),
        "joint_error": ObservationTerm(terms.joint_pos_error, noise=0.01),
        "joint_vel_error": ObservationTerm(terms.joint_vel_error, noise=0.5),
        "last_action": ObservationTerm(mdp.last_action),
        **(clock if with_clock else {}),
    }


def privileged_observations() -> dict[str, ObservationTerm]:
    return {
        "speed_error": ObservationTerm(terms.root_lin_vel_error_b),
        "root_shift": ObservationTerm(terms.root_pos_error_b),
        "extremity_shifts": ObservationTerm(terms.extremity_pos_errors_b),
        "balance_error": ObservationTerm(terms.capture_point_error_b),
    }


def randomization(robot: HumanoidModel) -> dict[str, EventTerm]:
    def at_startup(randomize: Callable[..., None], **params: object) -> EventTerm:
        return EventTerm(randomize, {**ROBOT, **params}, "startup")

    shift, has_scenery = (-0.025, 0.025), "scenery" in robot.scene.entities
    randomize_friction = randomize_shared_friction if has_scenery else mdp.randomize_friction
    return {
        "friction": at_startup(randomize_friction, friction=FRICTION),
        "mass": at_startup(mdp.randomize_mass, scale=(0.9, 1.1)),
        "com": at_startup(mdp.randomize_com, x=shift, y=shift, z=shift, bodies=robot.anchor),
        "strength": at_startup(mdp.randomize_motor_strength, scale=(0.9, 1.1)),
        "encoders": at_startup(mdp.randomize_encoder_bias, bias=(-0.01, 0.01)),
    }


def randomize_shared_friction(
    runtime: TermContext, mask: Tensor, entity: str, friction: tuple[float, float]
) -> None:
    """Give the robot and the scenery the same sample, since a contact takes the larger friction."""
    sample = runtime.uniform(*friction, 1)
    for name in (entity, "scenery"):
        runtime.scene[name].geoms().set_friction(sample, mask)


def pushes(scale: float) -> dict[str, EventTerm]:
    lin_vel, ang_vel = (-0.3 * scale, 0.3 * scale), (-0.5 * scale, 0.5 * scale)
    push = EventTerm(mdp.push, {**ROBOT, "x": lin_vel, "y": lin_vel, "yaw": ang_vel}, (1, 3))
    return {"push": push} if scale else {}


def terminations(training: bool) -> dict[str, TerminationTerm]:
    # Training stops where a fall begins, since the rest of it teaches nothing.
    early = {
        "balance": TerminationTerm(terms.bad_capture_point, {"metres": 0.35}),
        "orientation": TerminationTerm(terms.bad_anchor_orientation, {"radians": 0.8}),
    }
    return {
        "height": TerminationTerm(terms.bad_anchor_height, {"metres": 0.25}),
        "tilt": TerminationTerm(terms.bad_anchor_tilt, {"difference": 0.8}),
        "extremity": TerminationTerm(terms.bad_extremity_height, {"metres": 0.25}),
        **(early if training else {}),
        "finished": TerminationTerm(terms.motion_finished, time_out=True),
    }


def rewards() -> dict[str, RewardTerm]:
    return {
        "anchor_pos": RewardTerm(terms.track_anchor_pos, {"std": 0.3}, weight=0.5),
        "anchor_orientation": RewardTerm(terms.track_anchor_orientation, {"std": 0.4}, weight=1.5),
        "body_pos": RewardTerm(terms.track_body_pos, {"std": 0.1}, weight=2),
        "body_orientation": RewardTerm(terms.track_body_orientation, {"std": 0.4}, weight=1),
        "body_lin_vel": RewardTerm(terms.track_body_lin_vel, {"std": 0.5}, weight=1),
        "body_ang_vel": RewardTerm(terms.track_body_ang_vel, {"std": 3.14}, weight=1),
        "balance": RewardTerm(terms.track_capture_point, {"std": 0.15}, weight=3),
        "action_rate": RewardTerm(mdp.action_rate, weight=-0.2),
    }


def metrics(motion: MotionClip) -> dict[str, MetricTerm]:
    def error(func: Callable[..., Tensor], fallen: float) -> MetricTerm:
        return MetricTerm(func, if_diverged=fallen, after_failure=fallen)

    return {
        "success_rate": MetricTerm(terms.success, reduce="last", if_diverged=0),
        "progress": MetricTerm(terms.progress, reduce="last"),
        "global_error_cm": error(terms.global_error_cm, FALLEN_ERROR_CM + 100 * motion.extent),
        "relative_error_cm": error(terms.relative_error_cm, FALLEN_ERROR_CM),
    }
