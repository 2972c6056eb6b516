"""The table that a command keeps as it works through many clips, and from which it resumes."""

import csv
import hashlib
import io
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from unilab_core import UserError
from unilab_core.runs import atomic_write
from unilab_core.terminal import printable

Row = Mapping[str, object]
FAILED = "failed"


class Ledger:
    """A row has a `clip`, its `status`, a `message`, and a `digest` of what it was made from.

    `written` is the digest of any file that was made for it, and outlasts a later failure.
    """

    def __init__(self, path: Path, columns: Sequence[str] = ()) -> None:
        self.path, self._columns = path, ["clip", "status", *columns, "message", "digest"]
        self.earlier: dict[str, Row] = {}
        self.rows: dict[str, Row] = {}
        """Those of this command, whether they were made now or before."""
        if path.exists():
            text = path.read_text(encoding="utf-8-sig", errors="replace")
            if (reader := csv.DictReader(io.StringIO(text))).fieldnames != self._columns:
                raise UserError(f"{path} is not a table of this command's. Move it.")
            self.earlier = {row["clip"]: row for row in reader}

    def enter(self, clip: str, digest: Callable[[], str], work: Callable[[], Row]) -> None:
        """Do the `work`, unless it was done before for the same `digest`. Its errors are kept."""
        note = ""
        try:
            wanted, row = digest(), self.earlier.get(clip, {})
            if row.get("digest") == wanted:
                note = ", as before"
            else:
                row = {**work(), "digest": wanted}
        except Exception as error:  # whatever is wrong with one clip, the others are worth doing
            kind = "" if isinstance(error, UserError | OSError) else f"{type(error).__name__}: "
            kept = {"written": self.earlier.get(clip, {}).get("written")}
            row = {"status": FAILED, "message": f"{kind}{error}", **kept}
        self.rows[clip] = {"clip": clip, **row}
        self._write()
        said = f"{clip}: {row['status']}{note}. {row.get('message') or ''}"
        print(printable(said.strip()), file=sys.stderr, flush=True)

    def count(self, status: str) -> int:
        return sum(row["status"] == status for row in self.rows.values())

    def require_no_failure(self) -> None:
        if failed := self.count(FAILED):
            raise UserError(f"{failed} of {len(self.rows)} clips failed. {self.path} says why.")

    def _write(self) -> None:
        table = csv.DictWriter(text := io.StringIO(), self._columns, extrasaction="ignore")
        table.writeheader()
        table.writerows((self.earlier | self.rows).values())
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(self.path) as stream:
            stream.write(text.getvalue().encode())


def digest_of(settings: object, files: Iterable[Path] = ()) -> str:
    digest = hashlib.sha256(repr(settings).encode())
    for file in files:
        with file.open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()[:16]
