"""Output files that a user names, which never overwrite the user's own, and CSV tables."""

import csv
import io
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from platformdirs import user_state_path

from unilab_core.errors import UserError, notify
from unilab_core.files.caches import digest_of
from unilab_core.files.paths import atomic_write, file_sha256, replacing

_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[-=+@])")
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?", re.IGNORECASE)


@contextmanager
def output_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, which replaces `path` once it is complete.

    A file that is already at `path` must be an unmodified earlier output of UniLab.
    """
    require_replaceable(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        yield draft
        require_replaceable(path)
        try:
            _record_output(draft, path)  # first, so that an interruption leaves it recorded
        except OSError as error:
            notify(f"{path} could not be recorded as UniLab's, and will not be replaced: {error}")


def require_replaceable(path: Path) -> None:
    """Raise now the error that `output_file` would raise after the work is done."""
    if os.path.lexists(path):
        with suppress(OSError):
            if (
                not path.is_symlink()
                and file_sha256(path).encode() in _record_path(path).read_bytes()
            ):
                return
        raise UserError(
            f"{path} exists already, and is not as UniLab wrote it. Remove it, or choose another "
            "name."
        )


def _record_output(draft: Path, path: Path) -> None:
    record = _record_path(path)
    record.parent.mkdir(parents=True, exist_ok=True)
    digests = [file_sha256(file) for file in (draft, path) if file.exists()]
    with atomic_write(record) as stream:
        stream.write(" ".join(digests).encode())


def _record_path(path: Path) -> Path:
    return user_state_path("unilab") / "outputs" / digest_of(os.path.realpath(path))


def csv_bytes(rows: Iterable[Sequence[object]]) -> bytes:
    """Encode rows as UTF-8 CSV, with an apostrophe before text that looks like a formula."""
    text = io.StringIO()
    csv.writer(text).writerows([_escape_formula(cell) for cell in row] for row in rows)
    return text.getvalue().encode(errors="backslashreplace")


def read_csv_rows(text: str) -> list[list[str]]:
    """Return the cells as they were given to `csv_bytes`, skipping empty lines."""
    rows = filter(None, csv.reader(io.StringIO(text, newline="")))
    return [[c.removeprefix("'") if _FORMULA.match(c) else c for c in row] for row in rows]


def _escape_formula(cell: object) -> object:
    is_formula = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell
