"""`unilab-chord import` and `plan`, for a folder of clips."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import Any

from unilab_chord.assets import meshes_named_in
from unilab_chord.cli.ledger import FAILED, Ledger, Row
from unilab_chord.cli.plan_report import plan_and_score, settings_for
from unilab_chord.hands.models import HandModel
from unilab_chord.importing import write_reference
from unilab_chord.migrations import earlier_written_digest
from unilab_chord.planning.cache import plan_digest
from unilab_chord.recordings.arrays import load_arrays
from unilab_chord.recordings.clip_lists import ListedClip, read_clip_list
from unilab_chord.recordings.libraries import named_references
from unilab_chord.recordings.loading import references_in
from unilab_chord.recordings.selection import Selection
from unilab_chord.recordings.stored import is_reference
from unilab_core import UserError
from unilab_core.errors import located, notify
from unilab_core.files import digest_of, user_path

IMPORTED, SOLVED, UNSOLVED = "imported", "solved", "unsolved"
_STARTED = "started"
_IMPORTS, _SET_ASIDE = "imports.csv", "set_aside"
_SCORES = ("success_rate", "mppe_cm", "still_mppe_cm", "hand_error_cm")
_PLAIN = {"no_table": False, "fit": True}


def import_folder(source: Path, destination: Path, options: Mapping[str, Any]) -> Ledger:
    """`options` are arguments of `write_reference`, for whatever a clip's row leaves empty.

    What an earlier import of `source` wrote, and this one does not, is set aside.
    """
    clips = read_clip_list(source)
    if destination.resolve() == source.resolve() or destination.suffix.lower() == ".npz":
        raise UserError(
            f"The references of {source} need a folder of their own, not {destination}."
        )
    options = _portable(options)
    hand, ledger = HandModel.find(options.get("hand_model")), _imports_in(destination)
    origin = {"source": str(source.resolve()), "options": json.dumps(options)}
    files = {file.stem: file for file in references_in(destination)}
    ours = {name for name, file in files.items() if _wrote(ledger.earlier.get(name, {}), file)}
    for name in sorted(ours & {clip.name for clip in clips}):
        other = ledger.earlier[name].get("source")
        if other and other != origin["source"] and Path(other, f"{name}.npz").exists():
            raise UserError(
                f"{files[name]} was imported from {other}, which has a clip of the same name. "
                "Rename one, or import into another folder."
            )
    for clip in clips:
        if clip.name not in ours:
            ledger.earlier.pop(clip.name, None)
        digest = partial(_import_digest, clip, options, hand)
        work = partial(_import, clip, options, ledger, origin, clip.name in ours)
        ledger.enter(clip.name, digest, work, **origin)
        if clip.name in ours and ledger.rows[clip.name]["status"] == FAILED:
            _set_aside(files[clip.name])
    for name in sorted(ours - set(ledger.rows)):
        if ledger.earlier[name].get("source") == origin["source"]:
            _set_aside(files[name])
    if others := [f.name for f in references_in(destination) if f.stem not in ledger.rows]:
        notify(f"{destination} also holds {', '.join(others)}, which training on it would use.")
    return ledger


def import_for_planning(source: Path, hand_model: str | None) -> Ledger:
    """Import into a folder named for the source and the hand, with any flags that it had before."""
    words = [source.resolve().name, *([user_path(hand_model).stem] if hand_model else [])]
    name, wanted = "_".join([*words, "references"]), _portable({"hand_model": hand_model})
    for attempt in count(1):
        folder = Path(name if attempt == 1 else f"{name}_{attempt}")
        rows = [row for row in _imports_in(folder).earlier.values() if row.get("source")]
        with located(str(folder / _IMPORTS)):
            options = _stored_options(rows[-1]) if rows else wanted
        is_for_source = all(row["source"] == str(source.resolve()) for row in rows)
        if is_for_source and options.get("hand_model") == wanted.get("hand_model"):
            break
    notify(f"{source} holds plain arrays, which are imported into {folder}.")
    return import_folder(source, folder, options)


def _imports_in(folder: Path) -> Ledger:
    return Ledger(folder / _IMPORTS, ["written", "source", "options"])


def _portable(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that were given, with paths that mean the same from any working directory."""
    given = {name: value for name, value in options.items() if value != _PLAIN.get(name)}
    if "hand_model" in given:
        given["hand_model"] = str(user_path(given["hand_model"]).absolute())
    if "objects" in given:
        given["objects"] = [str(user_path(file).absolute()) for file in given["objects"]]
    return given


def _stored_options(row: Row) -> dict[str, Any]:
    try:
        return dict(json.loads(row.get("options") or "{}"))
    except (ValueError, TypeError) as error:
        raise UserError(f"the options of {row['clip']} are damaged. Empty that cell.") from error


def _wrote(row: Row, file: Path) -> bool:
    if row.get("status") == _STARTED:  # and interrupted, before or after the file was in place
        return is_reference(file)
    written = row.get("written")
    return written == digest_of(file)[:16] or written == earlier_written_digest(file)


def _set_aside(file: Path) -> None:
    """Out of the training set, under a name that replaces no other reference."""
    kept = file.parent / _SET_ASIDE / f"{file.stem}.{digest_of(file)[:8]}.npz"
    kept.parent.mkdir(exist_ok=True)
    file.replace(kept)
    notify(f"{file} is out of date, and was moved to {kept}.")


def _arguments(clip: ListedClip, options: Mapping[str, Any]) -> dict[str, Any]:
    arguments = {**options, **clip.options()}
    for name, column in {"fps": "fps", "objects": "object"}.items():
        if arguments.get(name) is None:
            raise UserError(f"it has no {column}. Give it in clips.csv, or as --{column}.")
    return arguments


def _import_digest(clip: ListedClip, options: Mapping[str, Any], hand: HandModel) -> str:
    arguments = _arguments(clip, options)
    objects = [user_path(file) for file in arguments.pop("objects")]
    files = [clip.arrays, *objects, *chain(*map(meshes_named_in, objects))]
    arguments["hand_model"] = hand.digest
    return digest_of([json.dumps(arguments, sort_keys=True), files])


def _import(
    clip: ListedClip, options: Mapping[str, Any], ledger: Ledger, origin: Row, is_ours: bool
) -> Row:
    file = ledger.path.with_name(f"{clip.name}.npz")
    if file.exists() and not is_ours:
        raise UserError(f"{file} exists already, and this command did not write it. Remove it.")
    ledger.write(clip.name, {"status": _STARTED, **origin})
    write_reference(file, load_arrays(clip.arrays), **_arguments(clip, options))
    return {"status": IMPORTED, "written": digest_of(file)[:16]}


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
