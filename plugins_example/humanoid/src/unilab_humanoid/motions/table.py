"""A table of numbers in a text file, as NumPy, pandas or a spreadsheet saves it."""

import csv
import math
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from unilab_core import UserError

_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?]|#{3,}[,;\t])")


class Table(NamedTuple):
    header: list[str] | None
    values: np.ndarray
    """Finite, (rows, columns)."""


def read_table(path: Path) -> Table:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise UserError("it is neither an .npz nor UTF-8 text. Save it as CSV in UTF-8.") from None
    filled = {number: line for number, line in enumerate(lines, 1) if line.strip(" \t,;")}
    data = [number for number, line in filled.items() if not _is_comment(line)]
    if len(data) < 2:
        raise UserError("it has fewer than two rows.")
    separator = next((mark for mark in ";\t," if mark in filled[data[-1]].strip()), " ")
    rows = {number: _cells(filled[number], separator) for number in data}

    header = None
    if _is_header(rows[data[0]]):
        header = rows.pop(data[0])
    elif above := [line for number, line in filled.items() if number < data[0]]:
        # NumPy writes a header as a comment.
        cells = _cells(above[-1].lstrip("# "), separator)
        header = cells if len(cells) == len(rows[data[0]]) else None
    width = len(header or next(iter(rows.values())))
    return Table(header, np.array([_numbers(cells, line, width) for line, cells in rows.items()]))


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
        return float(cell.replace(",", "."))
    except ValueError:
        return None


def _is_header(cells: list[str]) -> bool:
    """Words, or the numbers that pandas gives to columns without names."""
    filled = [cell for cell in cells if cell]
    words = sum(_number(cell) is None for cell in filled)
    return words > len(filled) / 2 or filled == [str(index) for index in range(len(filled))]


def _numbers(cells: list[str], line: int, width: int) -> list[float]:
    if len(cells) != width:
        raise UserError(
            f"line {line} has {len(cells)} values, and the first has {width}. Only a header may "
            "come before the frames, so start a title or a note with #."
        )
    numbers = []
    for column, cell in enumerate(cells, 1):
        number = _number(cell)
        if number is None or not math.isfinite(number):
            held = repr(cell[:30]) if cell else "nothing"
            raise UserError(
                f"line {line}, column {column} holds {held}. Every value must be a number, and "
                "none NaN or infinite."
            )
        numbers.append(number)
    return numbers
