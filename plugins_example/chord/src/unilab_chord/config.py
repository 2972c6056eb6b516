"""The `task` section of `chord_bimanual`, and what sweeps and runs ask of it."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from unilab_chord import verdicts
from unilab_chord.planning.cache import find_plan
from unilab_chord.planning.plan import store_plan
from unilab_chord.recordings.loading import recordings_under, references_in
from unilab_chord.recordings.selection import Selection
from unilab_chord.recordings.stored import store_reference
from unilab_chord.settings import ChordSettings
from unilab_core import Review
from unilab_core.paths import user_path
from unilab_core.terminal import notify


class ChordCfg(ChordSettings):
    """Settings that can find their recordings, bundle their files and judge their scores."""

    @classmethod
    def expand(cls, key: str, value: str) -> Sequence[str]:
        if key != "reference" or not (folder := user_path(value)).is_dir():
            return [value]
        found = recordings_under(folder) or references_in(folder)
        return [str(path.absolute()) for path in found]

    def bundle(self, folder: Path) -> Mapping[str, Path | None]:
        selection = Selection.of(self)
        hands, reference = folder / "hands", folder / "reference.npz"
        selection.model.copy_to(hands)
        store_reference(selection.whole, reference)
        files = {"reference": reference, "hand_model": hands, "object_urdf": None}
        if not self.plan:
            return files
        plan = find_plan(selection)
        if plan.shortfall:
            notify(f"No plan holds, so training starts from the best. {plan.shortfall}")
        store_plan(plan, folder / "plan.npz")
        return files | {"plan_file": folder / "plan.npz"}

    def bundled_keys(self) -> Sequence[str]:
        return ["reference", "hand_model", "object_urdf", *["plan_file"] * self.plan]

    def implied_preset(self) -> str | None:
        return "planned" if self.plan else None

    def verdicts(self, scores: Mapping[str, float]) -> Mapping[str, bool]:
        return {"solved": verdicts.solved(scores)}

    def review(self) -> Review | None:
        return verdicts.REVIEW if self.plan else None
