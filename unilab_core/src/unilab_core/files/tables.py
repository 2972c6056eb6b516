"""CSV in which text stays text when a spreadsheet opens it."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[-=+@])")
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?", re.IGNORECASE)


def csv_bytes(rows: Iterable[Sequence[object]]) -> bytes:
    """UTF-8, with an apostrophe before any text that a spreadsheet would take for a formula."""
    text = io.StringIO()
    csv.writer(text).writerows([_as_text(cell) for cell in row] for row in rows)
    return text.getvalue().encode(errors="backslashreplace")


def read_csv_rows(text: str) -> list[list[str]]:
    """The cells as they were given to `csv_bytes`, without empty lines."""
    rows = filter(None, csv.reader(io.StringIO(text, newline="")))
    return [[c.removeprefix("'") if _FORMULA.match(c) else c for c in row] for row in rows]


def _as_text(cell: object) -> object:
    is_formula = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell
