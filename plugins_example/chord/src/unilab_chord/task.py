"""`chord_bimanual`: two hands repeat a recorded manipulation."""

from pathlib import Path

from unilab_chord.config import ChordCfg
from unilab_chord.mdp import metrics, observations, rewards, tracking
from unilab_chord.mdp.contacts import Grasp
from unilab_chord.mdp.curriculum import follow_stages
from unilab_chord.mdp.overlays import OVERLAYS, PLANNED_OVERLAYS
from unilab_chord.mdp.parts import Parts
from unilab_chord.mdp.playback import Playback
from unilab_chord.mdp.track import planned_track, recorded_track
from unilab_chord.planning.cache import find_plan
from unilab_chord.recordings.selection import Selection
from unilab_chord.scene import SIM, SUBSTEPS, build_scene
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
    selection = Selection.of(cfg)
    rig, reference = selection.rig, selection.reference
    plan = find_plan(selection, setup.env.threads) if cfg.plan else None
    track = planned_track(selection, plan) if plan else recorded_track(selection)
    training = mode == "train"
    assisted = training and bool(cfg.settle_steps or any(stage.assist for stage in cfg.stages))

    actions = {"residual": ActionTerm("chord_residual")}
    if assisted:
        cap = {"inertia_cap": cfg.assist_inertia_cap}
        actions["virtual_object"] = ActionTerm("chord_virtual_object", cap)

    failures = tracking.failures(selection.hinge_limit)
    terminations = {"reference_ended": TerminationTerm(tracking.reference_ended, time_out=True)}
    if mode != "eval":
        terminations |= {
            name: TerminationTerm(tracking.failed, {"way": way}) for name, way in failures.items()
        }

    actor, context = (
        {func.__name__: ObservationTerm(func) for func in group}
        for group in (observations.ACTOR, observations.CRITIC_CONTEXT)
    )
    env = ManagerEnvCfg(
        scene=build_scene(rig, reference, assisted),
        sim=SIM,
        substeps=SUBSTEPS,
        commands={
            "parts": Term(Parts, {"rig": rig, "reference": reference}),
            "playback": Term(
                Playback, {"track": track, "plan": plan, "cfg": cfg, "training": training}
            ),
            "grasp": Term(Grasp),
        },
        actions=actions,
        observations={
            "actor": ObservationGroup(actor),
            "critic": ObservationGroup(context, extends="actor"),
        },
        rewards={
            name: RewardTerm(rewards.TERMS[name], weight=weight)
            for name, weight in cfg.reward_weights
        },
        terminations=terminations,
        metrics=metrics.metric_terms(reference.motion, failures, training),
        curricula={"stages": Term(follow_stages, {"cfg": cfg})} if training else {},
        curriculum_publishers=["chord_stage"],
        overlays=PLANNED_OVERLAYS if plan else OVERLAYS,
        logs=[
            rewards.log_contributions
            if training
            else Term(metrics.log_tracking, {"failures": failures})
        ],
    )
    return ManagerRLEnv(env, setup.env, setup.seed)
