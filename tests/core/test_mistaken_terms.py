"""A mistake in a term is refused when the environment is built, with the term's name."""

import math

import pytest

from core.scenes import ROBOT, TOY, config, observing, started
from unilab_core import UserError, mdp
from unilab_core.managers import (
    ActionTerm,
    EventTerm,
    MetricTerm,
    ObservationTerm,
    RewardTerm,
    Term,
    TerminationTerm,
)

GO = {"go": Term(mdp.VelocityCommand)}
WIDEN = {"command": "go", "start": 0.5}
MISTAKES = [
    ("observations", ObservationTerm(mdp.last_action, scale={"x": 2}), "scale must be one finite"),
    ("observations", ObservationTerm(mdp.last_action, delay=(2, 0)), "delay must be one whole"),
    ("observations", ObservationTerm(mdp.last_action, history=0), "history must be .* 1 or more"),
    ("observations", ObservationTerm(mdp.last_action, noise=(-1, 1)), "noise must be one finite"),
    ("observations", ObservationTerm(mdp.gravity_b), "missing 1 required .* 'entity'"),
    ("observations", ObservationTerm(mdp.joint_pos), "annotated Entity, and its name in params"),
    ("observations", ObservationTerm(mdp.joint_pos, ["gantry"]), "params must be a dictionary"),
    ("observations", ObservationTerm(mdp.joint_pos, {"entity": ["a"]}), "entity must be one name"),
    ("observations", ObservationTerm(lambda runtime: [0, 0, 0]), "must return a tensor"),
    ("observations", mdp.last_action, "must be of type ObservationTerm, not function"),
    ("actions", ActionTerm(mdp.JointEffortAction, {**ROBOT, "scale": {"x": 1}}), ""),
    ("actions", ActionTerm(lambda runtime: 2), "must be an Action"),
    ("rewards", RewardTerm(mdp.alive, weight="1"), "weight must be one finite"),
    ("rewards", RewardTerm(mdp.alive, weight=math.nan), "weight must be one finite"),
    ("rewards", RewardTerm("alive", weight=1), "not a callable"),
    ("rewards", Term(mdp.alive), "must be of type RewardTerm"),
    ("rewards", RewardTerm(mdp.track_lin_vel, {**TOY, "command": "go", "std": 0}, weight=1), "std"),
    ("terminations", TerminationTerm(mdp.below_height, {**TOY, "height": "1"}), "height must be"),
    ("metrics", MetricTerm(mdp.alive, reduce=["min"]), "Unknown reduce"),
    ("metrics", MetricTerm(mdp.alive, if_diverged="worst"), "if_diverged must be a number"),
    ("metrics", MetricTerm(lambda runtime: 1 / 0), "ZeroDivisionError.*test_mistaken_terms.py"),
    ("events", EventTerm(mdp.push, {**TOY, "x": 1}), "x must be a range"),
    ("events", EventTerm(mdp.reset_joints, {**ROBOT, "pos": (0, 1, 3)}), "pos must be a range"),
    ("events", EventTerm(mdp.push, {**TOY, "x": (0, math.inf)}), "each end of x"),
    ("events", EventTerm(mdp.push, TOY, when=5), "`when`.* must be a range"),
    ("commands", Term(mdp.VelocityCommand, {"hold_seconds": 5}), "hold_seconds must be a range"),
    ("commands", Term(mdp.Gait, {"period": 0, "offsets": [0]}), "period cannot be 0"),
    ("curricula", Term(mdp.widen_command, WIDEN), "missing 1 required .* 'steps'"),
    ("curricula", Term(mdp.widen_command, {**WIDEN, "command": "og", "steps": 9}), "Unknown comm"),
]


@pytest.mark.parametrize(("section", "term", "message"), MISTAKES)
def test_the_message_names_the_term_and_the_mistake(section, term, message):
    terms = observing(mine=term) if section == "observations" else {"mine": term}
    with pytest.raises(UserError, match=rf"^{section}\.(actor\.)?mine: .*{message}"):
        started(config(**{"commands": GO, section: terms}))
