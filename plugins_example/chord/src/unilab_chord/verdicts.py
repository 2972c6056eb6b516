"""What an evaluation's scores amount to, and which of two policies a run keeps."""

from collections.abc import Mapping
from dataclasses import replace

from unilab_chord.limits import SOLVED_PENETRATION, SOLVED_SUCCESS, solved_mppe_cm
from unilab_core import SelectionRule

Scores = Mapping[str, float]
_SUCCESS_PER_CM, _MPPE_SLACK_CM = 0.05, 0.1
_SUCCESS_SLACK = 0.02
_MPPE_PRICE_CM = 0.5
"""A plan is fitted to the undisturbed world, so success in others may cost accuracy there."""


def solved(scores: Scores) -> bool:
    accurate = scores["mppe_cm"] <= solved_mppe_cm(scores["still_mppe_cm"])
    performable = scores["penetration_mm"] <= 1000 * SOLVED_PENETRATION
    return accurate and performable and scores["success_rate"] >= SOLVED_SUCCESS


def _merit(scores: Scores) -> float:
    # A dropped object can roll for metres, which says no more than its failure does.
    return scores["success_rate"] - _SUCCESS_PER_CM * min(scores["mppe_cm"], 20) ** 0.5


def _no_worse(by_condition: Mapping[str, Scores], others: Mapping[str, Scores]) -> bool:
    pairs = [(by_condition[name], others[name]) for name in others]
    gains = [scores["success_rate"] - other["success_rate"] for scores, other in pairs]
    if min(gains) < 0 or any(solved(other) and not solved(scores) for scores, other in pairs):
        return False
    slack = _MPPE_PRICE_CM if max(gains) > 0 else _MPPE_SLACK_CM
    return all(
        gain > 0 or scores["mppe_cm"] <= other["mppe_cm"] + slack
        for gain, (scores, other) in zip(gains, pairs, strict=True)
    )


def _no_worse_on_the_whole(
    by_condition: Mapping[str, Scores], others: Mapping[str, Scores]
) -> bool:
    """Among many clips, some episode is always lost to chance."""
    gains = [by_condition[name]["success_rate"] - others[name]["success_rate"] for name in others]
    return min(gains) >= -_SUCCESS_SLACK and sum(gains) >= 0


REVIEW = SelectionRule(
    conditions={"undisturbed": {"disturbance": 0}, "disturbed": {"disturbance": 1}},
    baselines={"replay": {"plan": False}, "plan": {}},
    shown=("success_rate", "mppe_cm", "still_mppe_cm", "hand_error_cm", "penetration_mm", "solved"),
    merit=_merit,
    no_worse=_no_worse,
    margin=0.005,
)
REVIEW_OF_MANY = replace(
    REVIEW,
    baselines={"plan": {}},
    shown=(*REVIEW.shown[:-1], "solved_share"),
    no_worse=_no_worse_on_the_whole,
)
