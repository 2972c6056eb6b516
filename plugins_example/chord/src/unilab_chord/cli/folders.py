"""`unilab-chord import` and `plan` for a folder of clips, which resume from a table of results."""

import csv
import io
import json
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import Any

from unilab_chord.cli.plan_report import configure_task, plan_and_score
from unilab_chord.hands.models import HandModel
from unilab_chord.migrations import legacy_written_digest
from unilab_chord.planning.cache import cache_key
from unilab_chord.recordings.arrays import load_arrays
from unilab_chord.recordings.clips import ReferenceClip, find_npz_files, list_references
from unilab_chord.recordings.storage import is_reference
from unilab_chord.retargeting.importing import write_reference
from unilab_chord.scene.assets import urdf_meshes
from unilab_core import UserError
from unilab_core.errors import located, notify, printable, unknown
from unilab_core.files import atomic_write, csv_bytes, digest_of, read_csv_rows, user_path

_CLIP_LIST = "clips.csv"
_NUMBERS = ("fps", "table_height")
_PER_OBJECT = ("mass", "friction")
_COLUMNS = ("clip", "object", "fps", *_PER_OBJECT, "table_height", "quat")
_OBJECT_SUFFIXES = (".urdf", ".obj", ".stl", ".ply", ".off", ".glb")
Row = Mapping[str, str | None]
FAILED = "failed"
IMPORTED, SOLVED, UNSOLVED = "imported", "solved", "unsolved"
_STARTED = "started"
_IMPORTS, _SET_ASIDE = "imports.csv", "set_aside"
_SCORES = ("success_rate", "mppe_cm", "still_mppe_cm", "hand_error_cm")
_DEFAULT_OPTIONS = {"no_table": False, "fit": True}


@dataclass(frozen=True)
class ListedClip:
    """A row of `clips.csv`. Its mistakes show only when it is used, so that they stop no other."""

    name: str
    folder: Path
    cells: Mapping[str, str]

    @property
    def arrays(self) -> Path:
        return self.folder / f"{self.name}.npz"

    def options(self) -> dict[str, Any]:
        """Return the arguments of `write_reference` that the row's cells give."""
        if Path(self.name).name != self.name or self.name.startswith(".") or "\\" in self.name:
            raise UserError("a clip is named by its file beside the list, with no folder.")
        if None in self.cells:
            raise UserError("its row has more cells than there are columns.")
        cells = {name: cell for name, cell in self.cells.items() if cell}
        options: dict[str, Any] = {n: _number(n, cells[n]) for n in _NUMBERS if n in cells}
        options |= {n: _per_object(n, cells[n]) for n in _PER_OBJECT if n in cells}
        if "quat" in cells:
            options["quat"] = cells["quat"].lower()
        if "object" in cells:
            options["objects"] = [self._object(name) for name in cells["object"].split("|")]
        return options

    def _object(self, name: str) -> Path:
        name = name.strip()
        files = [name, *(name + suffix for suffix in _OBJECT_SUFFIXES)]
        places = (home / file for home in (self.folder / "meshes", self.folder) for file in files)
        found = next((place for place in places if place.is_file() and place != self.arrays), None)
        if found is None:
            raise UserError(f"there is no mesh or URDF named {name} in {self.folder / 'meshes'}.")
        return found


def read_clip_list(folder: Path) -> list[ListedClip]:
    """Read a folder's `clips.csv`, which says of each array file what `import`'s flags would."""
    path = folder / _CLIP_LIST
    if not path.is_file():
        raise UserError(f"{folder} has no {_CLIP_LIST}, with the columns {', '.join(_COLUMNS)}.")
    with located(str(path)):
        try:
            rows = _parse_rows(path.read_text(encoding="utf-8-sig").lstrip())
        except (UnicodeDecodeError, csv.Error) as error:
            raise UserError(f"save it as CSV in UTF-8 ({error}).") from error
        clips: dict[str, ListedClip] = {}
        for row in rows:
            if not (name := row["clip"].removesuffix(".npz")):
                raise UserError(f"a row has no clip: {', '.join(map(str, row.values()))}.")
            if name in clips:
                raise UserError(f"the clip {name} is listed twice.")
            clips[name] = ListedClip(name, folder, row)
        if not clips:
            raise UserError("it lists no clip.")
    return list(clips.values())


def _parse_rows(text: str) -> list[dict[Any, str]]:
    """Return each row's cells by column. Any beyond the last column are under None."""
    if text.lower().startswith("sep="):  # Excel may put this line first.
        text = text.partition("\n")[2]
    separator = max(",;\t", key=text.partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    header = [name.strip().lower().replace(" ", "_") for name in next(reader, [])]
    if "clip" not in header:
        raise UserError(f"its first line must name the columns, such as {','.join(_COLUMNS)}.")
    for name in filter(None, dict.fromkeys(header)):
        if header.count(name) > 1:
            raise UserError(f"it has two columns named {name}.")
        if name not in _COLUMNS:
            notify(f"{_CLIP_LIST}: {unknown('column', name, _COLUMNS)} It is not used.")
    rows: list[dict[Any, str]] = []
    for cells in ([cell.strip() for cell in line] for line in reader):
        if any(cells):
            beyond = {None: extra} if (extra := "".join(cells[len(header) :])) else {}
            rows.append(dict.fromkeys(header, "") | dict(zip(header, cells, strict=False)) | beyond)
    return rows


def _per_object(column: str, cell: str) -> float | list[float | None]:
    """Read one number for all objects, or `a|b` with a place, which may be empty, for each."""
    if "|" not in cell:
        return _number(column, cell)
    return [_number(column, part) if part.strip() else None for part in cell.split("|")]


def _number(column: str, cell: str) -> float:
    try:
        return float(cell.replace(",", "."))  # A spreadsheet may have a decimal comma.
    except ValueError:
        raise UserError(f"its {column} must be a number, not {cell!r}.") from None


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
    clips = read_clip_list(source)
    if destination.resolve() == source.resolve() or destination.suffix.lower() == ".npz":
        raise UserError(
            f"The references of {source} need a folder of their own, not {destination}."
        )
    options = _portable(options)
    hand, results = HandModel.find(options.get("hand_model")), _imports_in(destination)
    origin = {"source": str(source.resolve()), "options": json.dumps(options)}
    files = {file.stem: file for file in find_npz_files(destination)}
    ours = {
        name
        for name, file in files.items()
        if _was_written_by_import(results.earlier.get(name, {}), file)
    }
    for name in sorted(ours & {clip.name for clip in clips}):
        other = results.earlier[name].get("source")
        if other and other != origin["source"] and Path(other, f"{name}.npz").exists():
            raise UserError(
                f"{files[name]} was imported from {other}, which has a clip of the same name. "
                "Rename one, or import into another folder."
            )
    for clip in clips:
        if clip.name not in ours:
            results.earlier.pop(clip.name, None)
        digest = partial(_import_digest, clip, options, hand)
        work = partial(_import, clip, options, results, origin, clip.name in ours)
        results.process(clip.name, digest, work, **origin)
        if clip.name in ours and results.rows[clip.name]["status"] == FAILED:
            _set_aside(files[clip.name])
    for name in sorted(ours - set(results.rows)):
        if results.earlier[name].get("source") == origin["source"]:
            _set_aside(files[name])
    if others := [f.name for f in find_npz_files(destination) if f.stem not in results.rows]:
        notify(f"{destination} also holds {', '.join(others)}, which training on it would use.")
    return results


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
    return ResultTable(folder / _IMPORTS, ["written", "source", "options"])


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


def _was_written_by_import(row: Row, file: Path) -> bool:
    if row.get("status") == _STARTED:  # It was interrupted, perhaps with the file in place.
        return is_reference(file)
    written = row.get("written")
    return written == digest_of(file)[:16] or written == legacy_written_digest(file)


def _set_aside(file: Path) -> None:
    """Move a reference out of the training set, under a name that replaces no other."""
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


def _import(
    clip: ListedClip, options: Mapping[str, Any], results: ResultTable, origin: Row, is_ours: bool
) -> Row:
    file = results.path.with_name(f"{clip.name}.npz")
    if file.exists() and not is_ours:
        raise UserError(f"{file} exists already, and this command did not write it. Remove it.")
    results.write(clip.name, {"status": _STARTED, **origin})
    write_reference(file, load_arrays(clip.arrays), **_arguments(clip, options))
    return {"status": IMPORTED, "written": digest_of(file)[:16]}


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
