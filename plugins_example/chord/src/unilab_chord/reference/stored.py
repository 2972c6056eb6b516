"""A reference as one `.npz` file, as a run keeps it: nothing to look up and nothing to redo."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from unilab_chord.reference.model import Motion, Reference, RigidObject, Support
from unilab_core import UserError

VERSION = 1


def write_reference(reference: Reference, path: Path) -> None:
    item = dict(vars(reference.object))
    arrays: dict[str, Any] = {f"hull/{i}": hull for i, hull in enumerate(item.pop("hulls"))}
    parts = {"motion": vars(reference.motion), "object": item}
    parts |= {f"support{i}": vars(support) for i, support in enumerate(reference.supports)}
    arrays |= {f"{name}/{key}": value for name in parts for key, value in parts[name].items()}
    np.savez_compressed(path, version=VERSION, **arrays)


def read_reference(path: Path) -> Reference:
    try:
        parts: dict[str, dict[str, Any]] = {}
        with np.load(path, allow_pickle=False) as arrays:
            version = int(arrays["version"])
            for key, value in arrays.items():
                part, _, name = key.partition("/")
                parts.setdefault(part, {})[name] = value if value.ndim else value.item()
        if version == VERSION:
            return Reference(
                Motion(**parts["motion"]),
                RigidObject(**parts["object"], hulls=tuple(parts["hull"].values())),
                tuple(Support(**parts[name]) for name in parts if name.startswith("support")),
            )
    except (OSError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} is damaged, or is not a reference stored by a run.") from error
    raise UserError(f"{path} has format version {version}; this release reads {VERSION}.")
