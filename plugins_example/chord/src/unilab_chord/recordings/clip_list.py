"""Reads a folder's `clips.csv`, which says of each array file what `import`'s flags would."""

import csv
import io
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unilab_core import UserError
from unilab_core.errors import located, notify, unknown

_CLIP_LIST = "clips.csv"
_NUMBERS = ("fps", "table_height")
_PER_OBJECT = ("mass", "friction")
_CHOICES = ("quat", "units", "object_units", "mesh_units")
_COLUMNS = ("clip", "object", "fps", *_PER_OBJECT, "table_height", *_CHOICES)
_OBJECT_SUFFIXES = (".urdf", ".obj", ".stl", ".ply", ".off", ".glb")


@dataclass(frozen=True)
class ListedClip:
    """A row of `clips.csv`. Its mistakes show only when it is used, so that they stop no other."""

    name: str
    folder: Path
    cells: Mapping[str, str]
    suffix: str = ".npz"

    @property
    def arrays(self) -> Path:
        return self.folder / (self.name + self.suffix)

    def options(self) -> dict[str, Any]:
        """Return the arguments of `write_reference` that the row's cells give."""
        if Path(self.name).name != self.name or self.name.startswith(".") or "\\" in self.name:
            raise UserError("a clip is named by its file beside the list, with no folder.")
        if None in self.cells:
            raise UserError("its row has more cells than there are columns.")
        cells = {name: cell for name, cell in self.cells.items() if cell}
        options: dict[str, Any] = {n: _number(n, cells[n]) for n in _NUMBERS if n in cells}
        options |= {n: _per_object(n, cells[n]) for n in _PER_OBJECT if n in cells}
        options |= {n: cells[n].lower() for n in _CHOICES if n in cells}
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
    """Return the clips that a folder lists, in order."""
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
