"""`chord_bimanual`: two hands repeat a recorded manipulation."""

from pathlib import Path

from unilab_chord.config import ChordCfg
from unilab_chord.hands.rig import WRISTS, rig_hands
from unilab_chord.mdp import metrics, observations, rewards, tracking
from unilab_chord.mdp.contacts import Grasp
from unilab_chord.mdp.curriculum import follow_stages
from unilab_chord.mdp.playback import Playback
from unilab_chord.reference.loading import load_reference
from unilab_chord.scene import SIM, STEP_DT, SUBSTEPS, build_scene
from unilab_chord.track import build_track
from unilab_core import ManagerEnvCfg, ManagerRLEnv, Setup, task
from unilab_core.managers import (
    ActionTerm,
    MetricTerm,
    ObservationGroup,
    ObservationTerm,
    RewardTerm,
    Term,
    TerminationTerm,
)


@task(ChordCfg, presets=Path(__file__).with_name("presets"))
def chord_bimanual(setup: Setup[ChordCfg]) -> ManagerRLEnv:
    cfg, evaluating = setup.task, setup.env.mode == "eval"
    gains = WRISTS[cfg.wrist]
    hands = rig_hands(cfg.hand_model, gains)
    reference = load_reference(cfg.reference)
    item = reference.object
    motion = reference.motion.between(cfg.start_frame, cfg.end_frame).resampled(STEP_DT, cfg.speed)
    track = build_track(motion, item, hands.compile(), gains, cfg.grip)

    actions = {"residual": ActionTerm("chord_residual", {"gains": gains})}
    if not evaluating and (cfg.settle_steps or any(stage.assist for stage in cfg.stages)):
        actions["virtual_object"] = ActionTerm("chord_virtual_object", {"item": item})

    terminations = {"reference_ended": TerminationTerm(tracking.reference_ended, time_out=True)}
    scores = {
        "success_rate": MetricTerm(metrics.on_track, reduce="min", if_diverged=0.0),
        "mppe_cm": MetricTerm(metrics.point_error_cm),
    }
    if evaluating:
        scores["add_auc"] = MetricTerm(metrics.AddAuc, {"vertices": item.vertices}, if_diverged=0.0)
    else:
        terminations |= {func.__name__: TerminationTerm(func) for func in tracking.FAILURES}

    actor, context = (
        {func.__name__: ObservationTerm(func) for func in group}
        for group in (observations.ACTOR, observations.CRITIC_CONTEXT)
    )
    env = ManagerEnvCfg(
        scene=build_scene(hands, reference),
        sim=SIM,
        substeps=SUBSTEPS,
        commands={
            "playback": Term(Playback, {"track": track, "cfg": cfg, "evaluating": evaluating}),
            "grasp": Term(Grasp, {"radius": item.radius}),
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
        metrics=scores,
        curricula={} if evaluating else {"stages": Term(follow_stages, {"cfg": cfg})},
        curriculum_publishers=["chord_stage"],
        logs=[rewards.log_contributions],
    )
    return ManagerRLEnv(env, setup.env, setup.seed)
