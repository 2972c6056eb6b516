"""`chord_bimanual`: two hands repeat a recorded manipulation."""

from dataclasses import replace
from pathlib import Path

from unilab_chord.config import ChordCfg
from unilab_chord.control.cameras import camera_sensors
from unilab_chord.control.criteria import failure_conditions
from unilab_chord.control.limits import JointLimits
from unilab_chord.control.scene import PENETRATION, build_scene
from unilab_chord.control.signals import column_names
from unilab_chord.mdp.hardware import JointLoads, hardware_metrics
from unilab_chord.mdp.metrics import log_tracking, metric_terms
from unilab_chord.mdp.observations import observation_groups
from unilab_chord.mdp.outputs import Signals, overlay_terms, record_terms
from unilab_chord.mdp.playback import ClipPlayback, SceneParts, clip_ended, failed, follow_stages
from unilab_chord.mdp.relative import PlanErrors
from unilab_chord.mdp.rewards import ContactComparison, log_rewards, reward_terms
from unilab_chord.mdp.tables import PreparedClip
from unilab_chord.mdp.tracking import ObjectTracker
from unilab_chord.recordings.clips import load_clips
from unilab_chord.retargeting.arm_placement import build_arm_rig
from unilab_chord.scene.building import SIM, SUBSTEPS
from unilab_core import ManagerEnvCfg, ManagerRLEnv, Setup, mdp, task
from unilab_core.managers import ActionTerm, EventTerm, Term, TerminationTerm

_ACTIONS = {"relative": "chord_relative", "joints": "chord_residual", "grasp": "chord_steering"}
_APPEARANCE = {
    "lighting": EventTerm(mdp.randomize_lighting),
    "object_colors": EventTerm(mdp.randomize_colors, {"entity": "objects"}),
    "stage_colors": EventTerm(mdp.randomize_colors, {"entity": "stage"}),
}


@task(ChordCfg, presets=Path(__file__).with_name("presets"))
def chord_bimanual(setup: Setup[ChordCfg]) -> ManagerRLEnv:
    cfg, mode = setup.task, setup.env.mode
    training, native = mode == "train", setup.env.backend == "mujoco"

    # All the clips share the first one's robot, and have as many objects as it has.
    loaded = load_clips(cfg)
    clips = [PreparedClip.prepare(clip, setup.env.threads) for clip in loaded.values()]
    first, arms = next(iter(loaded.values())), clips[0].placement
    rig = build_arm_rig(first, arms.bases) if arms else first.rig
    references = [clip.reference for clip in clips]

    assisted = training and bool(cfg.settle_steps or any(stage.assist for stage in cfg.stages))
    scene = build_scene(rig, references, assisted, visual_meshes=len(clips) == 1 or mode == "play")
    if native and not training:
        scene = replace(scene, sensors={**scene.sensors, "penetration": PENETRATION})

    events = {}
    if cfg.cameras and not training:
        cameras = camera_sensors(cfg.cameras, first.rig, first.reference)
        scene = replace(scene, sensors={**scene.sensors, **cameras})
        events = _APPEARANCE if cfg.cameras.randomize else {}

    springs = native and cfg.wrist != "published"
    limits = JointLimits.of(rig, cfg)
    robot = {"rig": rig, "springs": springs, "limits": limits}
    commands = {
        "parts": Term(SceneParts, {"reference": first.reference, **robot}),
        "playback": Term(ClipPlayback, {"clips": clips, "cfg": cfg, "training": training}),
        "grasp": Term(ContactComparison),
        "signals": Term(Signals),
    }
    if cfg.tracker:
        commands["tracker"] = Term(ObjectTracker, {"cfg": cfg.tracker})
    if cfg.interface == "relative":
        commands["errors"] = Term(PlanErrors, {"rig": first.rig})

    kind = _ACTIONS[cfg.interface]
    actions = {"residual": ActionTerm(kind, {"tracker": "tracker"} if cfg.tracker else {})}
    if not springs and not arms:
        actions["wrist_torque"] = ActionTerm("chord_wrist_torque")
    if assisted:
        cap = {"inertia_cap": cfg.assist_inertia_cap}
        actions["virtual_object"] = ActionTerm("chord_virtual_object", cap)

    failures = failure_conditions(first.hinge_limit)
    terminations = {"reference_ended": TerminationTerm(clip_ended, time_out=True)}
    if mode != "eval":  # An evaluation plays every frame, whatever happens.
        for name, condition in failures.items():
            terminations[name] = TerminationTerm(failed, {"way": condition})

    metrics = metric_terms([each.motion for each in references], failures, training, native)
    if mode == "eval":
        commands["loads"] = Term(JointLoads, {"limits": limits})
        metrics |= hardware_metrics(limits, native)

    env = ManagerEnvCfg(
        scene=scene,
        sim=SIM,
        substeps=SUBSTEPS,
        cases=list(loaded) if cfg.references else (),
        commands=commands,
        actions=actions,
        observations=observation_groups(cfg, has_hinge=bool(first.reference.hinge)),
        rewards=reward_terms(cfg),
        terminations=terminations,
        metrics=metrics,
        events=events,
        curricula={"stages": Term(follow_stages, {"cfg": cfg})} if training else {},
        curriculum_publishers=["chord_stage"],
        overlays=overlay_terms(clips),
        records=record_terms(rig, first.reference),
        record_names=column_names(rig, first.reference),
        logs=[log_rewards if training else Term(log_tracking, {"failures": failures})],
    )
    return ManagerRLEnv(env, setup.env, setup.seed)
