"""`legged_velocity`: track velocity commands from what a real robot's sensors measure."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from pydantic import Field

from unilab_classic.legged import terms
from unilab_classic.legged.robot import ROBOTS, LeggedModel
from unilab_core import ManagerEnvCfg, ManagerRLEnv, Migration, Setup, TaskCfg, mdp, task
from unilab_core.managers import (
    ActionTerm,
    EventTerm,
    ObservationGroup,
    ObservationTerm,
    RewardTerm,
    Term,
    TerminationTerm,
)
from unilab_core.sim import ContactSensorCfg, HeightScannerCfg, SceneCfg, TerrainCfg

ROBOT = {"entity": "robot"}
TRACKING = {**ROBOT, "command": "velocity"}
COMMAND = {"forward": (-1, 1), "sideways": (-0.5, 0.5), "yaw": (-1, 1), "hold_seconds": (4, 8)}
BIPED_COMMAND = {"standing": 0.15, "heading": 0.3}
BIPED_SWING = 0.42  # of a stride, which leaves a moment with both feet down
CONTROL_DT = 0.02
ACTION_DELAY = (0, 1)  # control steps of 20 ms, sampled for each episode
FRICTION = (0.5, 1.25)
FLAT_CLEARANCE, ROUGH_CLEARANCE = 0.07, 0.12  # the height of a foot's swing, in metres


class LeggedCfg(TaskCfg):
    """The `task` section of `legged_velocity`."""

    migrations = (Migration(implied={"recipe": "quadruped"}),)

    robot: str = "quadruped"
    """The robot: `quadruped`, `go1`, `g1`, or the path of [a YAML file](#a-robots-yaml-file)."""
    robot_model: str | None = None
    """The robot's MJCF or URDF file, or a folder that holds the one that its YAML file names."""
    recipe: Literal["quadruped", "biped"] | None = None
    """The commands, rewards and preset to use. The default follows from the number of feet."""
    terrain: Literal["flat", "rough"] = "flat"
    """The terrain. `rough` has bumps, slopes, stairs and blocks, and adds a height scan."""
    step_height: float = Field(default=0.08, gt=0, le=0.5)
    """The step height of rough terrain's hardest level, on which evaluations run, in metres."""

    def implied_preset(self) -> str | None:
        if self.load().is_biped:
            return "biped"
        return "rough" if self.terrain == "rough" else None

    def load(self) -> LeggedModel:
        """Return the robot, as measured from its model."""
        return LeggedModel(*ROBOTS.load(self.robot, self.robot_model), self.recipe)

    def inherited_keys(self, given: Collection[str]) -> Sequence[str]:
        keys = super().inherited_keys(given)
        return [key for key in keys if key not in ("robot_model", "recipe") or "robot" not in given]

    def bundled_keys(self) -> Sequence[str]:
        return ("robot", "robot_model")

    def bundle(self, folder: Path) -> Mapping[str, Path | None]:
        return ROBOTS.bundle(self.robot, self.robot_model, folder)


@task(LeggedCfg, presets=Path(__file__).with_name("presets"))
def legged_velocity(setup: Setup[LeggedCfg]) -> ManagerRLEnv:
    robot, training = setup.task.load(), setup.env.mode == "train"
    if setup.task.terrain == "rough":
        cfg = rough_env_cfg(robot, training, setup.task.step_height, setup.seed)
    else:
        cfg = flat_env_cfg(robot, training)
    return ManagerRLEnv(cfg, setup.env, setup.seed)


def flat_env_cfg(robot: LeggedModel, training: bool) -> ManagerEnvCfg:
    # Without a priority, a contact takes the larger friction, which must be the feet's.
    friction = 1.0 if robot.feet_have_priority else FRICTION[0]
    action = {**robot.controlled, "scale": robot.action_scale}
    # A biped's many joints make physics the larger cost, so it trains with half as many substeps.
    substeps = 2 if training and robot.is_biped else 4
    return ManagerEnvCfg(
        scene=SceneCfg(
            entities={"robot": robot.entity},
            terrain=TerrainCfg(kinds=("flat",), levels=1, friction=friction),
            sensors=contact_sensors(robot),
        ),
        sim=robot.sim.model_copy(update={"dt": CONTROL_DT / substeps}),
        substeps=substeps,
        # Short episodes let the terrain curriculum advance sooner.
        episode_seconds=10 if training else 20,
        commands=commands(robot),
        actions={"joints": ActionTerm(mdp.JointPositionAction, action, delay=ACTION_DELAY)},
        observations={
            "actor": ObservationGroup(proprioception(robot)),
            "critic": ObservationGroup(privileged_observations(robot), extends="actor"),
            "suggestion": suggested_action(robot, FLAT_CLEARANCE),
        },
        events=events(robot, training),
        terminations=terminations(robot),
        rewards=rewards(robot, FLAT_CLEARANCE, rough=False),
        metrics=mdp.velocity_metrics("robot", "velocity"),
        overlays={"Command": Term(mdp.velocity_arrows, {**TRACKING, "height": 0.8 * robot.height})},
    )


def rough_env_cfg(
    robot: LeggedModel, training: bool, step_height: float, seed: int
) -> ManagerEnvCfg:
    flat = flat_env_cfg(robot, training)
    assert flat.scene.terrain is not None
    # An evaluation has only the hardest level, in tiles so large that few robots leave them.
    terrain = TerrainCfg(
        seed=seed,
        levels=3 if training else 1,
        tile_size=6 if training else 16,
        step_height=step_height,
        roughness=step_height,
        spawn_size=1.2,
        friction=flat.scene.terrain.friction,
    )
    scanner = HeightScannerCfg("robot", robot.base, size=(0.9, 0.45), spacing=0.15)
    sensors = {**flat.scene.sensors, "scanner": scanner}
    scan = ObservationTerm(
        mdp.height_scan, {"sensor": "scanner", "offset": robot.height}, noise=0.02
    )
    levels = {**ROBOT, "velocity": "velocity", "levels": None if training else -1}
    return replace(
        flat,
        scene=replace(flat.scene, terrain=terrain, sensors=sensors),
        commands={**flat.commands, "terrain": Term(mdp.TerrainLevels, levels)},
        observations={
            "student": ObservationGroup(proprioception(robot)),
            "actor": ObservationGroup({"height_scan": scan}, extends="student"),
            "critic": flat.observations["critic"],
            "suggestion": suggested_action(robot, ROUGH_CLEARANCE),
        },
        rewards=rewards(robot, ROUGH_CLEARANCE, rough=True),
        # To succeed, a robot must get past the corners of the flat patch that it spawns on.
        metrics=mdp.velocity_metrics("robot", "velocity", beyond=terrain.spawn_size),
        overlays={**flat.overlays, "Height scan": Term(mdp.scan_points, {"sensor": "scanner"})},
    )


def contact_sensors(robot: LeggedModel) -> dict[str, ContactSensorCfg]:
    sensors = {"feet": ContactSensorCfg("robot", geoms=robot.feet)}
    if robot.legs:
        sensors["legs"] = ContactSensorCfg("robot", geoms=robot.legs, merged=True)
    if robot.base_bodies and not robot.is_biped:
        sensors["base"] = ContactSensorCfg("robot", robot.base_bodies, other="terrain")
    return sensors


def commands(robot: LeggedModel) -> dict[str, Term]:
    velocity = {**ROBOT, **COMMAND, **(BIPED_COMMAND if robot.is_biped else {})}
    gait = {"period": robot.gait_period, "offsets": robot.gait_offsets, "velocity": "velocity"}
    return {
        "velocity": Term(mdp.VelocityCommand, velocity),
        "gait": Term(mdp.Gait, {**gait, "swing": BIPED_SWING if robot.is_biped else 0.5}),
    }


def proprioception(robot: LeggedModel) -> dict[str, ObservationTerm]:
    """Return what a real robot has: an IMU, encoders, and the controller's own state."""
    # Standing differs sharply from a slow walk, which a network cannot tell from the command.
    moving = {"moving": ObservationTerm(mdp.told_to_move, {"command": "velocity"})}
    return {
        "ang_vel": ObservationTerm(mdp.root_ang_vel_b, ROBOT, noise=0.1),
        "gravity": ObservationTerm(mdp.gravity_b, ROBOT, noise=0.03),
        "joint_pos": ObservationTerm(mdp.joint_pos, robot.controlled, noise=0.01),
        "joint_vel": ObservationTerm(mdp.joint_vel, robot.controlled, noise=0.5),
        "last_action": ObservationTerm(mdp.last_action),
        "command": ObservationTerm(mdp.command, {"name": "velocity"}),
        "phase": ObservationTerm(mdp.command, {"name": "gait"}),
        **(moving if robot.is_biped else {}),
    }


def privileged_observations(robot: LeggedModel) -> dict[str, ObservationTerm]:
    feet = {**ROBOT, "feet": robot.feet, "radius": robot.foot_radius}
    return {
        "lin_vel": ObservationTerm(mdp.root_lin_vel_b, ROBOT),
        "height": ObservationTerm(mdp.height_above_terrain, ROBOT),
        "contacts": ObservationTerm(mdp.in_contact, {"sensor": "feet"}),
        "feet_heights": ObservationTerm(terms.feet_heights, feet),
    }


def suggested_action(robot: LeggedModel, clearance: float) -> ObservationGroup:
    geometry = {"feet_from_base": robot.feet_from_base, "joints_per_metre": robot.joints_per_metre}
    params = {**geometry, "clearance": clearance}
    stride = ObservationTerm(terms.OpenLoopGait, params)
    if robot.is_biped:
        stride = ObservationTerm(terms.BalancingGait, {**ROBOT, **params, "sag": robot.sag})
    return ObservationGroup({"stride": stride})


def events(robot: LeggedModel, training: bool) -> dict[str, EventTerm]:
    def at_startup(randomize: Callable[..., None], **params: object) -> EventTerm:
        return EventTerm(randomize, {**ROBOT, **params}, "startup")

    drop, shift = (robot.spawn_offset + 0.01, robot.spawn_offset + 0.03), (-0.02, 0.02)
    # Training pushes harder, since recovery is learned only from stumbles in the replay buffer.
    push, interval = ((-0.8, 0.8), (3, 7)) if training else ((-0.5, 0.5), (5, 10))
    damping = {"damping": at_startup(mdp.randomize_damping, scale=(0.8, 1.2))}
    return {
        "place": EventTerm(mdp.reset_root, {**ROBOT, "z": drop, "yaw": (-3.14, 3.14)}),
        "pose": EventTerm(mdp.reset_joints, {**ROBOT, "pos": (-0.1, 0.1)}),
        "friction": at_startup(mdp.randomize_friction, friction=FRICTION, geoms=robot.feet),
        "mass": at_startup(mdp.randomize_mass, scale=(0.85, 1.15)),
        "com": at_startup(mdp.randomize_com, x=shift, y=shift, z=shift, bodies=robot.base),
        "armature": at_startup(mdp.randomize_armature, scale=(0.8, 1.2)),
        **(damping if robot.has_damping or not robot.is_biped else {}),
        "friction_loss": at_startup(mdp.randomize_friction_loss, add=(0, 0.1)),
        "strength": at_startup(mdp.randomize_motor_strength, scale=(0.9, 1.1)),
        "encoders": at_startup(mdp.randomize_encoder_bias, bias=(-0.015, 0.015)),
        "push": EventTerm(mdp.push, {**ROBOT, "x": push, "y": push}, interval),
    }


def terminations(robot: LeggedModel) -> dict[str, TerminationTerm]:
    if robot.base_bodies and not robot.is_biped:
        fell = TerminationTerm(mdp.any_contact, {"sensor": "base"})
    else:
        lowest = robot.height * (0.65 if robot.is_biped else 0.5)
        fell = TerminationTerm(terms.base_below_height, {**ROBOT, "height": lowest})
    return {"fell": fell, "tipped": TerminationTerm(mdp.tipped_over, {**ROBOT, "angle": 1.0})}


def rewards(robot: LeggedModel, clearance: float, rough: bool) -> dict[str, RewardTerm]:
    feet, height = {**ROBOT, "feet": robot.feet}, {**ROBOT, "height": robot.height}
    swing = {**feet, "radius": robot.foot_radius, "clearance": clearance}
    knees = {"knees": RewardTerm(mdp.contact_count, {"sensor": "legs"}, weight=-2)}
    shared = {
        "alive": RewardTerm(mdp.alive, weight=14),
        # Without this, falling would be the cheapest way to escape a stumble's penalties.
        "fall": RewardTerm(mdp.terminated, weight=-300),
        **(knees if robot.legs else {}),
        "lin_vel": RewardTerm(mdp.track_lin_vel, {**TRACKING, "std": 0.3}, weight=3),
        "yaw_rate": RewardTerm(mdp.track_yaw_rate, TRACKING, weight=1.5),
        "lin_vel_error": RewardTerm(mdp.lin_vel_error, TRACKING, weight=-10),
        "yaw_rate_error": RewardTerm(mdp.yaw_rate_error, TRACKING, weight=-5),
        "in_step": RewardTerm(mdp.feet_in_step, {"sensor": "feet", "gait": "gait"}, weight=4),
        "swing": RewardTerm(terms.feet_clearance_error, swing, weight=-9),
        "slip": RewardTerm(terms.feet_slip, {**feet, "sensor": "feet"}, weight=-1),
        "height": RewardTerm(terms.base_height_error, height, weight=-15),
        "tilt": RewardTerm(mdp.tilt, ROBOT, weight=-10 if rough else -20),
        "action_rate": RewardTerm(mdp.action_rate, weight=-0.1),
    }
    return shared | biped_costs(robot) if robot.is_biped else shared


def biped_costs(robot: LeggedModel) -> dict[str, RewardTerm]:
    """Return the costs that keep a biped facing ahead, and its motion easy on motors."""
    joints = robot.controlled
    return {
        "yaw_rate_error": RewardTerm(mdp.yaw_rate_error, TRACKING, weight=-7),
        "action_rate": RewardTerm(mdp.action_rate, weight=-0.5),
        "posture": RewardTerm(terms.Posture, weight=-1),
        "joint_limits": RewardTerm(mdp.beyond_soft_limits, joints, weight=-10),
        "torque": RewardTerm(mdp.effort_size, joints, weight=-1e-4),
        "acceleration": RewardTerm(mdp.JointAcceleration, joints, weight=-2e-6),
    }
