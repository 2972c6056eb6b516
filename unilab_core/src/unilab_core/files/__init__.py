"""How files are known by their contents, cached, and written without loss."""

from unilab_core.files.caches import cached
from unilab_core.files.digests import digest_of
from unilab_core.files.outputs import output_file, require_replaceable
from unilab_core.files.tables import csv_bytes, read_csv_rows

__all__ = [
    "cached",
    "csv_bytes",
    "digest_of",
    "output_file",
    "read_csv_rows",
    "require_replaceable",
]
