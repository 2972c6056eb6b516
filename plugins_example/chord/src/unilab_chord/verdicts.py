"""What an evaluation's scores amount to, and which of two policies a run keeps."""

from collections.abc import Mapping

from unilab_chord.limits import SOLVED_SUCCESS, solved_mppe_cm
from unilab_core import Review

Scores = Mapping[str, float]
_SUCCESS_PER_CM, _MPPE_SLACK_CM = 0.05, 0.1


def solved(scores: Scores) -> bool:
    accurate = scores["mppe_cm"] <= solved_mppe_cm(scores["still_mppe_cm"])
    return accurate and scores["success_rate"] >= SOLVED_SUCCESS


def _merit(scores: Scores) -> float:
    # A dropped object can roll for metres, which says no more than its failure does.
    return scores["success_rate"] - _SUCCESS_PER_CM * min(scores["mppe_cm"], 20) ** 0.5


def _no_worse(scores: Scores, other: Scores) -> bool:
    if solved(other) and not solved(scores):
        return False
    if scores["success_rate"] != other["success_rate"]:
        return scores["success_rate"] > other["success_rate"]
    return scores["mppe_cm"] <= other["mppe_cm"] + _MPPE_SLACK_CM


REVIEW = Review(
    conditions={"undisturbed": {"disturbance": 0}, "disturbed": {"disturbance": 1}},
    baselines={"replay": {"plan": False}, "plan": {}},
    shown=("success_rate", "mppe_cm", "still_mppe_cm", "hand_error_cm", "solved"),
    merit=_merit,
    no_worse=_no_worse,
    margin=0.005,
)
