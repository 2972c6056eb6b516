"""A reference as one `.npz` file: nothing to look up and nothing to redo."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from unilab_chord.reference.model import Hinge, Motion, Reference, RigidBody, Support
from unilab_core import UserError
from unilab_core.runs import atomic_write

VERSION = 1


def store_reference(reference: Reference, path: Path) -> None:
    parts = {"motion": vars(reference.motion)}
    for index, body in enumerate(reference.bodies):
        fields = parts[f"body{index}"] = dict(vars(body))
        parts[f"hulls{index}"] = {str(i): hull for i, hull in enumerate(fields.pop("hulls"))}
    parts |= {f"support{i}": vars(support) for i, support in enumerate(reference.supports)}
    if reference.hinge:
        parts["hinge"] = vars(reference.hinge)
    arrays = {f"{name}/{key}": value for name in parts for key, value in parts[name].items()}
    with atomic_write(path) as stream:
        np.savez_compressed(stream, version=VERSION, **arrays)


def read_stored(path: Path) -> Reference:
    try:
        parts: dict[str, dict[str, Any]] = {}
        with np.load(path, allow_pickle=False) as arrays:
            version = int(arrays["version"])
            for key, value in arrays.items():
                part, _, name = key.partition("/")
                parts.setdefault(part, {})[name] = unpacked(value)
        if version == VERSION:
            motion = Motion(**parts["motion"])
            bodies = (
                RigidBody(**parts[f"body{index}"], hulls=tuple(parts[f"hulls{index}"].values()))
                for index in range(motion.object_pos.shape[1])
            )
            supports = (Support(**parts[name]) for name in parts if name.startswith("support"))
            hinge = Hinge(**parts["hinge"]) if "hinge" in parts else None
            return Reference(motion, tuple(bodies), tuple(supports), hinge)
    except (
        OSError,
        EOFError,
        ValueError,
        KeyError,
        TypeError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise UserError(
            f"{path} is damaged or is no reference. `unilab-chord import` makes one from arrays."
        ) from error
    raise UserError(f"{path} has format version {version}; this release reads {VERSION}.")


def unpacked(value: np.ndarray) -> Any:
    if value.ndim == 0:
        return value.item()
    return tuple(value.tolist()) if value.dtype.kind == "U" else value
