"""The `task` section of `chord_bimanual`, and what sweeps and runs ask of it."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from unilab_chord import migrations, verdicts
from unilab_chord.control.plan import store_plan
from unilab_chord.planning.cache import find_plan
from unilab_chord.planning.digests import purpose_of
from unilab_chord.recordings.libraries import selections_of
from unilab_chord.recordings.loading import recordings_under, references_in
from unilab_chord.recordings.selection import Selection
from unilab_chord.recordings.stored import store_reference
from unilab_chord.settings import ChordSettings
from unilab_core import SelectionRule
from unilab_core.errors import notify
from unilab_core.files import digest_of, user_path

_OF_THE_RECORDING = {
    "reference",
    "references",
    "object_urdf",
    "start_frame",
    "end_frame",
    "arm_base",
}


class ChordCfg(ChordSettings):
    """Settings that can find their recordings, bundle their files and judge their scores."""

    migrations = migrations.OF_SETTINGS

    @classmethod
    def expand(cls, key: str, value: str) -> Sequence[str]:
        if key != "reference" or not (folder := user_path(value)).is_dir():
            return [value]
        found = recordings_under(folder) or references_in(folder)
        return [str(path.absolute()) for path in found]

    def bundle(self, folder: Path) -> Mapping[str, Path | None]:
        selections = selections_of(self)
        first = next(iter(selections.values()))
        first.model.copy_to(folder / "hands")
        files: dict[str, Path | None] = {"hand_model": folder / "hands", "object_urdf": None}
        if first.arm:
            files["arm"] = first.arm.copy_to(folder / "arm" / "arm.xml")
        if self.references is None:
            files["reference"], plans = folder / "reference.npz", folder / "plan.npz"
            _store(first, folder / "reference.npz", plans, "No plan holds")
        else:
            files["references"], plans = folder / "references", folder / "plans"
            for name, selection in selections.items():
                file = f"{name}.npz"
                _store(
                    selection,
                    folder / "references" / file,
                    plans / file,
                    f"No plan holds for {name}",
                )
        return files | ({"plan_file": plans} if self.plan else {})

    def bundled_keys(self) -> Sequence[str]:
        recordings = "reference" if self.references is None else "references"
        optional = {"plan_file": self.plan, "arm": self.arm}
        return [recordings, "hand_model", "object_urdf", *(k for k in optional if optional[k])]

    def digest_of_files(self) -> str:
        return digest_of({name: purpose_of(each) for name, each in selections_of(self).items()})

    def inherited_keys(self, given: Collection[str]) -> Sequence[str]:
        # Among them is the plan, since a policy corrects one plan and a search may find another.
        left_out = set() if self.plan else {"plan_file"}
        if {"reference", "references"} & set(given):
            left_out |= _OF_THE_RECORDING
        if "arm" in given:
            left_out |= {"arm_base", "arm_flange", "arm_mount"}
        return [key for key in super().inherited_keys(given) if key not in left_out]

    def implied_preset(self) -> str | None:
        if not self.plan:
            return None
        return "planned" if self.references is None else "many"

    def verdicts(self, scores: Mapping[str, float]) -> Mapping[str, bool]:
        return {"solved": verdicts.solved(scores)}

    def selection_rule(self) -> SelectionRule | None:
        if not self.plan:
            return None
        return verdicts.REVIEW if self.references is None else verdicts.REVIEW_OF_MANY


def _store(selection: Selection, reference: Path, plan_file: Path, no_plan: str) -> None:
    reference.parent.mkdir(exist_ok=True)
    store_reference(selection.whole, reference)
    if selection.cfg.plan:
        plan = find_plan(selection)
        if plan.shortfall:
            notify(f"{no_plan}, so training starts from the best. {plan.shortfall}")
        plan_file.parent.mkdir(exist_ok=True)
        store_plan(plan, plan_file)
