"""Paths as users type them."""

import os
from pathlib import Path


def user_path(typed: str | Path) -> Path:
    """With `~` expanded, which a shell leaves after `=`. A name such as `~old.npz` stays."""
    return Path(os.path.expanduser(typed))  # noqa: PTH111 (Path's own raises on such a name)
