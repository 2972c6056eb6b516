"""The `task` section of `chord_bimanual`: a run's files, and its best-policy selection rule."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from unilab_chord.control.criteria import is_solved
from unilab_chord.control.plan import save_plan
from unilab_chord.migrations import SETTINGS_MIGRATIONS
from unilab_chord.planning.cache import find_plan, input_digest_of
from unilab_chord.recordings.clips import (
    ReferenceClip,
    find_npz_files,
    find_parquet_files,
    load_clips,
)
from unilab_chord.recordings.storage import save_reference
from unilab_chord.settings import ARM_KEYS, ChordSettings
from unilab_core import SelectionRule
from unilab_core.errors import notify
from unilab_core.files import digest_of, user_path

Scores = Mapping[str, float]
_SUCCESS_PER_CM, _MPPE_SLACK_CM = 0.05, 0.1
_SUCCESS_SLACK = 0.02
_SUCCESS_TRADE = 0.05
"""One condition may lose this much success, if another gains three times as much."""
_MPPE_TRADE_CM = 0.5
"""A gain in success may cost this much MPPE, since a plan is tuned to the undisturbed env."""
_RECORDING_KEYS = {
    "reference",
    "references",
    "object_urdf",
    "start_frame",
    "end_frame",
    "arm_base",
}


def _selection_score(scores: Scores) -> float:
    """Rank policies by their success, and then by their error."""
    # A dropped object can roll for metres, which says no more than its failure does.
    return scores["success_rate"] - _SUCCESS_PER_CM * min(scores["mppe_cm"], 20) ** 0.5


def _no_worse(by_condition: Mapping[str, Scores], others: Mapping[str, Scores]) -> bool:
    """Return whether a policy is no worse than `others` in any evaluation condition."""
    pairs = [(by_condition[name], others[name]) for name in others]
    gains = [scores["success_rate"] - other["success_rate"] for scores, other in pairs]
    allowed_loss = min(_SUCCESS_TRADE, max(gains) / 3) if max(gains) > 0 else 0
    if min(gains) < -allowed_loss:
        return False
    if any(is_solved(other) and not is_solved(scores) for scores, other in pairs):
        return False
    slack = _MPPE_TRADE_CM if max(gains) > 0 else _MPPE_SLACK_CM
    return all(
        gain > 0 or scores["mppe_cm"] <= other["mppe_cm"] + slack
        for gain, (scores, other) in zip(gains, pairs, strict=True)
    )


def _no_worse_overall(by_condition: Mapping[str, Scores], others: Mapping[str, Scores]) -> bool:
    """Compare success with some slack, since among many clips an episode is lost to chance."""
    gains = [by_condition[name]["success_rate"] - others[name]["success_rate"] for name in others]
    return min(gains) >= -_SUCCESS_SLACK and sum(gains) >= 0


SELECTION_RULE = SelectionRule(
    conditions={"undisturbed": {"disturbance": 0}, "disturbed": {"disturbance": 1}},
    baselines={"replay": {"plan": False}, "plan": {}},
    shown=("success_rate", "mppe_cm", "still_mppe_cm", "hand_error_cm", "penetration_mm", "solved"),
    merit=_selection_score,
    no_worse=_no_worse,
    margin=0.005,
    good_enough=lambda scores: scores["success_rate"] == 1 and is_solved(scores),
)
_SELECTION_RULE_FOR_MANY = replace(
    SELECTION_RULE,
    baselines={"plan": {}},
    shown=(*SELECTION_RULE.shown[:-1], "solved_share"),
    no_worse=_no_worse_overall,
)


class ChordCfg(ChordSettings):
    """The task's settings, which can also find, bundle and judge their recordings."""

    migrations = SETTINGS_MIGRATIONS

    @classmethod
    def expand(cls, key: str, value: str) -> Sequence[str]:
        if key != "reference" or not (folder := user_path(value)).is_dir():
            return [value]
        found = find_parquet_files(folder) or find_npz_files(folder)
        return [str(path.absolute()) for path in found]

    def bundle(self, folder: Path) -> Mapping[str, Path | None]:
        clips = load_clips(self)
        first = next(iter(clips.values()))
        first.model.copy_to(folder / "hands")
        files: dict[str, Path | None] = {"hand_model": folder / "hands", "object_urdf": None}
        if first.arm:
            files["arm"] = first.arm.copy_to(folder / "arm" / "arm.xml")
        if self.references is None:
            files["reference"], plans = folder / "reference.npz", folder / "plan.npz"
            _bundle_clip(first, folder / "reference.npz", plans)
        else:
            files["references"], plans = folder / "references", folder / "plans"
            for name, clip in clips.items():
                file = f"{name}.npz"
                _bundle_clip(clip, folder / "references" / file, plans / file, f" for {name}")
        return files | ({"plan_file": plans} if self.plan else {})

    def bundled_keys(self) -> Sequence[str]:
        recordings = "reference" if self.references is None else "references"
        optional = {"plan_file": self.plan, "arm": self.arm}
        return [recordings, "hand_model", "object_urdf", *(k for k in optional if optional[k])]

    def digest_of_files(self) -> str:
        return digest_of({name: input_digest_of(each) for name, each in load_clips(self).items()})

    def inherited_keys(self, given: Collection[str]) -> Sequence[str]:
        # The plan is inherited too, since a policy is trained to correct that one plan.
        excluded = set() if self.plan else {"plan_file"}
        if {"reference", "references"} & set(given):
            excluded |= _RECORDING_KEYS
        if "arm" in given:
            excluded |= set(ARM_KEYS)
        return [key for key in super().inherited_keys(given) if key not in excluded]

    def implied_preset(self) -> str | None:
        if not self.plan:
            return None
        is_unset = "interface" not in self.model_fields_set
        if self.interface == "relative" or (is_unset and self.references is None):
            return "relative"
        return "planned" if self.references is None else "many"

    def verdicts(self, scores: Mapping[str, float]) -> Mapping[str, bool]:
        return {"solved": is_solved(scores)}

    def selection_rule(self) -> SelectionRule | None:
        if not self.plan:
            return None
        return SELECTION_RULE if self.references is None else _SELECTION_RULE_FOR_MANY


def _bundle_clip(clip: ReferenceClip, reference: Path, plan_file: Path, which: str = "") -> None:
    reference.parent.mkdir(exist_ok=True)
    save_reference(clip.whole, reference)
    if clip.cfg.plan:
        plan = find_plan(clip)
        if plan.failure_reason:
            notify(f"No plan holds{which}, so training starts from the best. {plan.failure_reason}")
        plan_file.parent.mkdir(exist_ok=True)
        save_plan(plan, plan_file)
