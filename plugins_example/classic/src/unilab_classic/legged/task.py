"""`legged_velocity`: follow velocity commands with what a real robot senses."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from unilab_classic.legged import terms
from unilab_classic.legged.anatomy import Anatomy
from unilab_classic.legged.config import LeggedCfg
from unilab_classic.legged.stride import PlainStride
from unilab_core import ManagerEnvCfg, ManagerRLEnv, Setup, mdp, task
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
RANGES = {"forward": (-1, 1), "sideways": (-0.5, 0.5), "yaw": (-1, 1), "hold_seconds": (4, 8)}
# In control steps of 20 ms, drawn for each episode.
LATENCY = (0, 1)
FRICTION = (0.5, 1.25)


@task(LeggedCfg, presets=Path(__file__).with_name("presets"))
def legged_velocity(setup: Setup[LeggedCfg]) -> ManagerRLEnv:
    robot = Anatomy.of(*setup.task.load_robot())
    training = setup.env.mode == "train"
    cfg = on_flat_ground(robot)
    if setup.task.terrain == "rough":
        cfg = on_rough_ground(cfg, robot, rough_terrain(setup, robot), training)
    if training:
        # Recovery is learned only from stumbles that replay holds, so pushes are harder here.
        shoves = EventTerm(mdp.push, {**ROBOT, "x": (-0.8, 0.8), "y": (-0.8, 0.8)}, (3, 7))
        # Short episodes also let the terrain's curriculum move sooner.
        cfg = replace(cfg, events={**cfg.events, "push": shoves}, episode_seconds=10)
    return ManagerRLEnv(cfg, setup.env, setup.seed)


def on_flat_ground(robot: Anatomy) -> ManagerEnvCfg:
    return ManagerEnvCfg(
        scene=SceneCfg(
            entities={"robot": robot.entity},
            terrain=TerrainCfg(kinds=("flat",), levels=1, friction=ground_friction(robot)),
            sensors=contact_sensors(robot),
        ),
        sim=robot.sim,
        substeps=4,
        episode_seconds=20,
        commands={
            "velocity": Term(mdp.VelocityCommand, RANGES),
            "gait": Term(
                mdp.Gait, {"period": robot.stride_seconds, "offsets": robot.swing_offsets}
            ),
        },
        actions={
            "joints": ActionTerm(
                mdp.JointPositionAction, {**ROBOT, "scale": robot.action_scale}, delay=LATENCY
            )
        },
        observations={
            "actor": ObservationGroup(sensed()),
            "critic": ObservationGroup(privileged(robot), extends="actor"),
            "suggestion": suggestion(robot, 0.07),
        },
        events=events(robot),
        terminations={
            "fell": fall(robot),
            "tipped": TerminationTerm(mdp.tipped_over, {**ROBOT, "angle": 1.0}),
        },
        rewards=rewards(robot),
        metrics=mdp.velocity_metrics("robot", "velocity"),
    )


def ground_friction(robot: Anatomy) -> float:
    """Without a priority a contact takes the larger friction, which must be the feet's."""
    return 1.0 if robot.feet_have_priority else FRICTION[0]


def contact_sensors(robot: Anatomy) -> dict[str, ContactSensorCfg]:
    sensors = {"feet": ContactSensorCfg("robot", geoms=robot.feet)}
    if robot.legs:
        sensors["legs"] = ContactSensorCfg("robot", geoms=robot.legs, merged=True)
    if robot.hull:
        sensors["base"] = ContactSensorCfg("robot", robot.hull, other="terrain")
    return sensors


def fall(robot: Anatomy) -> TerminationTerm:
    if robot.hull:
        return TerminationTerm(mdp.any_contact, {"sensor": "base"})
    return TerminationTerm(terms.sank, {**ROBOT, "height": robot.height / 2})


def rough_terrain(setup: Setup[LeggedCfg], robot: Anatomy) -> TerrainCfg:
    """An evaluation has its own seed, and one level: the hardest, in tiles that few leave."""
    height = setup.task.step_height
    size = (
        {"levels": 3, "tile_size": 6}
        if setup.env.mode == "train"
        else {"levels": 1, "tile_size": 16}
    )
    return TerrainCfg(
        seed=setup.seed,
        step_height=height,
        roughness=height,
        spawn_size=1.2,
        friction=ground_friction(robot),
        **size,
    )


def on_rough_ground(
    flat: ManagerEnvCfg, robot: Anatomy, terrain: TerrainCfg, training: bool
) -> ManagerEnvCfg:
    scanner = HeightScannerCfg("robot", robot.base, size=(0.9, 0.45), spacing=0.15)
    scan = ObservationTerm(
        mdp.height_scan, {"sensor": "scanner", "offset": robot.height}, noise=0.02
    )
    levels = {**ROBOT, "velocity": "velocity", "levels": None if training else -1}
    swing = flat.rewards["swing"]
    return replace(
        flat,
        scene=replace(
            flat.scene, terrain=terrain, sensors={**flat.scene.sensors, "scanner": scanner}
        ),
        commands={**flat.commands, "terrain": Term(mdp.TerrainLevels, levels)},
        observations={
            "student": ObservationGroup(sensed()),
            "actor": ObservationGroup({"height_scan": scan}, extends="student"),
            "critic": flat.observations["critic"],
            "suggestion": suggestion(robot, 0.12),
        },
        rewards={
            **flat.rewards,
            "swing": replace(swing, params={**swing.params, "clearance": 0.12}),
            "tilt": replace(flat.rewards["tilt"], weight=-10),
        },
        # Past the corners of the flat patch that it starts on.
        metrics=mdp.velocity_metrics("robot", "velocity", beyond=terrain.spawn_size),
        overlays={"Height scan": Term(mdp.scan_points, {"sensor": "scanner"})},
    )


def sensed() -> dict[str, ObservationTerm]:
    """An IMU and encoders, and what the controller knows of itself."""
    return {
        "ang_vel": ObservationTerm(mdp.root_ang_vel_b, ROBOT, noise=0.1),
        "gravity": ObservationTerm(mdp.gravity_b, ROBOT, noise=0.03),
        "joint_pos": ObservationTerm(mdp.joint_pos, ROBOT, noise=0.01),
        "joint_vel": ObservationTerm(mdp.joint_vel, ROBOT, noise=0.5),
        "last_action": ObservationTerm(mdp.last_action),
        "command": ObservationTerm(mdp.command, {"name": "velocity"}),
        "phase": ObservationTerm(mdp.command, {"name": "gait"}),
    }


def privileged(robot: Anatomy) -> dict[str, ObservationTerm]:
    feet = {**ROBOT, "feet": robot.feet, "radius": robot.foot_radius}
    return {
        "lin_vel": ObservationTerm(mdp.root_lin_vel_b, ROBOT),
        "height": ObservationTerm(mdp.height_above_terrain, ROBOT),
        "contacts": ObservationTerm(mdp.in_contact, {"sensor": "feet"}),
        "feet_heights": ObservationTerm(terms.feet_heights, feet),
    }


def suggestion(robot: Anatomy, clearance: float) -> ObservationGroup:
    geometry = {"feet_from_base": robot.feet_from_base, "joints_per_metre": robot.joints_per_metre}
    stride = ObservationTerm(PlainStride, {**geometry, "clearance": clearance})
    return ObservationGroup({"stride": stride})


def events(robot: Anatomy) -> dict[str, EventTerm]:
    def at_start_up(randomize: Callable[..., None], **params: object) -> EventTerm:
        return EventTerm(randomize, {**ROBOT, **params}, "startup")

    drop, shift = (robot.lift_to_stand + 0.01, robot.lift_to_stand + 0.03), (-0.02, 0.02)
    return {
        "place": EventTerm(mdp.reset_root, {**ROBOT, "z": drop, "yaw": (-3.14, 3.14)}),
        "pose": EventTerm(mdp.reset_joints, {**ROBOT, "pos": (-0.1, 0.1)}),
        "friction": at_start_up(mdp.randomize_friction, friction=FRICTION, geoms=robot.feet),
        "mass": at_start_up(mdp.randomize_mass, scale=(0.85, 1.15)),
        "com": at_start_up(mdp.randomize_com, x=shift, y=shift, z=shift, bodies=robot.base),
        "armature": at_start_up(mdp.randomize_armature, scale=(0.8, 1.2)),
        "damping": at_start_up(mdp.randomize_damping, scale=(0.8, 1.2)),
        "friction_loss": at_start_up(mdp.randomize_friction_loss, add=(0, 0.1)),
        "strength": at_start_up(mdp.randomize_motor_strength, scale=(0.9, 1.1)),
        "encoders": at_start_up(mdp.randomize_encoder_bias, bias=(-0.015, 0.015)),
        "push": EventTerm(mdp.push, {**ROBOT, "x": (-0.5, 0.5), "y": (-0.5, 0.5)}, (5, 10)),
    }


def rewards(robot: Anatomy) -> dict[str, RewardTerm]:
    swing = {**ROBOT, "feet": robot.feet, "radius": robot.foot_radius, "clearance": 0.07}
    knees = {"knees": RewardTerm(mdp.contact_count, {"sensor": "legs"}, weight=-2)}
    return {
        "alive": RewardTerm(mdp.alive, weight=14),
        # Or else a fall is the cheapest way out of a stumble's penalties.
        "fall": RewardTerm(mdp.terminated, weight=-300),
        **(knees if robot.legs else {}),
        "lin_vel": RewardTerm(mdp.track_lin_vel, {**TRACKING, "std": 0.3}, weight=3),
        "yaw_rate": RewardTerm(mdp.track_yaw_rate, TRACKING, weight=1.5),
        "lin_vel_error": RewardTerm(mdp.lin_vel_error, TRACKING, weight=-10),
        "yaw_rate_error": RewardTerm(mdp.yaw_rate_error, TRACKING, weight=-5),
        "in_step": RewardTerm(mdp.feet_in_step, {"sensor": "feet", "gait": "gait"}, weight=4),
        "swing": RewardTerm(terms.swing_error, swing, weight=-9),
        "slip": RewardTerm(terms.slip, {**ROBOT, "feet": robot.feet, "sensor": "feet"}, weight=-1),
        "height": RewardTerm(terms.height_error, {**ROBOT, "height": robot.height}, weight=-15),
        "tilt": RewardTerm(mdp.tilt, ROBOT, weight=-20),
        "action_rate": RewardTerm(mdp.action_rate, weight=-0.1),
    }
