"""`unilab-chord import` and `plan`, for a folder of clips."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from unilab_chord.assets import meshes_named_in
from unilab_chord.cli.ledger import Ledger, Row, digest_of
from unilab_chord.cli.plan_report import plan_and_score, settings_for
from unilab_chord.hands.models import HandModel
from unilab_chord.importing import write_reference
from unilab_chord.planning.cache import plan_digest
from unilab_chord.recordings.arrays import load_arrays
from unilab_chord.recordings.clip_lists import ListedClip, read_clip_list
from unilab_chord.recordings.libraries import named_references
from unilab_chord.recordings.loading import references_in
from unilab_chord.recordings.selection import Selection
from unilab_core import UserError
from unilab_core.paths import user_path
from unilab_core.terminal import notify

IMPORTED, SOLVED, UNSOLVED = "imported", "solved", "unsolved"
_SCORES = ("success_rate", "mppe_cm", "still_mppe_cm", "hand_error_cm")


def import_folder(
    source: Path, destination: Path, options: Mapping[str, Any], only_missing: bool = False
) -> Ledger:
    """`options` are arguments of `write_reference`, for whatever a clip's row leaves empty."""
    clips = read_clip_list(source)
    if destination.resolve() == source.resolve() or destination.suffix.lower() == ".npz":
        raise UserError(
            f"The references of {source} need a folder of their own, not {destination}."
        )
    hand = HandModel.find(options.get("hand_model"))
    ledger = Ledger(destination / "imports.csv", ["written"])
    for clip in clips:
        file = destination / f"{clip.name}.npz"
        if only_missing and file.exists():
            ledger.rows[clip.name] = {
                "clip": clip.name,
                "status": IMPORTED,
                **ledger.earlier.get(clip.name, {}),
            }
            continue
        written = ledger.earlier.get(clip.name, {}).get("written")
        if not (is_ours := file.is_file() and digest_of(None, [file]) == written):
            ledger.earlier.pop(clip.name, None)
        digest = partial(_import_digest, clip, options, hand)
        ledger.enter(clip.name, digest, partial(_import, clip, options, file, is_ours))
    current = {name for name, row in ledger.rows.items() if row["status"] == IMPORTED}
    if stale := [file.name for file in references_in(destination) if file.stem not in current]:
        notify(f"{destination} also holds {', '.join(stale)}, which training on it would use.")
    return ledger


def _arguments(clip: ListedClip, options: Mapping[str, Any]) -> dict[str, Any]:
    arguments = {**options, **clip.options()}
    for name, column in {"fps": "fps", "objects": "object"}.items():
        if arguments.get(name) is None:
            raise UserError(f"it has no {column}. Give it in clips.csv, or as --{column}.")
    return arguments


def _import_digest(clip: ListedClip, options: Mapping[str, Any], hand: HandModel) -> str:
    arguments = _arguments(clip, options)
    objects = [user_path(file) for file in arguments.pop("objects")]
    files = [clip.arrays, *objects, *chain(*map(meshes_named_in, objects)), *hand.files]
    arguments["hand_model"] = hand.spec.model_dump(exclude={"right", "left"})
    return digest_of(sorted(arguments.items()), files)


def _import(clip: ListedClip, options: Mapping[str, Any], file: Path, is_ours: bool) -> Row:
    if file.exists() and not is_ours:
        raise UserError(f"{file} exists already, and this command did not write it. Remove it.")
    write_reference(file, load_arrays(clip.arrays), **_arguments(clip, options))
    return {"status": IMPORTED, "written": digest_of(None, [file])}


def plan_folder(folder: Path, overrides: Sequence[str]) -> Ledger:
    """Each clip is planned and scored alone, as `plan` does for one."""
    sources = named_references(str(folder))
    cfg = settings_for(next(iter(sources.values())), overrides)
    HandModel.find(cfg.hand_model)  # a mistake that every clip would meet stops the work now
    ledger = Ledger(folder / "plans.csv", [*_SCORES, "replay_success_rate", "search_seconds"])
    for name, source in sources.items():
        ledger.enter(
            name, partial(_plan_digest, source, overrides), partial(_plan, source, overrides)
        )
    return ledger


def _plan_digest(source: str, overrides: Sequence[str]) -> str:
    return digest_of(
        [plan_digest(Selection.of(settings_for(source, overrides))), sorted(overrides)]
    )


def _plan(source: str, overrides: Sequence[str]) -> Row:
    report = plan_and_score(source, overrides)
    return {
        "status": SOLVED if report["plan"]["solved"] else UNSOLVED,
        **{name: f"{report['plan'][name]:.3f}" for name in _SCORES},
        "replay_success_rate": f"{report['replay']['success_rate']:.3f}",
        "search_seconds": f"{report['search_seconds']:.1f}",
        "message": report["shortfall"],
    }
