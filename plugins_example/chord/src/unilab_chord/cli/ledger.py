"""The table that a command keeps as it works through many clips, and from which it resumes."""

import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from unilab_core import UserError
from unilab_core.errors import printable
from unilab_core.files import atomic_write, csv_bytes, read_csv_rows

Row = Mapping[str, str | None]
FAILED = "failed"


class Ledger:
    """A row has a `clip`, its `status`, a `message`, and a `digest` of what it was made from."""

    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        self.path, self._columns = path, ["clip", "status", *columns, "message", "digest"]
        self.earlier: dict[str, Row] = {}
        self.rows: dict[str, Row] = {}
        """Those of this command, whether they were made now or before."""
        if path.exists():
            text = path.read_text(encoding="utf-8-sig", errors="replace")
            header, *rows = read_csv_rows(text) or [[]]
            if not {"clip", "status", "digest"} <= set(header) <= set(self._columns):
                raise UserError(f"{path} is not a table of this command's. Move it.")
            named = (dict(zip(header, row, strict=False)) for row in rows)
            self.earlier = {row.get("clip", ""): row for row in named}

    def enter(
        self, clip: str, digest: Callable[[], str], work: Callable[[], Row], **cells: str
    ) -> None:
        """Do the `work`, unless it was done before for the same `digest`. Its errors are kept.

        The row has the `cells` either way.
        """
        note = ""
        try:
            wanted, row = digest()[:16], self.earlier.get(clip, {})
            if row.get("digest") == wanted:
                note = ", as before"
            else:
                row = {**work(), "digest": wanted}
        except Exception as error:  # whatever is wrong with one clip, the others are worth doing
            kind = "" if isinstance(error, UserError | OSError) else f"{type(error).__name__}: "
            row = {"status": FAILED, "message": f"{kind}{error}"}
        self.write(clip, {**row, **cells})
        said = f"{clip}: {row['status']}{note}. {row.get('message') or ''}"
        print(printable(said.strip()), file=sys.stderr, flush=True)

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
