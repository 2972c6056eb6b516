"""Keeps the C library from handing back memory that the next update needs again."""

import ctypes
import platform

# The options of glibc's `mallopt`.
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_LARGEST_REUSED, _MOST_KEPT = 32 * 2**20, 256 * 2**20


def keep_freed_memory() -> None:
    """For the whole process, and only with glibc.

    It would return an update's activations to the system as they are freed, and every update
    would then fault tens of megabytes back in, page by page.
    """
    if platform.libc_ver()[0] == "glibc":
        library = ctypes.CDLL(None)
        library.mallopt(_MMAP_THRESHOLD, _LARGEST_REUSED)
        library.mallopt(_TRIM_THRESHOLD, _MOST_KEPT)
