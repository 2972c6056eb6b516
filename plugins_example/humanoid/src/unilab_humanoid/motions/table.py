"""A table of numbers in a text file, as NumPy, pandas or a spreadsheet saves it."""

import csv
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from unilab_core import UserError
from unilab_humanoid.motions.motion import MOST_FRAMES

_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?]|#{3,}[,;\t])")
_LONGEST_LINE = 100_000


@dataclass(frozen=True)
class Table:
    header: list[str] | None
    comments: list[str]
    """Those above the rows."""
    width: int
    _lines: dict[int, str]
    _separator: str

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        """Finite, (rows, columns). The other columns may hold anything."""
        rows = ((line, _cells(text, self._separator)) for line, text in self._lines.items())
        return np.array([_numbers(cells, line, self.width, columns) for line, cells in rows])


def read_table(path: Path) -> Table:
    """Its rows are parsed later, so that a table of the wrong kind is refused at once."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(
            "it is not an .npz, a .pkl or UTF-8 text. If it is a table, save it as CSV in UTF-8."
        ) from None
    if text.count("\n") > MOST_FRAMES:
        raise UserError(f"it has over {MOST_FRAMES:,} lines, the most that are read.")
    filled = {n: line for n, line in enumerate(text.split("\n"), 1) if line.strip(" \t,;")}
    if max(map(len, filled.values()), default=0) > _LONGEST_LINE:
        raise UserError(f"it has a line of over {_LONGEST_LINE:,} characters.")
    if filled.get(1, "").lstrip('"').lower().startswith("sep="):  # as Excel may put first
        del filled[1]
    rows = {number: line for number, line in filled.items() if not _is_comment(line)}
    if len(rows) < 2:
        raise UserError("it has fewer than two rows.")
    first, last = min(rows), max(rows)
    separator = next((mark for mark in ";\t," if mark in rows[last].strip()), " ")
    comments = [line.lstrip("# ") for number, line in filled.items() if number < first]
    cells = _cells(rows[first], separator)
    second = min(number for number in rows if number > first)
    _numbers(_cells(rows[second], separator), second, len(cells), columns=())  # finds a title
    if _is_header(cells):
        del rows[first]
        return Table(cells, comments, len(cells), rows, separator)
    # NumPy writes a header as a comment, with whichever separator it was given.
    split = (_cells(line, mark) for line in reversed(comments) for mark in ";\t, ")
    header = next((names for names in split if len(names) == len(cells)), None)
    return Table(header, comments, len(cells), rows, separator)


def _is_comment(line: str) -> bool:
    """A spreadsheet's #N/A or #REF! in the first column is a bad frame, and must not vanish."""
    return line.lstrip().startswith("#") and not _SPREADSHEET_ERROR.match(line.lstrip())


def _cells(line: str, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error as error:
        raise UserError(f"it is not a table of numbers: {error}.") from None
    cells = [cell.strip() for cell in cells]
    return cells[:-1] if cells and not cells[-1] else cells


def _number(cell: str) -> float | None:
    """A comma that is left within a cell is a decimal one."""
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None


def _is_header(cells: list[str]) -> bool:
    """Words, or the numbers that pandas gives to columns without names."""
    filled = [cell for cell in cells if cell]
    words = sum(_number(cell) is None for cell in filled)
    return words > len(filled) / 2 or filled == [str(index) for index in range(len(filled))]


def _numbers(cells: list[str], line: int, width: int, columns: Sequence[int]) -> list[float]:
    if len(cells) != width:
        raise UserError(
            f"line {line} has {len(cells)} values, and the first has {width}. Only a header may "
            "come before the frames, so start a title or a note with #."
        )
    numbers = []
    for column in columns:
        number = _number(cell := cells[column])
        if number is None or not math.isfinite(number):
            held = repr(cell[:30]) if cell else "nothing"
            raise UserError(
                f"line {line}, column {column + 1} holds {held}. Every value must be a number, and "
                "none NaN or infinite."
            )
        numbers.append(number)
    return numbers
