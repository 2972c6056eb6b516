"""`chord_bimanual`: two hands repeat a recorded manipulation."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from unilab_chord.config import ChordCfg
from unilab_chord.control.failures import failures as failures_for
from unilab_chord.fitting.placement import mounted
from unilab_chord.mdp import grasp_view, metrics, observations, rewards, student, tracking
from unilab_chord.mdp.clips import Clip
from unilab_chord.mdp.contacts import Grasp
from unilab_chord.mdp.curriculum import follow_stages
from unilab_chord.mdp.overlays import overlays_of
from unilab_chord.mdp.parts import Parts
from unilab_chord.mdp.playback import Playback
from unilab_chord.mdp.records import records_of
from unilab_chord.mdp.tracker import Tracker
from unilab_chord.recordings.libraries import selections_of
from unilab_chord.scene import PENETRATION, SIM, SUBSTEPS, build_scene
from unilab_core import ManagerEnvCfg, ManagerRLEnv, Setup, task
from unilab_core.managers import (
    ActionTerm,
    ObservationGroup,
    ObservationTerm,
    RewardTerm,
    Term,
    TerminationTerm,
)


@task(ChordCfg, presets=Path(__file__).with_name("presets"))
def chord_bimanual(setup: Setup[ChordCfg]) -> ManagerRLEnv:
    cfg, mode = setup.task, setup.env.mode
    selections = selections_of(cfg)
    clips = [Clip.of(name, selections[name], setup.env) for name in selections]
    first, placement = selections[clips[0].name], clips[0].placement
    rig = mounted(first, placement.bases) if placement else first.rig
    references = [clip.reference for clip in clips]
    training = mode == "train"
    assisted = training and bool(cfg.settle_steps or any(stage.assist for stage in cfg.stages))
    native = setup.env.backend == "mujoco"
    springs = native and cfg.wrist != "published"
    scene = build_scene(rig, references, assisted, detailed=len(clips) == 1 or mode == "play")
    if native and not training:
        scene = replace(scene, sensors={**scene.sensors, "penetration": PENETRATION})

    commands = {
        "parts": Term(Parts, {"rig": rig, "reference": first.reference, "springs": springs}),
        "playback": Term(Playback, {"clips": clips, "cfg": cfg, "training": training}),
        "grasp": Term(Grasp),
    }
    if cfg.tracker:
        commands["tracker"] = Term(Tracker, {"cfg": cfg.tracker})
    failures = failures_for(first.hinge_limit)
    terminations = {"reference_ended": TerminationTerm(tracking.reference_ended, time_out=True)}
    if mode != "eval":
        terminations |= {
            name: TerminationTerm(tracking.failed, {"way": way}) for name, way in failures.items()
        }

    env = ManagerEnvCfg(
        scene=scene,
        sim=SIM,
        substeps=SUBSTEPS,
        cases=list(selections) if cfg.references else (),
        commands=commands,
        actions=_actions(cfg, assisted, wrist_torque=not springs and not placement),
        observations=_observations(cfg),
        rewards={
            name: RewardTerm(rewards.TERMS[name], weight=weight)
            for name, weight in cfg.reward_weights
        },
        terminations=terminations,
        metrics=metrics.metric_terms([r.motion for r in references], failures, training, native),
        curricula={"stages": Term(follow_stages, {"cfg": cfg})} if training else {},
        curriculum_publishers=["chord_stage"],
        overlays=overlays_of(clips),
        records=records_of(floating=not placement),
        logs=[
            rewards.log_contributions
            if training
            else Term(metrics.log_tracking, {"failures": failures})
        ],
    )
    return ManagerRLEnv(env, setup.env, setup.seed)


def _actions(cfg: ChordCfg, assisted: bool, wrist_torque: bool) -> dict[str, ActionTerm]:
    kind = "chord_residual" if cfg.interface == "joints" else "chord_steering"
    actions = {"residual": ActionTerm(kind, {"tracker": "tracker"} if cfg.tracker else {})}
    if wrist_torque:
        actions["wrist_torque"] = ActionTerm("chord_wrist_torque")
    if assisted:
        cap = {"inertia_cap": cfg.assist_inertia_cap}
        actions["virtual_object"] = ActionTerm("chord_virtual_object", cap)
    return actions


def _observations(cfg: ChordCfg) -> dict[str, ObservationGroup]:
    def terms(functions: Iterable[Callable[..., Tensor]]) -> dict[str, ObservationTerm]:
        return {function.__name__: ObservationTerm(function) for function in functions}

    if cfg.interface == "grasp":
        actor = terms(grasp_view.ACTOR)
    else:
        actor = terms(observations.ACTOR) | terms([observations.arm_pos] if cfg.arm else [])
    groups = {
        "actor": ObservationGroup(actor),
        "critic": ObservationGroup(terms(observations.CRITIC_CONTEXT), extends="actor"),
    }
    return groups | (
        {"student": ObservationGroup(terms(student.TERMS[cfg.interface]))} if cfg.tracker else {}
    )
