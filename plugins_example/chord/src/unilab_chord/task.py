"""`chord_bimanual`: two hands repeat a recorded manipulation."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from unilab_chord.config import ChordCfg
from unilab_chord.hands.models import HandModel
from unilab_chord.hands.rig import WRISTS, Rig
from unilab_chord.mdp import metrics, observations, rewards, tracking
from unilab_chord.mdp.contacts import Grasp
from unilab_chord.mdp.curriculum import follow_stages
from unilab_chord.mdp.overlays import OVERLAYS
from unilab_chord.mdp.parts import Parts
from unilab_chord.mdp.playback import Playback
from unilab_chord.reference.loading import load_reference
from unilab_chord.reference.model import Reference
from unilab_chord.scene import SIM, STEP_DT, SUBSTEPS, build_scene
from unilab_chord.surfaces import Collisions
from unilab_chord.track import build_track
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
    rig, reference = _prepare(cfg)
    track = build_track(reference.motion, reference.bodies, rig, cfg.grip)
    training = mode == "train"
    assisted = training and bool(cfg.settle_steps or any(stage.assist for stage in cfg.stages))

    actions = {"residual": ActionTerm("chord_residual")}
    if assisted:
        cap = {"inertia_cap": cfg.assist_inertia_cap}
        actions["virtual_object"] = ActionTerm("chord_virtual_object", cap)

    failures = tracking.failures(cfg.hinge_limit if reference.hinge else None)
    terminations = {"reference_ended": TerminationTerm(tracking.reference_ended, time_out=True)}
    if mode != "eval":
        terminations |= {
            name: TerminationTerm(tracking.beyond, failures[name]) for name in failures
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
            "playback": Term(Playback, {"track": track, "cfg": cfg, "training": training}),
            "grasp": Term(Grasp, {"radii": [body.radius for body in reference.bodies]}),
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
        metrics=metrics.metric_terms(failures, training),
        curricula={"stages": Term(follow_stages, {"cfg": cfg})} if training else {},
        curriculum_publishers=["chord_stage"],
        overlays=OVERLAYS,
        logs=[
            rewards.log_contributions
            if training
            else partial(metrics.log_tracking, failures=failures)
        ],
    )
    return ManagerRLEnv(env, setup.env, setup.seed)


def _prepare(cfg: ChordCfg) -> tuple[Rig, Reference]:
    """The hands in use, and the chosen frames at the control rate."""
    model = HandModel.find(cfg.hand_model)
    reference = load_reference(cfg.reference, model.spec.joints, cfg.object_urdf)
    motion = reference.motion.between(cfg.start_frame, cfg.end_frame).resampled(STEP_DT, cfg.speed)
    if not cfg.keep_idle_hand:
        motion = motion.without_idle_hand()
    collisions = Collisions(cfg.self_collision, cfg.hull_vertices)
    return Rig(model, motion.sides, WRISTS[cfg.wrist], collisions), replace(
        reference, motion=motion
    )
