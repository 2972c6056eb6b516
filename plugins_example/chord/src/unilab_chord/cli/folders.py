"""`unilab-chord import` and `plan` for a folder of clips, which resume from a table of results."""

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import chain, count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from unilab_chord.cli.plan_report import configure_task, plan_and_score
from unilab_chord.hands.models import HandModel
from unilab_chord.migrations import legacy_written_digest
from unilab_chord.planning.cache import cache_key
from unilab_chord.recordings.arrays import load_arrays
from unilab_chord.recordings.clip_list import ListedClip, read_clip_list
from unilab_chord.recordings.clips import ReferenceClip, find_npz_files, list_references
from unilab_chord.recordings.storage import is_reference, read_reference
from unilab_chord.retargeting.importing import write_reference
from unilab_chord.scene.assets import urdf_meshes
from unilab_core import UserError
from unilab_core.errors import located, notify, printable
from unilab_core.files import atomic_write, csv_bytes, digest_of, read_csv_rows, user_path

Row = Mapping[str, str | None]
FAILED = "failed"
IMPORTED, SOLVED, UNSOLVED = "imported", "solved", "unsolved"
_STARTED = "started"
_IMPORTS, _SET_ASIDE = "imports.csv", "set_aside"
_SCORES = ("success_rate", "mppe_cm", "still_mppe_cm", "hand_error_cm")
_DEFAULT_OPTIONS = {"no_table": False, "fit": True, "split": False}


class ResultTable:
    """A CSV file with each clip's `status`, a `message`, and the `digest` of its inputs."""

    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        self.path, self._columns = path, ["clip", "status", *columns, "message", "digest"]
        self.earlier: dict[str, Row] = {}
        self.rows: dict[str, Row] = {}
        """The rows of this command, whether they were made now or before."""
        if path.exists():
            text = path.read_text(encoding="utf-8-sig", errors="replace")
            header, *rows = read_csv_rows(text) or [[]]
            if not {"clip", "status", "digest"} <= set(header) <= set(self._columns):
                raise UserError(f"{path} is not a table of this command's. Move it.")
            named = (dict(zip(header, row, strict=False)) for row in rows)
            self.earlier = {row.get("clip", ""): row for row in named}

    def process(
        self, clip: str, digest: Callable[[], str], work: Callable[[], Row], **cells: str
    ) -> None:
        """Do the `work`, unless it was done for the same `digest`, and record any error.

        The row has the `cells` either way.
        """
        note = ""
        try:
            wanted, row = digest()[:16], self.earlier.get(clip, {})
            if row.get("digest") == wanted:
                note = ", as before"
            else:
                row = {**work(), "digest": wanted}
        except Exception as error:  # Whatever is wrong with one clip, the others are worth doing.
            kind = "" if isinstance(error, UserError | OSError) else f"{type(error).__name__}: "
            row = {"status": FAILED, "message": f"{kind}{error}"}
        self.write(clip, {**row, **cells})
        line = f"{clip}: {row['status']}{note}. {row.get('message') or ''}"
        print(printable(line.strip()), file=sys.stderr, flush=True)

    def write(self, clip: str, row: Row) -> None:
        self.rows[clip] = {**row, "clip": clip}
        rows = (self.earlier | self.rows).values()
        cells = [[each.get(name) for name in self._columns] for each in rows]
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(self.path) as stream:
            stream.write(csv_bytes([self._columns, *cells]))

    def count(self, status: str) -> int:
        return sum(row["status"] == status for row in self.rows.values())

    def require_no_failure(self) -> None:
        if failed := self.count(FAILED):
            raise UserError(f"{failed} of {len(self.rows)} clips failed. {self.path} says why.")


def import_folder(source: Path, destination: Path, options: Mapping[str, Any]) -> ResultTable:
    """Import each listed clip. `options` are for whatever a clip's row leaves empty.

    What an earlier import of `source` wrote, and this one does not, is set aside.
    """
    results = _import_clips(read_clip_list(source), source, destination, options)
    for name, row in sorted(results.earlier.items()):
        if name not in results.rows and row.get("source") == str(source.resolve()):
            _set_aside(*_intact_files(row, destination))
    _mention_other_files(results)
    return results


def import_take(arrays: Path, destination: Path, options: Mapping[str, Any]) -> ResultTable:
    """Import one file's cuts into a folder that other takes may share."""
    if not arrays.is_file():
        raise UserError(f"There is no file at {arrays}.")
    clip = ListedClip(arrays.stem, arrays.parent, {}, arrays.suffix)
    results = _import_clips([clip], arrays.parent, destination, options)
    _mention_other_files(results)
    return results


def _import_clips(
    clips: Sequence[ListedClip], source: Path, destination: Path, options: Mapping[str, Any]
) -> ResultTable:
    is_a_file = destination.suffix.lower() == ".npz" or destination.is_file()
    if is_a_file or destination.resolve() == source.resolve():
        what = clips[0].arrays if len(clips) == 1 else source
        raise UserError(f"The references of {what} need a folder of their own, not {destination}.")
    options = _portable(options)
    hand, results = HandModel.find(options.get("hand_model")), _imports_in(destination)
    origin = {"source": str(source.resolve()), "options": json.dumps(options)}
    earlier = {clip.name: results.earlier.get(clip.name, {}) for clip in clips}
    ours = {name: _intact_files(row, destination) for name, row in earlier.items()}
    for name, files in sorted(ours.items()):
        other = earlier[name].get("source")
        if files and other and other != origin["source"] and Path(other, f"{name}.npz").exists():
            raise UserError(
                f"{files[0]} was imported from {other}, which has a clip of the same name. "
                "Rename one, or import into another folder."
            )
    write = _import_cuts if options.get("split") else _import_whole
    for clip in clips:
        if ours[clip.name] != _listed_files(earlier[clip.name], destination):
            results.earlier.pop(clip.name, None)
        digest = partial(_import_digest, clip, options, hand)
        work = partial(write, clip, options, results, origin, ours[clip.name])
        results.process(clip.name, digest, work, **origin)
        if results.rows[clip.name]["status"] == FAILED:
            _set_aside(*filter(Path.exists, ours[clip.name]))
    return results


def _mention_other_files(results: ResultTable) -> None:
    """Name the files that no clip of this command, and no other take's cut, accounts for."""
    folder = results.path.parent
    rows = [*results.rows.values()]
    rows += [row for row in (results.earlier | results.rows).values() if row.get("cuts")]
    known = {file for row in rows for file in _listed_files(row, folder)}
    if others := [file.name for file in find_npz_files(folder) if file not in known]:
        notify(f"{folder} also holds {', '.join(others)}, which training on it would use.")


def import_for_planning(source: Path, hand_model: str | None) -> ResultTable:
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


def _imports_in(folder: Path) -> ResultTable:
    return ResultTable(folder / _IMPORTS, ["written", "cuts", "source", "options"])


def _portable(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that were given, with absolute paths."""
    given = {name: value for name, value in options.items() if value != _DEFAULT_OPTIONS.get(name)}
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


def _listed_files(row: Row, folder: Path) -> list[Path]:
    """Return the references that a row stands for: its clip's cuts, or else the whole clip."""
    if not row:
        return []
    frames = dict.fromkeys(entry.partition(":")[0] for entry in _cut_entries(row))
    suffixes = [f"_{frame}" for frame in frames] or [""]
    return [folder / f"{row.get('clip')}{suffix}.npz" for suffix in suffixes]


def _intact_files(row: Row, folder: Path) -> list[Path]:
    """Return those of a row's references that are in the folder as import wrote them."""
    listed = (file for file in _listed_files(row, folder) if file.parent == folder)
    return [file for file in listed if file.is_file() and _was_written_by_import(row, file)]


def _cut_entries(row: Row) -> list[str]:
    return (row.get("cuts") or "").split()


def _cut_entry(file: Path) -> str:
    """Return a cut as its row lists it: its first frame, a colon and its file's digest."""
    return f"{file.stem.rpartition('_')[2]}:{digest_of(file)[:16]}"


def _was_written_by_import(row: Row, file: Path) -> bool:
    if entries := _cut_entries(row):
        return _cut_entry(file) in entries
    if row.get("status") == _STARTED:  # It was interrupted, perhaps with the file in place.
        return is_reference(file)
    written = row.get("written")
    return written == digest_of(file)[:16] or written == legacy_written_digest(file)


def _set_aside(*files: Path) -> None:
    """Move references out of the training set, under names that replace no other."""
    for file in files:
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
    files = [clip.arrays, *objects, *chain(*map(urdf_meshes, objects))]
    arguments["hand_model"] = hand.digest
    return digest_of([json.dumps(arguments, sort_keys=True), files])


def _import_whole(
    clip: ListedClip,
    options: Mapping[str, Any],
    results: ResultTable,
    origin: Row,
    ours: Sequence[Path],
) -> Row:
    file = results.path.with_name(f"{clip.name}.npz")
    _make_room([file], ours)
    results.write(clip.name, {"status": _STARTED, **origin})
    write_reference(file, load_arrays(clip.arrays), **_arguments(clip, options))
    return {"status": IMPORTED, "written": digest_of(file)[:16]}


def _import_cuts(
    clip: ListedClip,
    options: Mapping[str, Any],
    results: ResultTable,
    origin: Row,
    ours: Sequence[Path],
) -> Row:
    """Write the cuts aside and then move them in, since their names are not known beforehand."""
    folder = results.path.parent
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".cutting", dir=folder) as staging:
        arguments = _arguments(clip, options)
        write_reference(staging, load_arrays(clip.arrays), name=clip.name, **arguments)
        cuts = {int(cut.stem.rpartition("_")[2]): cut for cut in find_npz_files(Path(staging))}
        spans = [f"{at}–{at + len(read_reference(cuts[at]).motion) - 1}" for at in sorted(cuts)]
        _make_room([folder / cut.name for cut in cuts.values()], ours)
        entries = [_cut_entry(cut) for cut in cuts.values()]
        # If the moves are interrupted, the old cuts and the new are both known as ours.
        either = [*entries, *map(_cut_entry, filter(Path.exists, ours))]
        results.write(clip.name, {"status": _STARTED, "cuts": " ".join(either), **origin})
        for cut in cuts.values():
            cut.replace(folder / cut.name)
    message = f"Its cuts are frames {', '.join(spans)}."
    return {"status": IMPORTED, "cuts": " ".join(entries), "message": message}


def _make_room(files: Sequence[Path], ours: Sequence[Path]) -> None:
    """Refuse to replace a file that is not `ours`, and set aside ours that none will replace."""
    for file in files:
        if file.exists() and file not in ours:
            raise UserError(f"{file} exists already, and this command did not write it. Remove it.")
    _set_aside(*(file for file in ours if file not in files))


def plan_folder(folder: Path, overrides: Sequence[str]) -> ResultTable:
    """Plan and score each clip alone, as `plan` does for one."""
    sources = list_references(str(folder))
    cfg = configure_task(next(iter(sources.values())), overrides)
    HandModel.find(cfg.hand_model)  # A mistake that every clip would meet stops the work now.
    results = ResultTable(folder / "plans.csv", [*_SCORES, "replay_success_rate", "search_seconds"])
    for name, source in sources.items():
        results.process(
            name, partial(_plan_digest, source, overrides), partial(_plan, source, overrides)
        )
    return results


def _plan_digest(source: str, overrides: Sequence[str]) -> str:
    return digest_of(
        [cache_key(ReferenceClip.load(configure_task(source, overrides))), sorted(overrides)]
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
