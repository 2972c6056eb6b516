"""Reading users' files with checks, caching by content, and writing files safely."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from unilab_core.files.archives import Archive, DamagedError, open_archive, require
    from unilab_core.files.caches import cached, digest_of
    from unilab_core.files.outputs import csv_bytes, output_file, read_csv_rows, require_replaceable
    from unilab_core.files.paths import atomic_write, user_path
else:
    from unilab_core._lazy import lazy_exports

    __getattr__ = lazy_exports(__name__, __file__)

__all__ = [
    "Archive",
    "DamagedError",
    "atomic_write",
    "cached",
    "csv_bytes",
    "digest_of",
    "open_archive",
    "output_file",
    "read_csv_rows",
    "require",
    "require_replaceable",
    "user_path",
]
